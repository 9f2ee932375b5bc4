"""A folder's runs as a table, which is cheap to read again."""

from pathlib import Path
from typing import Any

import pandas as pd

from workbench.analysis.estimators import BY_PROBLEM
from workbench.analysis.findings import setting_of
from workbench.analysis.gold import has_gold
from workbench.core.errors import WorkbenchError
from workbench.core.privacy import shortened
from workbench.core.progress import counted
from workbench.runs.run import MANIFEST, Run

COLUMNS = (
    "Method",
    "Seed",
    "Model and task",
    "Status",
    "Steps",
    "Held-out pass@1",
    "Change",
    "Entropy",
    "Started (UTC)",
)
_MOST_ROWS = 1000


class Listing:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.runs: dict[str, Run] = {}
        self._rows: dict[str, tuple[int, str, list[Any]]] = {}

    def read(self) -> tuple[pd.DataFrame, str]:
        """Return a row for each run's folder, the newest first, and a sentence about them."""
        rows, unreadable = {}, []
        for manifest in self.folder.glob(f"[!.]*/{MANIFEST}"):
            try:
                rows[manifest.parent.name] = self._row(manifest.parent)
            except (WorkbenchError, OSError):
                unreadable.append(manifest.parent.name)
        note = f"{counted(len(rows), 'run') if rows else 'No runs'} in {shortened(str(self.folder))}"
        note += f", of which the newest {_MOST_ROWS} are listed." if len(rows) > _MOST_ROWS else "."
        note += f" These do not open: {', '.join(sorted(unreadable))}." if unreadable else ""
        table = pd.DataFrame(list(rows.values()), list(rows), COLUMNS).sort_index()
        return table.sort_values(COLUMNS[-1], ascending=False, kind="stable")[:_MOST_ROWS], note

    def _row(self, folder: Path) -> list[Any]:
        """A run that has ended is read again only if its manifest changes."""
        version = (folder / MANIFEST).stat().st_mtime_ns
        known, status, row = self._rows.get(folder.name, (None, "", []))
        if known == version and status != "running":
            return row
        run = self.runs[folder.name] = self.runs[folder.name] if known == version else Run(folder)
        status, evaluated = run.status, run.evaluated_steps
        steps = evaluated[:1] + evaluated[1:][-1:]
        held_out = [
            run.at("evaluations", step, ["problem_id", "correct", "entropy", "length"]) for step in steps
        ]
        is_graded = any(has_gold(run, "evaluations", step) for step in steps)
        ends = [table.correct.mean() for table in held_out if is_graded]
        row = [run.name, run.settings.seed, setting_of(run).removeprefix("the "), status, run.last_step]
        row += [ends[-1] if ends else None, ends[1] - ends[0] if len(ends) > 1 else None]
        row += [BY_PROBLEM["entropy"](held_out[-1]).mean() if held_out else None, run.info["created"]]
        self._rows[folder.name] = version, status, row
        return row
