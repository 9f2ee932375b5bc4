"""Run a model's query on SQLite, and compare its rows with the gold query's. Runs in a `bounded.Worker`."""

import functools
import re
import sqlite3
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError

MOST_ROWS = 100_000
_LONGEST_VALUE = 10**7
_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_FUNCTION}
_REFUSED_FUNCTIONS = {"load_extension", "fts3_tokenizer", "random", "randomblob"}
Rows = Sequence[Sequence[Any]]


def overlap(target: Rows, predicted: Rows) -> tuple[float, float, float]:
    """Precision and recall over distinct cell values, and the smaller row count over the larger."""
    if not target or not predicted:
        return (float(not target and not predicted),) * 3
    wanted, given = ({cell for row in rows for cell in row} for rows in (target, predicted))
    fewer, more = sorted([len(target), len(predicted)])
    return len(wanted & given) / len(given), len(wanted & given) / len(wanted), fewer / more


def prepare(database: str, stamp: int | None, gold: str) -> None:
    """Apart from `compare`, so that the gold query's time does not count against the model's."""
    _gold_rows(database, stamp, gold)


def compare(database: str, stamp: int | None, gold: str, query: str) -> tuple[bool, float]:
    """Whether the rows are the gold query's, and the mean of `overlap`. `stamp` is None for a script."""
    target = _gold_rows(database, stamp, gold)
    try:
        predicted = _rows(connect(database, stamp), query)
    except (sqlite3.Error, ValueError, OverflowError):
        return False, 0.0
    same = target == predicted if _is_ordered(gold) else Counter(target) == Counter(predicted)
    return same, sum(overlap(target, predicted)) / 3


def tables(database: str, stamp: int | None) -> str:
    """The statements that made the tables."""
    listed = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
    try:
        return "\n".join(f"{sql};" for (sql,) in _rows(connect(database, stamp), listed))
    except sqlite3.Error as error:
        raise WorkbenchError(f"the database cannot be read ({error})") from None


@functools.lru_cache(16)
def connect(database: str, stamp: int | None) -> sqlite3.Connection:
    address = "file::memory:" if stamp is None else f"{Path(database).as_uri()}?mode=ro"
    connection = sqlite3.connect(address, uri=True, isolation_level=None)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    # Memory is bounded, and the disk is not.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.executescript(database if stamp is None else "")
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_only_reading)
    return connection


def _only_reading(action: int, _: str | None, function: str | None, *__: str | None) -> int:
    refused = action == sqlite3.SQLITE_FUNCTION and function in _REFUSED_FUNCTIONS
    return sqlite3.SQLITE_OK if action in _READING and not refused else sqlite3.SQLITE_DENY


@functools.lru_cache(64)
def _gold_rows(database: str, stamp: int | None, gold: str) -> Rows:
    try:
        return _rows(connect(database, stamp), gold)
    except sqlite3.Error as error:
        raise WorkbenchError(f"the gold query fails ({error})") from None


def _rows(connection: sqlite3.Connection, query: str) -> Rows:
    cursor = connection.execute(query)
    # A comment alone returns no rows, which must not pass for an empty result.
    if cursor.description is None:
        raise sqlite3.ProgrammingError("it is no query")
    rows = cursor.fetchmany(MOST_ROWS + 1)
    cursor.close()
    if len(rows) > MOST_ROWS:
        raise sqlite3.DataError(f"it has more than {MOST_ROWS:,} rows")
    return rows


def _is_ordered(query: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    text, inner = re.sub(r"'[^']*'|\"[^\"]*\"", "", query), 1
    while inner:
        text, inner = re.subn(r"\([^()]*\)", " ", text)
    return bool(re.search(r"\border\s+by\b", text, re.I))
