"""JSON, JSONL, CSV and TSV files, compressed or not."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.tasks.datafiles import table as limits
from workbench.tasks.datafiles.table import (
    IsColumn,
    Table,
    Written,
    as_header,
    beyond,
    check_depth,
    header_score,
)

# Given all rows' cells, the names of their columns if no row is a header. Otherwise None.
Unheaded = Callable[[list[list[str]]], list[str] | None]
_SPACE = re.compile(r"[\s\ufeff]*")
_NAME = re.compile(r'[^,;|\t"]+')
_BLOCK = 2**24


def decoded(path: Path) -> str:
    from fsspec.implementations.local import LocalFileSystem

    raw = bytearray()
    try:
        with LocalFileSystem().open(str(path), compression="infer") as file:
            while len(raw) <= limits.MOST_BYTES and (block := file.read(_BLOCK)):
                raw += block
    except Exception as error:  # Each decompressor has errors of its own.
        raise WorkbenchError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(raw) > limits.MOST_BYTES:
        raise beyond(str(path), limits.MOST_BYTES, "bytes when unpacked")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        raise WorkbenchError(
            f"{path}, line {raw.count(10, 0, error.start) + 1}: not text in UTF-8 or UTF-16. "
            'Save the file as UTF-8, which Excel calls "CSV UTF-8".'
        ) from None


def read_json(path: Path, is_column: IsColumn) -> Table:
    """Objects one after another, or one value that holds them all."""
    table = Table(str(path), "line")
    values = list(_values(table, decoded(path)))
    if len(values) == 1 and (rows := _rows_in(values[0][1], is_column)) is not None:
        table.unit = "item"
        values = [(place, row, len(repr(row))) for place, row in enumerate(rows, start=1)]
    for place, row, size in values:
        if not isinstance(row, dict):
            raise WorkbenchError(f"{table.at(place)}: each row must be a JSON object.")
        if size > limits.LONGEST_ROW:
            raise beyond(table.at(place), limits.LONGEST_ROW, "characters")
        table.add(place, row)
    return table


def _values(table: Table, text: str) -> Iterator[tuple[int, Any, int]]:
    """Each value with its line and its length."""
    decoder = json.JSONDecoder(parse_float=Written, parse_constant=lambda _: None, object_pairs_hook=_object)
    end, counted, line = 0, 0, 1
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise beyond(table.at(line), limits.DEEPEST, "levels of nesting") from None
        except json.JSONDecodeError as error:
            found = f"line {error.lineno}, column {error.colno}" if text[error.pos :].strip() else "the end"
            raise WorkbenchError(f"{table.at(line)}: not JSON ({error.msg} at {found}).") from None
        except ValueError as error:
            raise WorkbenchError(f"{table.at(line)}: {str(error).partition(':')[0]}.") from None
        if text.count("{", start, end) + text.count("[", start, end) > limits.DEEPEST:
            check_depth(value, table.at(line))
        yield line, value, end - start


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"{next(name for name in found if names.count(name) > 1)!r} is given twice")
    return found


def _rows_in(whole: Any, is_column: IsColumn) -> list[Any] | None:
    """An array, {"data": [...]}, rows by their ids, or pandas' columns. None for what is one row itself."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else None
    members = list(whole.values())
    if members and all(isinstance(one, dict) for one in members):
        if all(one.keys() == members[0].keys() for one in members) and all(map(str.isdecimal, members[0])):
            return [{name: column[key] for name, column in whole.items()} for key in members[0]]
        if not header_score(whole, is_column):
            return [row if "id" in map(str.lower, row) else {"id": key} | row for key, row in whole.items()]
    lists = [one for one in members if isinstance(one, list) and one and isinstance(one[0], dict)]
    wraps = len(lists) == 1 and not header_score(whole, is_column) and header_score(lists[0][0], is_column)
    return lists[0] if wraps else None


def read_delimited(path: Path, is_column: IsColumn, unheaded: Unheaded) -> Table:
    """The header, which shows the delimiter, is the line near the top with the most known names."""
    csv.field_size_limit(max(limits.LONGEST_ROW, csv.field_size_limit()))
    lines = io.StringIO(decoded(path), newline="").readlines() or [""]
    top = limits.ROWS_ABOVE_A_HEADER + 1
    scores = [header_score(_NAME.findall(line), is_column) for line in lines[:top]]
    # In a file without a header, words such as "input" and "table" may be options, or items of a list.
    delimiter = "\t" if ".tsv" in path.name.lower() else _delimiter_of(lines[0])
    is_bare = unheaded(list(islice(filter(any, csv.reader(lines, delimiter=delimiter)), top))) is not None
    first = lines[above := 0 if is_bare else scores.index(max(scores))]
    delimiter = delimiter if is_bare else _delimiter_of(first)
    table = Table(str(path), "line", textual=True, delimiter=delimiter)
    is_padded = not is_bare and 0 < first.count(delimiter) == first.count(f"{delimiter} ")
    rows = list(_records(table, lines, above, is_padded))
    if (header := unheaded([cells for _, cells in rows])) is None:
        header = as_header(rows.pop(0)[1] if rows else (), table.name)
    for line, cells in rows:
        table.add_cells(line, header, cells)
    return table


def _delimiter_of(line: str) -> str:
    return "\t" if "\t" in line else max(",;|", key=line.count)


def _records(table: Table, lines: list[str], above: int, padded: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its first line. If `padded`, a space follows each delimiter."""
    line = above + 1
    reader = csv.reader(lines[above:], delimiter=table.delimiter, strict=True, skipinitialspace=padded)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise beyond(table.at(line), limits.LONGEST_ROW, "characters") from None
        raise WorkbenchError(f"{table.at(line)}: not CSV ({error}). Check its quotes.") from None
