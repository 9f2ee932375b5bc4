"""A file's rows as one row per sample, whatever its columns are called and however it nests them."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError, unknown
from workbench.tasks.data.columns import USUAL as TABLE_NAMES
from workbench.tasks.datafiles.reading import Row, column_names, named
from workbench.tasks.datafiles.table import as_text

# Each role's usual names. Of several in one file, the first counts.
USUAL = {
    "prompt": ("question", "prompt", "problem", "input"),
    "response": (
        *(f"{name}{s}" for name in ("response", "completion", "output", "generation") for s in ("", "s")),
        "samples",
    ),
    "answer": (
        "gold",
        "gt",
        "gts",
        "ground_truth",
        "reward_model.ground_truth",
        "gold_answer",
        "gold_label",
        "gt_answer",
        "expected_answer",
        "correct_answer",
        "reference_answer",
        "true_answer",
        "answer",
        "target",
    ),
    "correct": ("correct", "is_correct", "correctness", "acc"),
    "score": ("score", "scores", "reward", "rewards"),
    "step": ("step", "global_step"),
    "category": ("category", "data_source"),
    "length": ("length", "num_tokens", "completion_tokens"),
    "truncated": ("truncated", "finish_reason"),
    "advantage": ("advantage",),
}
# Beside one of these, `answer` may be what the model said.
_LIKE_A_GOLD = re.compile(r"(?:.*_)?(?:gold|golden|truth|expected|reference|target|label|true)s?(?:_.*)?")
_OF_A_SAMPLE = ("response", "correct", "score", "length", "truncated", "advantage")
_WORDS = dict.fromkeys(("true", "yes", "correct", "right"), 1.0) | dict.fromkeys(
    ("false", "no", "incorrect", "wrong"), 0.0
)
_BLANK = ("", "nan", "none", "null", "na", "n/a")


def columns_of(rows: list[Row], given: Mapping[str, str]) -> dict[str, str]:
    """The column of each role that the rows have."""
    present = {name: None for row in rows for name in column_names(row.cells)}
    chosen = {role: name.strip().lower() for role, name in given.items()}
    for name in set(chosen.values()) - present.keys():
        raise WorkbenchError(f"{rows[0].where}: {unknown('column', name, present)}")
    for role, names in USUAL.items():
        free = (name for name in names if name in present and name not in chosen.values())
        if role not in chosen and (name := next(free, "")):
            chosen[role] = name
    grades_by_answer = chosen.get("answer") == "answer" and chosen.keys().isdisjoint({"correct", "score"})
    rivals = filter(_LIKE_A_GOLD.fullmatch, sorted(present.keys() - chosen.values()))
    for rival in rivals if grades_by_answer and "answer" not in given else ():
        if any(as_text(_cell(row.cells, rival)) != as_text(row.cells.get("answer")) for row in rows):
            raise WorkbenchError(
                f"{rows[0].where}: the gold answer may be in answer or in {rival}. Name it with --answer."
            )
    for role in ("prompt", "response"):
        if role not in chosen:
            raise WorkbenchError(
                f"{rows[0].where}: no {role}. Name its column with --{role}; "
                f"there are {', '.join(present)[:300]}."
            )
    return chosen


def samples_of(rows: list[Row], columns: Mapping[str, str], *, prompt_was_named: bool) -> pd.DataFrame:
    """Columns are the roles that are present, `where`, `structured` and `rest`. A blank number is NaN.

    `rest` is what else in the row may be part of its question.
    """
    asking = [
        *USUAL["prompt"] * (not prompt_was_named),
        *TABLE_NAMES["context"].split(),
        *TABLE_NAMES["choices"].split(),
    ]
    asking = [name for name in dict.fromkeys(asking) if name not in columns.values()]
    rows = _with_lists_read(rows, columns)
    table = []
    for row in rows:
        for sample in _samples_in(row, columns):
            try:
                table.append({role: _READERS.get(role, _number)(value) for role, value in sample.items()})
            except _UnreadableError as error:
                value, wanted = error.args
                role = next(role for role, own in sample.items() if own is value)
                raise WorkbenchError(
                    f"{row.where}: {columns.get(role, role)} must be {wanted}, not {value!r:.60}."
                ) from None
            gold = sample.get("answer")
            table[-1] |= {
                "where": row.where,
                "rest": " ".join(str(row.cells[name]) for name in asking if name in row.cells),
                "structured": isinstance(gold, list | dict) and _is_structure(gold),
            }
    return pd.DataFrame(table)


class _UnreadableError(Exception):
    """Holds the value, and what it should have been."""


def _cell(cells: dict[str, Any], name: str) -> Any:
    outer, _, inner = name.partition(".")
    nested = name not in cells and isinstance(cells.get(outer), dict)
    return named(cells[outer]).get(inner) if nested else cells.get(name)


def _samples_in(row: Row, columns: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    values = {role: _cell(row.cells, name) for role, name in columns.items()}
    if columns["response"].partition(".")[0] not in row.cells and columns["response"] not in row.cells:
        raise WorkbenchError(f"{row.where}: no {columns['response']}, which other rows have.")
    if not isinstance(responses := values["response"], list) or _is_chat(responses):
        yield values
        return
    if not responses:
        raise WorkbenchError(f"{row.where}: {columns['response']} is an empty list.")
    listed = {role: values.pop(role) for role in _OF_A_SAMPLE if role in values}
    for role, own in listed.items():
        if own is not None and len(own if isinstance(own, list) else [own]) != len(responses):
            raise WorkbenchError(
                f"{row.where}: {columns[role]} must be a list of {len(responses)}, one for each response."
            )
    for place, response in enumerate(responses):
        sample = values | {role: own[place] if isinstance(own, list) else own for role, own in listed.items()}
        if isinstance(response, dict) and not _is_chat([response]):
            inner = named(response)
            for role in _OF_A_SAMPLE:
                names = (*USUAL[role], *["text"] * (role == "response"))
                sample |= next(({role: inner[name]} for name in names if name in inner), {})
        yield sample


def _with_lists_read(rows: list[Row], columns: Mapping[str, str]) -> list[Row]:
    """A CSV file holds a list as text. Responses count as lists only if every one of them reads as one."""
    lists = [_as_list(row.cells.get(columns["response"])) for row in rows]
    if not all(own and all(isinstance(item, str | dict) for item in own) for own in lists):
        return rows
    names = [name for role, name in columns.items() if role in _OF_A_SAMPLE]
    return [
        Row(where, cells | {name: _as_list(cells[name]) or cells[name] for name in names if name in cells})
        for where, cells in rows
    ]


def _as_list(text: Any) -> list[Any] | None:
    if isinstance(text, str) and text.startswith("["):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return value if isinstance(value := parse(text), list) else None
    return None


def _is_chat(value: list[Any]) -> bool:
    return bool(value) and all(isinstance(message, dict) and "role" in message for message in value)


def _text(value: Any) -> str:
    """A lone message is its content, and a conversation is written out with its roles."""
    if isinstance(value, dict) and "role" in value:
        value = [value]
    if isinstance(value, list) and _is_chat(value):
        said = [(message["role"], _content(message)) for message in value]
        return said[0][1] if len(said) == 1 else "\n\n".join(f"{role}: {text}" for role, text in said)
    if isinstance(value, list | dict | bytes):
        raise _UnreadableError(value, "text, or chat messages")
    return as_text(value)


def _content(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(
            str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content
        )
    thought, calls = message.get("reasoning_content"), message.get("tool_calls")
    parts = [
        f"<think>{thought}</think>" * bool(thought),
        content,
        json.dumps(calls, default=str) * bool(calls),
    ]
    return _text("".join(str(part) for part in parts if part))


def _prompt(value: Any) -> str:
    if not (text := _text(value)).strip():
        raise _UnreadableError(value, "some text")
    return text


def _gold(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str) if _is_structure(value) else _gold(next(iter(value)))
    return _text(value).strip()


def _is_structure(gold: list[Any] | dict[str, Any]) -> bool:
    """Some tasks keep one as their gold answer, which only their own checker can read."""
    return isinstance(gold, dict) or len(gold) != 1 or isinstance(gold[0], list | dict)


def _number(value: Any) -> float:
    word = str(value).strip().lower()
    if word in _BLANK or word in _WORDS:
        return _WORDS.get(word, math.nan)
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise _UnreadableError(value, "true, false or a number such as 0.5")


def _step(value: Any) -> int:
    with suppress(ValueError):
        if (number := float(str(value))).is_integer() and 0 <= number < 2**31:
            return int(number)
    raise _UnreadableError(value, "a whole number")


def _cut_off(value: Any) -> bool:
    return str(value).strip().lower() in ("length", "max_tokens", "true", "yes", "1", "1.0")


_READERS: dict[str, Any] = {
    "prompt": _prompt,
    "response": _text,
    "answer": _gold,
    "category": _text,
    "step": _step,
    "truncated": _cut_off,
}
