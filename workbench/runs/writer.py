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


class RunWriter:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder, self.manifest = folder, manifest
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
        if table == "metrics" and time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
            self.flush()

    def holds(self, table: str, step: int) -> bool:
        return step in self._pending[table] or step in map(last_step, table_parts(self.folder, table))

    def flush(self) -> None:
        for table, steps in self._pending.items():
            if steps:
                with atomic(self.folder / table / f"{min(steps):06d}-{max(steps):06d}.parquet") as scratch:
                    rows = pd.concat(steps.values(), ignore_index=True)
                    rows.to_parquet(scratch, index=False, compression="zstd")
                steps.clear()
        self._flushed_at = time.monotonic()

    def checkpoint(self, step: int, save: Callable[[Path], None]) -> None:
        # Tables first: a checkpoint promises that every row up to it is on disk, and no part spans one.
        self.flush()
        target = self.folder / "checkpoints" / f"{step:06d}"
        if not target.exists():
            with atomic(target) as scratch:
                save(scratch)
        for old in checkpoints(self.folder)[: -self.manifest["settings"]["keep_checkpoints"]]:
            remove(old)

    def rewind(self) -> None:
        """Drop the rows that follow the last checkpoint, as training will write them again."""
        latest = next(reversed(checkpoints(self.folder)), None)
        for table in TABLES:
            for part in table_parts(self.folder, table):
                if latest is None or last_step(part) > last_step(latest):
                    remove(part)
        for leftover in list(self.folder.glob("*/.*.partial")):
            remove(leftover)

    def _update(self, **changes: Any) -> None:
        self.manifest.update(changes)
        write_manifest(self.folder, self.manifest)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_text(folder / MANIFEST, json.dumps(manifest, indent=1, ensure_ascii=False, default=repr) + "\n")
