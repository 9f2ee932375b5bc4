"""Execute one job under papermill, in a process of its own, and keep the notebook with its run."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import yaml
from nbformat.sign import NotebookNotary

from workbench.errors import WorkbenchError
from workbench.files import atomic
from workbench.progress import PROGRESS, RELAY, RUNS, TERMINAL
from workbench.runs.run import Run, load_run
from workbench.sweeps.jobs import Job

_KILLED = (
    "its process was killed, which usually means that memory ran out. "
    "Lower micro_batch_tokens or sample_batch_size, or set gradient_checkpointing."
)


def execute(job: Job) -> Run:
    """Returns the notebook's primary run: the first that it trains."""
    with tempfile.TemporaryDirectory() as scratch:
        relay = Path(scratch)
        executed, log = relay / "executed.ipynb", relay / "log"
        code = _papermill(job, relay, executed, log)
        folders = (relay / RUNS).read_text(encoding="utf-8").splitlines() if (relay / RUNS).exists() else []
        if code == 0 and folders:
            _keep(executed, Path(folders[0], "notebook.ipynb"))
            return load_run(folders[0])
        cause = _cause(executed, log) if code else "it trained no run"
        if not executed.exists():
            raise WorkbenchError(f"{job.notebook.name} did not start: {cause}")
        kept = Path(job.settings.runs_dir).expanduser() / "failed" / f"{job.name}-{time.time_ns()}.ipynb"
        _keep(executed, kept)
        raise WorkbenchError(f"{job.notebook.name} failed: {cause}\nThe executed notebook is {kept}")


def _papermill(job: Job, relay: Path, executed: Path, log: Path) -> int:
    # A copy, because papermill reads braces in a path as a template.
    source = shutil.copyfile(job.notebook, relay / "source.ipynb")
    parameters = relay / "parameters.yaml"
    parameters.write_text(yaml.safe_dump(job.parameters), encoding="utf-8")
    (relay / PROGRESS).touch()
    if sys.stderr.isatty():
        (relay / TERMINAL).touch()
    command = [sys.executable, "-m", "papermill", str(source), str(executed), "-f", str(parameters)]
    command += ["--kernel", "python3", "--language", "python", "--no-progress-bar"]
    with (
        log.open("wb") as output,
        (relay / PROGRESS).open(encoding="utf-8", errors="replace", newline="") as progress,
    ):
        environment = os.environ | {RELAY: str(relay)}
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
        )
        try:
            while True:
                code = process.poll()
                print(progress.read(), end="", file=sys.stderr, flush=True)
                if code is not None:
                    return code
                time.sleep(0.1)
        finally:
            if process.poll() is None:
                # SIGINT lets papermill stop its kernel; SIGTERM would not.
                process.send_signal(signal.SIGINT)
                process.wait()


def _cause(executed: Path, log: Path) -> str:
    cells = nbformat.read(executed, as_version=4).cells if executed.exists() else []
    for output in (output for cell in cells for output in cell.get("outputs", ())):
        if output.output_type == "error":
            ours = output.ename in ("WorkbenchError", "ModelUnavailableError")
            return str(output.evalue if ours else f"{output.ename}: {output.evalue}")
    last = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
    return _KILLED if "Kernel died" in last else last


def _keep(executed: Path, target: Path) -> None:
    with atomic(target) as scratch:
        shutil.copyfile(executed, scratch)
    # Its outputs were made here, and JupyterLab runs the scripts of its views only once it is signed.
    with suppress(OSError, sqlite3.Error, ValueError), NotebookNotary() as notary:
        notary.sign(nbformat.read(target, as_version=nbformat.NO_CONVERT))
