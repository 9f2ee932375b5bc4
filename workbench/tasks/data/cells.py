"""What a cell means: text, a list, or a value written as JSON."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any

from workbench.tasks.datafiles.table import Suspect, Table, Written, as_text

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?")


class RowError(Exception):
    """Why a row is no problem. Its reader adds where the row is."""


class UnusableRowError(RowError):
    """Why a row is left out of any source. Public data sets are known to have such rows."""


class Structured(str):
    """The text of an answer that is a list or a mapping. Users' functions are given its `value`."""

    value: Any


def structured(text: str, value: Any) -> Structured:
    answer = Structured(text)
    answer.value = value
    return answer


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell or cell in ([], {})


def verbatim(cell: Any, what: str) -> str:
    """One value as text, with its own spaces and line breaks. A list or a mapping is written as JSON."""
    if isinstance(cell, Suspect):
        raise RowError(f"the {what}, {cell}, {cell.cause}")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):
        raise RowError(f"the {what} is binary data, not text")
    return as_text(cell)


def text_of(cell: Any, what: str) -> str:
    return verbatim(cell, what).strip()


def structure_of(cell: Any) -> Any:
    """The list or mapping that a text spells, in JSON or as pandas writes one. Anything else as it is."""
    if not isinstance(cell, str) or (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    for read in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def tidy(table: Table, texts: Collection[str], exact: Collection[str], may_be_json: Collection[str]) -> None:
    """Give a spreadsheet's cells the values that they would have in JSON, where a whole column agrees.

    The columns `texts` stay text, and those that are also `exact` keep their spaces.
    """
    for name in list(table.rows[0]):
        cells = [row[name] for row in table.rows]
        trim = str if name in exact else str.strip
        cells = [one if type(one) is Suspect else trim(one).replace("\r\n", "\n") for one in cells]
        if name not in texts:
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
