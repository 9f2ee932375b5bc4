"""A run's tables: their columns, and the Parquet parts that hold them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from workbench.core.errors import DamagedRunError

_PART = re.compile(r"(\d+)-(\d+)\.parquet")
_OF_A_TREE = {
    "int": "step node parent length times_drawn visits spent_tokens scorer_calls",
    "str": "search problem_id prompt gold text",
    "float": "score value",
    "bool": "ended correct chosen",
}
# Each table, with the columns that it has even when it is empty, by type.
TABLES = {
    "metrics": {
        "int": "step",
        "float": "reward accuracy entropy kl length truncated_share tied_share unscored_share grad_norm "
        "logprob_gap generated_tokens time_step",
    },
    "episodes": {
        "int": "step group episode length",
        "str": "problem_id category prompt gold response error origin",
        "float": "reward",
        "bool": "correct truncated trained",
    },
    "turns": {
        "int": "step group episode turn",
        "str": "state action observation tool picture next_picture measures",
        "float": "reward credit entropy",
        "bool": "valid",
    },
    "tokens": {
        "int": "step group episode turn position token_id",
        "str": "token given",
        "float": "logprob entropy ref_logprob credit mask push",
    },
    "evaluations": {
        "int": "step sample length",
        "str": "problem_id category prompt gold response answer error",
        "float": "entropy",
        "bool": "correct truncated",
    },
    "results": {"int": "step"},
    "trees": _OF_A_TREE,
    "training_trees": _OF_A_TREE,
}


def table_parts(folder: Path, table: str) -> list[Path]:
    parts = (part for part in (folder / table).glob("*.parquet") if _PART.fullmatch(part.name))
    return sorted(parts, key=last_step)


def part_with(folder: Path, table: str, step: int) -> Path | None:
    # By name alone: a long run has thousands of parts.
    parts = folder / table
    for name in os.listdir(parts) if parts.is_dir() else ():  # noqa: PTH208
        if (steps := _PART.fullmatch(name)) and int(steps[1]) <= step <= int(steps[2]):
            return parts / name
    return None


def column_names(part: Path) -> list[str]:
    with reading(part):
        return list(pq.read_schema(part).names)


def last_step(path: Path) -> int:
    """Read the last step from a name. Table parts are named FIRST-LAST.parquet, and checkpoints STEP."""
    return int(path.stem.rpartition("-")[2])


def first_step(part: Path) -> int:
    return int(part.name.partition("-")[0])


def joined(parts: list[pa.Table], table: str, columns: Sequence[str] | None) -> pd.DataFrame:
    if parts:
        return pa.concat_tables(parts, promote_options="permissive").to_pandas()
    kinds = {name: kind for kind, names in TABLES[table].items() for name in names.split()}
    return pd.DataFrame({name: pd.Series(dtype=kinds[name]) for name in columns or kinds})


def columns_of(part: Path, columns: Sequence[str] | None) -> pa.Table:
    # A part is small, and threads would cost more than they save.
    with _opened(part) as file:
        return file.read(columns, use_threads=False)


def rows_of(part: Path, columns: Sequence[str] | None, wanted: dict[str, range]) -> pa.Table:
    """Read the wanted rows, choosing row groups by their statistics.

    This takes a third of the time of pyarrow's filters.
    """
    with reading(part), _opened(part) as file:
        names = file.schema_arrow.names

        def may_hold(group: int, name: str) -> bool:
            known = file.metadata.row_group(group).column(names.index(name)).statistics
            return not (known and known.has_min_max) or (
                known.min < wanted[name].stop and known.max >= wanted[name].start
            )

        groups = [
            group for group in range(file.num_row_groups) if all(may_hold(group, name) for name in wanted)
        ]
        rows = file.read_row_groups(groups, columns and list(dict.fromkeys([*columns, *wanted])))
    keep = np.ones(len(rows), bool)
    for name, values in wanted.items():
        keep &= (own := rows[name].to_numpy()) >= values.start
        keep &= own < values.stop
    return (rows if keep.all() else rows.filter(keep)).select(columns or names)


def _opened(part: Path) -> pq.ParquetFile:
    return pq.ParquetFile(part, pre_buffer=False, page_checksum_verification=True)


@contextmanager
def reading(part: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        raise DamagedRunError(
            part.parent.parent, f"{part} is damaged: {str(error).splitlines()[0]}"
        ) from None
