"""Write a run folder so that it opens and resumes whenever the process stops."""

import json
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from workbench.core.files import atomic, remove, write_text
from workbench.core.privacy import for_the_record, survived
from workbench.core.settings import Settings
from workbench.runs.parts import TABLES, first_step, last_step, table_parts
from workbench.runs.places import for_disk
from workbench.runs.run import MANIFEST, Run, checkpoint_before, checkpoints
from workbench.runs.standing import Pulse

# Writes a checkpoint into a new folder.
Save = Callable[[Path], None]
_SECONDS_BETWEEN_FLUSHES = 15
# A reader of one step skips the row groups that lie outside it.
_ROWS_PER_GROUP = 8192
HELD_OUT = "held out"
_MIRRORED = ("metrics", "evaluations")


class Mirror(Protocol):
    """Another tool that is given each step's metrics and evaluations too."""

    def add(self, table: str, step: int, rows: pd.DataFrame) -> None: ...
    def close(self) -> None: ...


OpenMirror = Callable[[Path, dict[str, Any]], Mirror]


class RunWriter:
    def __init__(self, folder: Path, manifest: dict[str, Any], open_mirror: OpenMirror | None = None) -> None:
        self._open_mirror = open_mirror
        self.folder, self.manifest = folder, manifest
        # Called after each step, for a view of the run as it goes.
        self.on_step: Callable[[], None] = lambda: None
        self._pending: dict[str, dict[int, pd.DataFrame]] = {table: {} for table in TABLES}
        self._flushed_at = time.monotonic()
        self._warned: set[str] = set()
        self._pulse = Pulse(folder, Settings.model_construct(**manifest["settings"]))
        self._mirror: Mirror | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record the run as running, and afterwards how it ended."""
        self._pulse.stop()
        self._update(status="running", error=None)
        status, cause = "finished", None
        try:
            yield
        except BaseException as error:
            status, cause = (
                ("failed", for_the_record(error)) if isinstance(error, Exception) else ("interrupted", None)
            )
            raise
        finally:
            self._pulse.stop()
            with self._mirroring():
                if self._mirror:
                    self._mirror.close()
            # Where these fail, as on a full disk, the run reads as interrupted.
            self.flush()
            self._update(status=status, error=cause)

    def warn(self, message: str) -> None:
        """Warn once, and keep the warning for reports."""
        if message not in self._warned:
            self._warned.add(message)
            self._update(warnings=list(dict.fromkeys([*self.manifest["warnings"], message])))
            # Laid at the run's door: a line of our source would tell the reader nothing.
            warnings.warn_explicit(message, UserWarning, self.folder.name, 0, module=__name__)

    def add(self, table: str, step: int, rows: pd.DataFrame) -> None:
        self._pending[table][step] = rows
        if self._mirror and table in _MIRRORED:
            with self._mirroring():
                self._mirror.add(table, step, rows)
        # Metrics close a step, so a flush here never shows half of one.
        if table == "metrics":
            if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
                self.flush()
            self._pulse.beat(step, int(rows.generated_tokens.iat[0]))
            self.on_step()

    def _start_mirror(self, open_mirror: OpenMirror) -> None:
        stored = Run(self.folder)
        steps = [
            (step, table, rows) for table in _MIRRORED for step, rows in stored.read(table).groupby("step")
        ]
        with self._mirroring():
            self._mirror = open_mirror(self.folder, self.manifest)
            for step, table, rows in sorted(steps, key=lambda entry: entry[0]):
                self._mirror.add(table, step, rows)

    @contextmanager
    def _mirroring(self) -> Iterator[None]:
        """Turn a mirror's error into a warning, since a dashboard that is down must not end a run."""
        try:
            yield
        except Exception as error:
            self._mirror = None
            self.warn(f"Mirroring has stopped: {survived(error, 'The mirror')}")

    def unwritten(self, table: str) -> list[pd.DataFrame]:
        """Return the rows of each step that is not on disk yet."""
        return list(self._pending[table].values())

    @property
    def incidents(self) -> list[dict[str, Any]]:
        return list(self.manifest["incidents"])

    def incident(self, step: int, save: Save | None, **facts: Any) -> None:
        """Record an incident, and keep the state before its step: from `save`, or else the last earlier
        checkpoint.
        """
        if save is not None:
            self._save(step - 1, save)
        event = {"step": step, "checkpoint": checkpoint_before(self.folder, step), **facts}
        if event not in self.incidents:
            self._update(incidents=[*self.incidents, event])

    def count(self, counts: Mapping[str, Mapping[str, float]]) -> None:
        """Add to the totals that each reward keeps of its work. They reach the disk with the manifest."""
        for label, own in counts.items():
            totals = self.manifest.setdefault("judges", {}).setdefault(label, {})
            totals |= {name: totals.get(name, 0) + count for name, count in own.items()}

    def holds(self, table: str, step: int) -> bool:
        return step in self._pending[table] or step in map(last_step, table_parts(self.folder, table))

    def flush(self) -> None:
        for table, steps in self._pending.items():
            if steps:
                rows = pd.concat(steps.values(), ignore_index=True)
                _write_part(self.folder / table / _part_name(steps), rows)
                steps.clear()
        self._flushed_at = time.monotonic()

    def checkpoint(self, step: int, save: Save, **facts: Any) -> None:
        """Save a checkpoint, then put `facts` that rest on it in the manifest, and then drop older ones."""
        self._save(step, save)
        self._update(**facts)
        kept = {incident["checkpoint"] for incident in self.incidents}
        if (best := self.manifest.get("validation", {}).get("best_step")) != step:
            kept.add(best)
        routine = [folder for folder in checkpoints(self.folder) if last_step(folder) not in kept]
        for old in routine[: -self.manifest["settings"]["keep_checkpoints"]]:
            remove(old)

    def _save(self, step: int, save: Save) -> None:
        # Tables first: a checkpoint promises that every row up to it is on disk, and no part spans one.
        self.flush()
        for table in TABLES:
            for part in table_parts(self.folder, table)[-1:]:
                if first_step(part) <= step < last_step(part):
                    _split(part, step)
        target = self.folder / "checkpoints" / f"{step:06d}"
        if not target.exists():
            with atomic(target) as scratch:
                save(scratch)

    def rewind(self) -> None:
        """Drop what follows the last checkpoint, as training will write it again."""
        latest = max(map(last_step, checkpoints(self.folder)), default=-1)
        self._update(incidents=[incident for incident in self.incidents if incident["step"] <= latest])
        for table in TABLES:
            for part in table_parts(self.folder, table):
                if last_step(part) > latest:
                    remove(part)
        for leftover in [*self.folder.glob("*/.*.partial"), *self.folder.glob(f".{MANIFEST}.*.partial")]:
            remove(leftover)
        if self._open_mirror:
            self._start_mirror(self._open_mirror)

    def _update(self, **changes: Any) -> None:
        self.manifest.update(changes)
        write_manifest(self.folder, self.manifest)


