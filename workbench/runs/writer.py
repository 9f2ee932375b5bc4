"""Write a run folder so that it opens and resumes whenever the process stops."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.files import atomic, remove, write_text
from workbench.runs.run import MANIFEST, TABLES, checkpoints, last_step, table_parts

_SECONDS_BETWEEN_FLUSHES = 15
# A reader of one step skips the row groups that lie outside it.
_ROWS_PER_GROUP = 8192


class RunWriter:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
        # Called after each step, for a view of the run as it goes.
        self.on_step: Callable[[], None] = lambda: None
        self._pending: dict[str, dict[int, pd.DataFrame]] = {table: {} for table in TABLES}
        self._flushed_at = time.monotonic()
        self._warned: set[str] = set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record the run as running, and afterwards how it ended."""
        self._update(status="running", error=None)
        try:
            yield
        except BaseException as error:
            failed = isinstance(error, Exception)
            self.flush()
            self._update(status="failed" if failed else "interrupted", error=repr(error) if failed else None)
            raise
        self.flush()
        self._update(status="finished")

    def warn(self, message: str) -> None:
        """Warn once, and keep the warning for reports."""
        if message not in self._warned:
            self._warned.add(message)
            self._update(warnings=list(dict.fromkeys([*self.manifest["warnings"], message])))
            warnings.warn(message, stacklevel=2)

    def add(self, table: str, step: int, rows: pd.DataFrame) -> None:
        self._pending[table][step] = rows
        # Metrics close a step, so a flush here never shows half of one.
        if table == "metrics":
            if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
                self.flush()
            self.on_step()

    def unwritten(self, table: str) -> list[pd.DataFrame]:
        """The rows of each step that is not on disk yet."""
        return list(self._pending[table].values())

    @property
    def incidents(self) -> list[dict[str, Any]]:
        return list(self.manifest["incidents"])

    def incident(self, step: int, save: Callable[[Path], None] | None, **facts: Any) -> None:
        """Call this before the step's rows are added. Without `save`, the last checkpoint is the one kept."""
        if save is not None:
            self._save(step - 1, save)
        kept = max(map(last_step, checkpoints(self.folder)), default=0)
        event = {"step": step, "checkpoint": kept, **facts}
        self._update(incidents=[*self.incidents, event])

    def holds(self, table: str, step: int) -> bool:
        return step in self._pending[table] or step in map(last_step, table_parts(self.folder, table))

    def flush(self) -> None:
        for table, steps in self._pending.items():
            if steps:
                with atomic(self.folder / table / f"{min(steps):06d}-{max(steps):06d}.parquet") as scratch:
                    rows = pd.concat(steps.values(), ignore_index=True)
                    rows.to_parquet(scratch, index=False, compression="zstd", row_group_size=_ROWS_PER_GROUP)
                steps.clear()
        self._flushed_at = time.monotonic()

    def checkpoint(self, step: int, save: Callable[[Path], None]) -> None:
        self._save(step, save)
        kept = {incident["checkpoint"] for incident in self.incidents}
        routine = [folder for folder in checkpoints(self.folder) if last_step(folder) not in kept]
        for old in routine[: -self.manifest["settings"]["keep_checkpoints"]]:
            remove(old)

    def _save(self, step: int, save: Callable[[Path], None]) -> None:
        # Tables first: a checkpoint promises that every row up to it is on disk, and no part spans one.
        self.flush()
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
        for leftover in list(self.folder.glob("*/.*.partial")):
            remove(leftover)

    def _update(self, **changes: Any) -> None:
        self.manifest.update(changes)
        write_manifest(self.folder, self.manifest)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_text(folder / MANIFEST, json.dumps(manifest, indent=1, ensure_ascii=False, default=repr) + "\n")
