"""The problems that a model or its ancestors could train on, as hashes. None of them is ever held out."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic
from workbench.core.problem import Problem, keys_of, squeezed
from workbench.core.progress import counted
from workbench.core.task import Task
from workbench.models.sources import Source
from workbench.runs.lineage import is_run, run_and_step
from workbench.runs.parts import columns_of, reading
from workbench.runs.run import TRAINED_ON, Run
from workbench.tasks.inputs import task_of


def hashes_in(folder: Path) -> set[int]:
    if not (file := folder / TRAINED_ON).exists():
        return set()
    with reading(file):
        return set(columns_of(file, ["hash"])["hash"].to_pylist())


def write_hashes(folder: Path, hashes: set[int]) -> None:
    with atomic(folder / TRAINED_ON) as scratch:
        pq.write_table(
            pa.table({"hash": np.array(sorted(hashes), np.uint64)}), scratch, write_page_checksum=True
        )


def of_task(task: Task) -> set[int]:
    """Hash the problems that a run on this task may train on.

    No method trains on a variant that is held out.
    """
    trained = _hashes(key for problem in _with_variants(task.train) for key in keys_of(problem))
    return trained - _hashes(key for problem in task.validation + task.test for key in keys_of(problem))


def of_run(run: Run) -> set[int]:
    if (run.path / TRAINED_ON).exists():
        return hashes_in(run.path)
    # Format 1 kept no record. Its task tells, and where that has changed or gone, its episodes do.
    hashes = _hashes(map(squeezed, set(run.read("episodes", ["prompt"]).prompt)))
    with suppress(WorkbenchError):
        hashes |= of_task(task_of(run.settings, judges=False))
    for name in filter(
        is_run, [run.settings.model, run.settings.reference or "", *(run.settings.rewards or ())]
    ):
        hashes |= of_run(run_and_step(name)[0])
    return hashes


def held_out_from(task: Task, hashes: set[int]) -> Task:
    """Return the task without the validation and test problems that are among those."""
    if not hashes:
        return task
    pools: dict[str, Any] = {
        pool: tuple(
            problem for problem in getattr(task, pool) if hashes.isdisjoint(_hashes(keys_of(problem)))
        )
        for pool in ("validation", "test")
    }
    if not (lost := len(task.validation + task.test) - sum(map(len, pools.values()))):
        return task
    note = f"{counted(lost, 'held-out problem')} left out, which this model or one before it could train on."
    return replace(task, **pools, notes=(*task.notes, note))


def _with_variants(problems: Iterable[Problem]) -> Iterator[Problem]:
    for problem in problems:
        yield problem
        yield from _with_variants(problem.variants)


def _hashes(keys: Iterable[str]) -> set[int]:
    return {int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) for key in keys}


def of_source(source: Source) -> set[int]:
    """Collect what a model and its bases could train on here. An export carries its hashes along."""
    own = of_run(run) if (run := source.run) else hashes_in(source.folder)
    return own | (of_source(source.base) if source.base else set())
