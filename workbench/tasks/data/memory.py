"""Problems held in memory: a DataFrame, a `datasets.Dataset` or `DatasetDict`, or a list of dicts."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.core.chats import as_messages, tools_of, with_prompt
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, in_bulk
from workbench.core.problem import Problem
from workbench.tasks.calling import gold_of
from workbench.tasks.data.columns import USUAL, plain_name
from workbench.tasks.datafiles import table as limits
from workbench.tasks.datafiles.binary import rows_of
from workbench.tasks.datafiles.table import Table, as_header, beyond

_OF_THE_CHAT = {
    "conversations",
    *(name for role in ("system", "history", "tools") for name in USUAL[role].split()),
}


def is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping | Problem) and not is_table(value[0])
    return hasattr(value, "column_names") or hasattr(value, "columns")


def splits_of(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"": value}


def table_of(value: Any) -> Table:
    table = Table(f"The {type(value).__name__}", "row")
    if isinstance(value, Mapping) or not hasattr(value, "__len__"):
        raise WorkbenchError(f"{table.name} is not one table. Give one of its splits, and not a stream.")
    if len(value) > limits.MOST_ROWS:
        raise beyond(table.name, limits.MOST_ROWS, "rows")
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        as_header(map(str, value.columns), table.name)
        narrow = [name for name, kind in value.dtypes.items() if str(kind).lower() == "float32"]
        value = (
            value.astype(dict.fromkeys(narrow, str)).astype(dict.fromkeys(narrow, float)) if narrow else value
        )
        value = value.astype(object).where(value.notna(), None).to_dict("records")
    elif hasattr(value, "features"):
        value = rows_of(value.with_format("arrow")[:])
    for method in ("to_list", "to_pylist", "to_dicts"):
        value = getattr(value, method)() if hasattr(value, method) else value
    with in_bulk():
        for place, row in enumerate(value, start=1):
            if not isinstance(row, Mapping | Problem):
                raise WorkbenchError(f"{table.at(place)}: each row must be a dict, not {row!r:.60}.")
            table.add(place, _plain(_row_of(row) if isinstance(row, Problem) else row, table, place))
    return table


def spooled(value: Any, runs_dir: Path) -> Path:
    """A copy beside the runs, named by its contents, so that they can resume without the original."""
    splits = splits_of(value)
    texts = {
        name: "".join(json.dumps(row) + "\n" for row in table_of(rows).rows) for name, rows in splits.items()
    }
    key = hashlib.sha256("\0".join(part for pair in texts.items() for part in pair).encode()).hexdigest()
    path = runs_dir.absolute() / ".tasks" / f"{type(value).__name__}-{key[:10]}{'.jsonl' * ('' in texts)}"
    if not path.exists():
        with atomic(path) as scratch:
            for name, text in texts.items():
                file = scratch / f"{name}.jsonl" if name else scratch
                file.parent.mkdir(exist_ok=True)
                file.write_text(text, encoding="utf-8")
    return path


def _row_of(problem: Problem) -> dict[str, Any]:
    chat = with_prompt(problem.history or (), problem.prompt)
    own = {name: getattr(problem, name) for name in ("id", "answer", "category", "solution", "hints")}
    own["answer"] = gold_of(problem)
    own["prompt"] = problem.prompt if problem.history is None else as_messages(chat)
    # What these columns held is in the chat by now.
    data = {name: cell for name, cell in problem.data.items() if plain_name(name) not in _OF_THE_CHAT}
    own |= {"tools": tools} if (tools := tools_of(chat)) else {}
    own |= {"choices": problem.choices} if problem.choices else {}
    own |= {"aliases": problem.aliases} if problem.aliases else {}
    if problem.variants:
        own["easier_variants"] = list(map(_row_of, problem.variants))
    return {name: cell for name, cell in data.items() if plain_name(name) not in own} | own


def _plain(value: Any, table: Table, place: int, depth: int = 0) -> Any:
    """What JSON can hold. pandas makes 18.0 of 18 in any column with a gap, so a whole number is an int."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth > limits.DEEPEST:
        raise beyond(table.at(place), limits.DEEPEST, "levels of nesting")
    if isinstance(value, Mapping):
        return {str(key): _plain(inner, table, place, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, table, place, depth + 1) for inner in value]
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() else float(value)
    return _plain(value.tolist(), table, place, depth + 1) if hasattr(value, "tolist") else str(value)
