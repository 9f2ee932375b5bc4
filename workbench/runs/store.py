"""The folder of runs: find the run with an identity, or make a place for a new one."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from workbench.core.errors import DamagedRunError, WorkbenchError
from workbench.core.files import atomic, file_name
from workbench.core.progress import say
from workbench.runs.damage import check_last_checkpoint, check_run
from workbench.runs.parts import TABLES, last_step, table_parts
from workbench.runs.run import Run, checkpoints
from workbench.runs.writer import write_manifest

_SHORT = 10


def find(runs_dir: Path, identity: str) -> Path | None:
    """Find the newest whole run with this identity."""
    matches = []
    for folder in runs_dir.glob(f"[!.]*-{identity[:_SHORT]}*"):
        with suppress(WorkbenchError):
            if (run := Run(folder)).info["identity"] == identity:
                matches.append(run)
    for run in sorted(matches, key=lambda run: run.info["created"], reverse=True):
        try:
            # The tables of a run that is going change as they are read.
            if (status := run.status) == "finished":
                check_run(run)
            elif status != "running":
                check_last_checkpoint(run)
            return runs_dir / run.path.name
        except DamagedRunError as error:
            say(f"{error} That run is left as it is, and is not used.")
    return None


def create(runs_dir: Path, manifest: dict[str, Any], inherited: Iterable[Path] = ()) -> Path:
    """Make a new run folder, with copies of any `inherited` table parts and checkpoints."""
    folder = free_folder(runs_dir, manifest)
    with atomic(folder) as scratch:
        write_manifest(scratch, manifest)
        for source in inherited:
            (scratch / source.parent.name).mkdir(exist_ok=True)
            copy = shutil.copytree if source.is_dir() else shutil.copyfile
            copy(source, scratch / source.parent.name / source.name)
    return folder


def free_folder(runs_dir: Path, manifest: dict[str, Any]) -> Path:
    stem = f"{file_name(manifest['method']['name'])}-seed{manifest['settings']['seed']}"
    stem += f"-{manifest['identity'][:_SHORT]}"
    names = (stem if attempt == 1 else f"{stem}-{attempt}" for attempt in count(1))
    return next(runs_dir / name for name in names if not (runs_dir / name).exists())


def history_up_to(folder: Path, step: int) -> list[Path]:
    """Return what a branch inherits: the checkpoint at `step`, any pinned before it, and table parts."""
    if (checkpoint := checkpoint_at(folder, step)) is None:
        return []
    parts = [part for table in TABLES for part in table_parts(folder, table) if last_step(part) <= step]
    run = Run(folder)
    pinned = {incident["checkpoint"] for incident in run.incidents if incident["step"] <= step}
    pinned |= {run.best_step} if run.best_step and run.best_step < step else set()
    return [checkpoint, *(kept for kept in checkpoints(folder) if last_step(kept) in pinned), *parts]


def checkpoint_at(folder: Path, step: int) -> Path | None:
    """Find a step's checkpoint. Step 0 needs none, since it is the starting model."""
    saved = {last_step(checkpoint): checkpoint for checkpoint in checkpoints(folder)}
    if step not in saved and step != 0:
        raise WorkbenchError(
            f"{folder.name} has no checkpoint at step {step}. It has {list(saved) or 'none'}."
        )
    return saved.get(step)
