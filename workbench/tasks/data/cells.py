"""What a cell means: text, a chat, a list, or a value written as JSON."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

from workbench.datafiles.table import Suspect, Table, Written, as_text
from workbench.tasks.task import History

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?")
_CHAT = re.compile(r"""\[\s*\{\s*["'](?:role|content)["']\s*:""")


class RowError(Exception):
    """Why a row is no problem. Its reader adds where the row is."""


class Structured(str):
    """The text of an answer that is a list or a mapping. Users' functions are given its `value`."""

    value: Any


def structured(text: str, value: Any) -> Structured:
    answer = Structured(text)
    answer.value = value
    return answer


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def text_of(cell: Any, what: str) -> str:
    """One value as text. A list or a mapping is written as JSON."""
    if isinstance(cell, Suspect):
        raise RowError(f"the {what}, {cell}, {cell.cause}")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):
        raise RowError(f"the {what} is binary data, not text")
    return as_text(cell).strip()


def structure_of(cell: Any) -> Any:
    """The list or mapping that a text spells, in JSON or as pandas writes one. Anything else as it is."""
    if not isinstance(cell, str) or cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    for read in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
        try:
            return read(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def chat_of(cell: Any, what: str = "question") -> History | None:
    """None for a plain text."""
    if isinstance(cell, str) and _CHAT.match(cell):
        if isinstance(cell := structure_of(cell), str):
            # pandas writes an array of messages without commas.
            cell = structure_of(re.sub(r"\}\s+\{(?='(?:role|content)':)", "}, {", cell))
        if isinstance(cell, str):
            raise RowError(f"the {what} begins as a list of messages, but is not JSON")
    if not isinstance(cell, list | dict):
        return None
    if not isinstance(cell, list) or not all(isinstance(one, dict) and one.get("role") for one in cell):
        raise RowError(f"the {what} must be text, or a list of messages that each have a role and a content")
    return tuple((str(message["role"]).lower(), _content(message.get("content"))) for message in cell)


def _content(content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise RowError("a message's content is not text")
    return "".join(as_text(part["text"]) for part in parts)


def tidy(
    table: Table,
    keep_as_text: Collection[str],
    may_be_json: Collection[str] = (),
    as_is: Collection[str] = (),
) -> None:
    """Give a spreadsheet's cells the values that they would have in JSON, where a whole column agrees."""
    for name in table.rows[0].keys() - as_is:
        cells = [row[name] for row in table.rows]
        cells = [one if type(one) is Suspect else one.strip().replace("\r\n", "\n") for one in cells]
        if name not in keep_as_text:
            cells = _typed(cells)
        elif name in may_be_json:
            cells = _structures(cells)
        for row, cell in zip(table.rows, cells, strict=True):
            row[name] = cell


def _typed(cells: list[str]) -> list[Any]:
    if all(_NUMBER.fullmatch(cell) for cell in cells if cell):
        return [None if not cell else Written(cell) if "." in cell else int(cell) for cell in cells]
    return _structures(cells)


def _structures(cells: list[str]) -> list[Any]:
    values = []
    for cell in cells:
        values.append(structure_of(cell) if cell else None)
        if isinstance(values[-1], str):
            return cells
    return values
