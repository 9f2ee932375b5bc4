"""Parquet files and xlsx workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError, unknown
from workbench.tasks.datafiles import table as limits
from workbench.tasks.datafiles.table import IsColumn, Table, as_header, as_text, beyond, header_score, suspect


def read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, size = Table(str(path), "row"), 0
    with path.open("rb") as file:
        try:
            stored = pq.ParquetFile(file)
            if stored.metadata.num_rows > limits.MOST_ROWS:
                raise beyond(table.name, limits.MOST_ROWS, "rows")
            as_header(stored.schema_arrow.names, table.name)
            if any(column.max_definition_level > 2 * limits.DEEPEST for column in stored.schema):
                raise beyond(table.name, limits.DEEPEST, "levels of nesting")
            # A few rows at a time, since a small file can unpack to any size.
            for batch in stored.iter_batches(256):
                if (size := size + batch.nbytes) > limits.MOST_BYTES:
                    raise beyond(table.name, limits.MOST_BYTES, "bytes when unpacked")
                for index in range(len(batch) if batch.nbytes > limits.LONGEST_ROW else 0):
                    if batch.slice(index, 1).nbytes > limits.LONGEST_ROW:
                        raise beyond(table.at(len(table.rows) + index + 1), limits.LONGEST_ROW, "bytes")
                table.rows += rows_of(batch)
        except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
            raise WorkbenchError(f"{path} is not a Parquet file: {str(error).splitlines()[0]}") from None
    table.places = list(range(1, len(table.rows) + 1))
    return table


def rows_of(batch: Any) -> list[dict[str, Any]]:
    """Of an Arrow table. A 32-bit 0.1 stays 0.1, and is not widened to 0.10000000149."""
    for place, column in enumerate(batch.schema):
        if column.type == "float32":
            batch = batch.set_column(place, column.name, batch[place].cast("string").cast("float64"))
    return batch.to_pylist(maps_as_pydicts="strict")


def read_workbook(path: Path, is_column: IsColumn, sheet: str) -> Table:
    """The named sheet, or else the one visible sheet that has a header."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.MOST_BYTES:
                raise beyond(str(path), limits.MOST_BYTES, "bytes when unpacked")
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            return _read_sheet(path, _chosen(path, book, is_column, sheet), is_column)
    except (WorkbenchError, OSError):
        raise
    except Exception as error:  # openpyxl lets its zip and XML readers' own errors through.
        raise WorkbenchError(f"{path} is not an xlsx workbook ({error!s:.100}). Save it as one.") from None


def _chosen(path: Path, book: Any, is_column: IsColumn, name: str) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name:
        if name not in sheets:
            raise WorkbenchError(f"{path}: {unknown('sheet', name, sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    scores = {sheet.title: _header(sheet, is_column)[0] for sheet in visible}
    best = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise WorkbenchError(f"{path} has rows on {len(best)} sheets. Name one, as in {path}:{best[0]}")
    return sheets[best[0]]


def _header(sheet: Any, is_column: IsColumn) -> tuple[int, int, list[str]]:
    """Its score, its row's number, and its cells."""
    top = [one for one in islice(_rows(sheet), limits.ROWS_ABOVE_A_HEADER + 1) if any(one[1])]
    scored = [(header_score(cells, is_column), number, cells) for number, cells in top]
    return max(scored, key=lambda one: one[0], default=(0, 0, []))


def _read_sheet(path: Path, sheet: Any, is_column: IsColumn) -> Table:
    table = Table(f"{path}, sheet {sheet.title}", "row", textual=True)
    _, above, names = _header(sheet, is_column)
    header = as_header(names, table.name)
    for number, cells in islice(_rows(sheet), above, None):
        # A note beside the table is in no column, and cannot have shifted one.
        table.add_cells(number, header, (cells + [""] * len(header))[: len(header)])
    return table


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    # Some writers state a size that is too small.
    sheet.reset_dimensions()
    return enumerate(([_shown(cell) for cell in cells] for cells in sheet.iter_rows()), start=1)


def _shown(cell: Any) -> str:
    """The cell as its author sees it, but never rounded."""
    value = cell.value
    if cell.data_type == "e":
        return suspect(value, "is a formula's error")
    if isinstance(value, str):
        # A workbook escapes control characters.
        return (
            re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
            if "_x" in value
            else value
        )
    if value is None or isinstance(value, bool):
        return as_text(value)
    style = cell.number_format
    if isinstance(value, int | float):
        if "%" in style:
            # A sign in quotes is only printed, and scales nothing.
            scales = "%" in re.sub(r'"[^"]*"|\\.', "", style)
            return f"{Decimal(f'{value:.15g}').scaleb(2 * scales):f}%"
        if re.fullmatch("0+", style) and value == int(value):
            return f"{int(value):0{len(style)}}"
        # A spreadsheet keeps 15 digits, so its 0.1 + 0.2 is 0.3.
        return as_text(float(f"{value:.15g}") if isinstance(value, float) else value)
    if isinstance(value, datetime.datetime) and "yyyy" in style.lower():
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return suspect(str(value), "was turned into a date or a time. Format the column as text, and retype it")
