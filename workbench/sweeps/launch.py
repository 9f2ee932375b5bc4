"""Start runs from the explore notebook's form. Each is a `workbench run` that outlives the kernel."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.settings import default_runs_dir
from workbench.methods.catalog import catalog, entries_of
from workbench.views.dashboard import Dashboard, Launch
from workbench.views.view import View


def explore(runs_dir: str | os.PathLike[str] | None = None) -> View:
    """The runs in a folder, in a table that follows those still running, and a form that starts one."""
    folder = Path(runs_dir or default_runs_dir()).expanduser().resolve()
    if folder.is_file():
        raise WorkbenchError(f"{folder} is a file. Give a folder of runs.")
    return Dashboard(folder, Launches(folder))


class Launches:
    def __init__(self, runs_dir: Path) -> None:
        self.runs_dir, self.methods = runs_dir, list(catalog())
        self._started: list[tuple[str, subprocess.Popen[bytes], Path]] = []

    def start(self, form: Mapping[str, str]) -> None:
        """The form's `more` holds further NAME=VALUE pairs. All is checked before anything starts."""
        from workbench.sweeps.jobs import prepare  # It imports torch, which only a start needs.

        parameters = {name: value for name, value in form.items() if value and name not in ("method", "more")}
        parameters |= _pairs(form["more"]) | {"runs_dir": str(self.runs_dir)}
        parameters.setdefault("baseline", "None")
        entries_of(form["method"])
        job = prepare(form["method"], parameters)
        log = self.runs_dir / "logs" / f"{job.name}-{time.time_ns()}.log"
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "workbench", "run", form["method"]]
        command += [word for pair in parameters.items() for word in ("-p", *pair)]
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self._started.append((f"{job.name}, seed {job.settings.seed}", process, log))

    def launches(self) -> list[Launch]:
        return [_launch(*started) for started in self._started]


def _launch(name: str, process: subprocess.Popen[bytes], log: Path) -> Launch:
    code, text = process.poll(), log.read_text(encoding="utf-8", errors="replace").strip()
    last = text.rpartition("\n")[2]
    if code is None:
        # Once the command has ended, its worker checkpoints the run and stops.
        return Launch(f"{name} has started. {last}", process.terminate)
    if code == 0:
        return Launch(f"{name} has finished, as {Path(last).name}.")
    if code == -signal.SIGTERM:
        return Launch(f"{name} was stopped. Start it again to go on.")
    return Launch(f"{name} failed: {text.rpartition('Error: ')[2][-400:]}")


def _pairs(text: str) -> dict[str, str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise WorkbenchError(f"More settings: {error}.") from None
    for word in words:
        if "=" not in word:
            raise WorkbenchError(f"More settings are written NAME=VALUE, with spaces between; got {word!r}.")
    return {name: value for name, _, value in (word.partition("=") for word in words)}
