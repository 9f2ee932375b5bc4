"""Read any kind of data file."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.files import in_bulk
from workbench.tasks.datafiles import table as limits
from workbench.tasks.datafiles.binary import read_parquet, read_workbook
from workbench.tasks.datafiles.commas import settle_commas
from workbench.tasks.datafiles.table import IsColumn, Table, beyond
from workbench.tasks.datafiles.text import Unheaded, read_delimited, read_json

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
_COMPRESSED = re.compile(r"(?<=[nlv])\.(?:gz|bz2|xz|zst)$", re.IGNORECASE)


class Row(NamedTuple):
    """`where` names the file and the line, for a message. Column names are in lower case."""

    where: str
    cells: dict[str, Any]


def file_and_sheet(name: str) -> tuple[Path, str]:
    """A workbook's name may end in a colon and a sheet's."""
    named = re.fullmatch(r"(.*\.xlsx):([^:]+)", name, re.I)
    return Path(named[1] if named else name).expanduser(), named[2] if named else ""


def unpacked(path: Path) -> Path:
    """Its name without the suffix of a compressed text file."""
    return path.with_name(_COMPRESSED.sub("", path.name)) if path.name else path


def is_table_file(path: Path) -> bool:
    return unpacked(path).suffix.lower() in SUFFIXES and path.is_file()


def read_table(
    path: Path, is_column: IsColumn, sheet: str = "", unheaded: Unheaded = lambda rows: None
) -> Table:
    suffix = unpacked(path).suffix.lower()
    try:
        if path.stat().st_size > limits.MOST_BYTES:
            raise beyond(str(path), limits.MOST_BYTES, "bytes")
        if not is_table_file(path):
            raise WorkbenchError(f"{path} is not one of the kinds that can be read: {', '.join(SUFFIXES)}.")
        with in_bulk():
            if suffix == ".parquet":
                table = read_parquet(path)
            elif suffix == ".xlsx":
                table = read_workbook(path, is_column, sheet)
            elif suffix.endswith("sv"):
                table = read_delimited(path, is_column, unheaded)
            else:
                table = read_json(path, is_column)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror or error}.") from None
    if not table.rows:
        raise WorkbenchError(f"{path} holds no rows.")
    settle_commas(table)
    return table


def read_rows(path: Path, is_column: IsColumn) -> list[Row]:
    table = read_table(path, is_column)
    return [Row(table.where(index), named(cells)) for index, cells in enumerate(table.rows)]


def named(cells: dict[str, Any]) -> dict[str, Any]:
    return {name.strip().lower(): value for name, value in cells.items()}


def column_names(cells: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Each column's name in lower case, as `outer.inner` inside a mapping, with the keys that lead to it."""
    inner = {
        f"{name}.{key}".strip().lower(): (name, key)
        for name, value in cells.items()
        if isinstance(value, dict)
        for key in value
    }
    return {**{name.strip().lower(): (name,) for name in cells}, **inner}
