"""Every run in a folder: a table, one of them followed, and a form that starts another."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from workbench.analysis.estimators import BY_PROBLEM
from workbench.analysis.findings import setting_of
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import MANIFEST, Run
from workbench.tasks.names import BUILT_IN
from workbench.tasks.presets import PRESETS
from workbench.views.theme import colour
from workbench.views.view import Question, View
from workbench.views.watch import Watch

_MOST_EMBEDDED, _MOST_ROWS = 6, 1000


class Launcher(Protocol):
    methods: list[str]

    def start(self, form: Mapping[str, str]) -> None: ...

    def news(self) -> list[str]:
        """A sentence for each run that was started."""


class Dashboard(View):
    scripts = ("chart", "tokens", "picker", "watch", "dashboard")

    def __init__(self, folder: Path, launcher: Launcher) -> None:
        self.folder, self.launcher = folder, launcher
        self._runs: dict[str, Run] = {}
        self._rows: dict[str, tuple[Any, dict[str, Any]]] = {}

    def opening(self) -> dict[str, Any]:
        choices = {"methods": self.launcher.methods, "presets": list(PRESETS), "tasks": list(BUILT_IN)}
        return {"title": "Runs", **choices, **self.on_listing()}

    def summary(self) -> str:
        listing = self.on_listing()
        rows = (f"{row['folder']}: {row['status']}, {row['steps']} steps" for row in listing["rows"][:20])
        return "\n".join([listing["note"], *rows])

    def sample(self) -> Iterator[tuple[Question, Any]]:
        rows = sorted(self.on_listing()["rows"], key=lambda row: row["status"] != "running")
        return (self.answered("watch", row["folder"]) for row in rows[:_MOST_EMBEDDED])

    def on_listing(self) -> dict[str, Any]:
        rows, unreadable = [], []
        for manifest in self.folder.glob(f"[!.]*/{MANIFEST}"):
            try:
                rows.append(self._row(manifest.parent))
            except (WorkbenchError, OSError):
                unreadable.append(manifest.parent.name)
        note = f"{len(rows) or 'No'} run{'' if len(rows) == 1 else 's'} in {self.folder}"
        note += f", of which the newest {_MOST_ROWS} are listed." if len(rows) > _MOST_ROWS else "."
        note += f" These do not open: {', '.join(sorted(unreadable))}." if unreadable else ""
        rows.sort(key=lambda row: row["created"], reverse=True)
        return {"rows": rows[:_MOST_ROWS], "note": note, "launches": self.launcher.news()}

    def on_watch(self, folder: str) -> dict[str, Any]:
        if folder not in self._runs:
            raise unknown("run", folder, self._runs)
        return Watch(self._runs[folder]).opening()

    def on_start(self, form: Mapping[str, str]) -> None:
        self.launcher.start(form)

    def _row(self, folder: Path) -> dict[str, Any]:
        """A run that has ended is read again only if its manifest changes."""
        version = (folder / MANIFEST).stat().st_mtime_ns
        known, row = self._rows.get(folder.name, (None, {}))
        if known == version and row["status"] != "running":
            return row
        run = self._runs[folder.name] = self._runs[folder.name] if known == version else Run(folder)
        status, steps = run.status, run.last_step
        held_out = [
            run.at("evaluations", step, ["problem_id", "correct", "entropy", "length"])
            for step in _ends(run.steps("evaluations"))
        ]
        ends = [table.correct.mean() for table in held_out]
        row = {
            "folder": folder.name,
            "method": run.name,
            "colour": colour(run.name),
            "seed": run.settings.seed,
            "setting": setting_of(run).removeprefix("the "),
            "status": status,
            "steps": steps,
            "pass": ends[-1] if ends else None,
            "gain": ends[1] - ends[0] if len(ends) > 1 else None,
            "entropy": BY_PROBLEM["entropy"](held_out[-1]).mean() if ends else None,
            "created": run.info["created"].replace("T", " "),
        }
        self._rows[folder.name] = version, row
        return row


def _ends(steps: list[int]) -> list[int]:
    return steps[:1] + steps[1:][-1:]