def write_rows(folder: Path, table: str, rows: pd.DataFrame) -> None:
    """Write whole steps that the table does not have yet, outside training."""
    if len(rows):
        ordered = rows.sort_values("step", kind="stable")
        first_row = ordered.step.searchsorted(ordered.step)
        for _, part in ordered.groupby(first_row // _ROWS_PER_GROUP):
            _write_part(folder / table / _part_name(part.step.unique()), part)


def as_episodes(samples: pd.DataFrame) -> pd.DataFrame:
    """Turn an evaluation's rows into episodes that were not trained on. A problem's samples are a group."""
    table = samples.drop(columns=["sample", "answer", "entropy"], errors="ignore").sort_values(
        "step", kind="stable"
    )
    table = table.assign(group=table.groupby(["step", "problem_id"], sort=False).ngroup())
    table = table.sort_values("group", kind="stable", ignore_index=True)
    reward = table.get("reward", table.get("score", table.correct)).astype(float)
    return table.assign(
        episode=table.groupby("step").cumcount(), reward=reward, origin=HELD_OUT, trained=False
    )


def _part_name(steps: Collection[int]) -> str:
    return f"{min(steps):06d}-{max(steps):06d}.parquet"


def _write_part(part: Path, rows: pd.DataFrame) -> None:
    with atomic(part) as scratch:
        options = {"compression": "zstd", "row_group_size": _ROWS_PER_GROUP, "write_page_checksum": True}
        rows.to_parquet(scratch, index=False, **options)


def _split(part: Path, step: int) -> None:
    """Split a table part after `step`, in such an order that no row is ever on disk twice."""
    rows = pd.read_parquet(part)
    earlier, later = rows[rows.step <= step], rows[rows.step > step]
    _write_part(part, earlier)
    part.rename(part.with_name(_part_name(earlier.step)))
    _write_part(part.with_name(_part_name(later.step)), later)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    stored = for_disk(manifest, folder.resolve())
    write_text(folder / MANIFEST, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")
