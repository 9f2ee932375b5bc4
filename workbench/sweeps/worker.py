"""The process that executes one notebook under papermill, and keeps it and the log with the run.

It reads an order from stdin and writes a result to stdout. When stdin closes, as it does however the command
that started it ends, it lets the run save a checkpoint and takes the kernel with it.
"""

import json
import logging
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from workbench.sweeps import skip_unused_grammar

if __name__ == "__main__":
    skip_unused_grammar()
    # Papermill would import it, and NumPy, for notebooks on HDFS.
    sys.modules["pyarrow"] = None  # type: ignore[assignment]

import nbformat
import papermill
import psutil
from filelock import FileLock, Timeout
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat.sign import NotebookNotary
from papermill.engines import NBClientEngine, papermill_engines
from traitlets.config import Config

from workbench.core.files import RUN_JOB, RUN_LOCK, atomic, file_name, is_locked, write_text
from workbench.core.privacy import QUOTING
from workbench.core.progress import PROGRESS, RELAY, RETRIED, TERMINAL, announced_runs
from workbench.sweeps.orders import Order, Result, end_strays
from workbench.sweeps.warm import through_the_server

_KILLED = (
    "its process was killed, which usually means that memory ran out. "
    "Lower micro_batch_tokens or sample_batch_size, or set gradient_checkpointing."
)
_DISK_FULL = "the disk is full. Free some space, and the same command goes on from the last checkpoint."
_NO_SPACE = ("No space left on device", "Disk quota exceeded")
_SECONDS_TO_SAVE = 60
_OUTPUT, _NOTEBOOK, _LOG = "output", "notebook.ipynb", "log.txt"


def main() -> None:
    order, stop = Order(**json.loads(sys.stdin.readline())), threading.Event()
    reply = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    # The kernel would inherit any signals that Ray has blocked, and could then not be interrupted.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    threading.Thread(target=_stop_when_stdin_closes, args=(stop,), daemon=True).start()
    try:
        result = _in_turn(order, stop)
    except OSError as error:
        result = Result("failed", cause=_in_words(error))
    with suppress(BrokenPipeError):
        print(json.dumps(result._asdict()), file=reply, flush=True)
    os._exit(0)  # Papermill's thread may still be waiting for a kernel that is gone.


def _stop_when_stdin_closes(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()


def _in_turn(order: Order, stop: threading.Event) -> Result:
    """Two commands may ask for one job, and the last attempt may still be saving."""
    attempts = Path(order.relay).parent
    lock = FileLock(Path(order.runs_dir, ".locks", f"job-{attempts.name}"))
    while not stop.is_set():
        with suppress(Timeout), lock.acquire(timeout=0.2), tempfile.TemporaryDirectory() as scratch:
            end_strays(attempts)
            return _attempt(order, stop, Path(scratch))
    return Result("stopped", cause="it was stopped.")


def _attempt(order: Order, stop: threading.Event, scratch: Path) -> Result:
    relay, started = Path(order.relay), time.monotonic()
    relay.mkdir(parents=True)
    (relay / PROGRESS).touch()
    (relay / RETRIED).write_text("".join(f"{folder}\n" for folder in order.retried), encoding="utf-8")
    if order.terminal:
        (relay / TERMINAL).touch()
    with (relay / _OUTPUT).open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.environ[RELAY] = str(relay)

    errors: list[BaseException] = []
    thread = threading.Thread(target=_papermill, args=(order, scratch, errors), daemon=True)
    thread.start()
    deadline = started + 60 * (order.timeout_minutes or float("inf"))
    while thread.is_alive() and not stop.is_set() and time.monotonic() < deadline:
        thread.join(0.1)
    if cut_short := thread.is_alive():
        _let_the_run_save(relay)
    end_strays(relay)

    folder = next(iter(announced_runs(relay)), None)
    if cut_short and stop.is_set():
        result = Result("stopped", cause="it was stopped.")
    elif cut_short:
        thread.join(5)  # To learn that its kernel is gone, and save the notebook.
        result = Result("failed", cause=f"it ran past timeout_minutes = {order.timeout_minutes:g}.")
    elif errors:
        offline = getattr(errors[0], "ename", "") == "OfflineError"
        result = Result("offline" if offline else "failed", cause=_in_words(errors[0]))
    else:
        result = Result("finished") if folder else Result("failed", cause="it trained no run.")
    try:
        kept = _keep(order, result, scratch / _NOTEBOOK, folder, time.monotonic() - started)
    except OSError:
        if result.state == "finished":
            raise
        kept = None
    return result._replace(folder=str(folder) if folder else None, kept=str(kept) if kept else None)


class _KernelManager(AsyncKernelManager):
    def format_kernel_cmd(self, extra_arguments: list[str] | None = None) -> list[str]:
        return through_the_server(super().format_kernel_cmd(extra_arguments))


class _SavingAtTheEnd(NBClientEngine):
    """Papermill would write the whole notebook twice for each cell, to a file that nobody reads till then."""

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **options: Any) -> Any:
        path, nb_man.output_path = nb_man.output_path, None
        try:
            return super().execute_managed_notebook(nb_man, kernel_name, **options)
        finally:
            nb_man.output_path = path


papermill_engines.register("saving_at_the_end", _SavingAtTheEnd)


def _papermill(order: Order, scratch: Path, errors: list[BaseException]) -> None:
    # Sockets in a private folder: kernels that start together can pick the same TCP port.
    config = Config({"KernelManager": {"transport": "ipc", "ip": str(scratch / "kernel")}})
    # Its warnings are about parameters that the cell does not declare, and those have been checked.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        papermill.execute_notebook(
            # Papermill reads braces in a path as a template.
            *(
                str(path).replace("{", "{{").replace("}", "}}")
                for path in (order.notebook, scratch / _NOTEBOOK)
            ),
            parameters=order.parameters,
            engine_name="saving_at_the_end",
            kernel_name="python3",
            language="python",
            progress_bar=False,
            stdout_file=sys.stdout,
            stderr_file=sys.stderr,
            start_timeout=300,
            config=config,
            kernel_manager_class=_KernelManager,
        )
    except BaseException as error:
        errors.append(error)
        with suppress(OSError):
            ours = isinstance(error, papermill.PapermillExecutionError)
            print(error if ours else traceback.format_exc(), file=sys.stderr, flush=True)


def _let_the_run_save(relay: Path) -> None:
    def training() -> bool:
        return any(is_locked(folder / RUN_LOCK) for folder in announced_runs(relay))

    deadline = time.monotonic() + _SECONDS_TO_SAVE
    if training():
        for kernel in psutil.Process().children():
            with suppress(psutil.Error):
                kernel.send_signal(signal.SIGINT)
    while training() and psutil.Process().children() and time.monotonic() < deadline:
        time.sleep(0.05)


def _in_words(error: Any) -> str:
    if isinstance(error, DeadKernelError):
        return _KILLED
    name, text = getattr(error, "ename", type(error).__name__), str(getattr(error, "evalue", error))
    if any(words in text for words in _NO_SPACE):
        return _DISK_FULL
    ours = name in ("WorkbenchError", "OfflineError", "BadStepError", "DamagedRunError")
    return (text if ours else f"{name}.{QUOTING}{text}")[:2000]


def _keep(order: Order, result: Result, executed: Path, folder: Path | None, seconds: float) -> Path | None:
    """Returns where a failure's notebook, or else its log, now lies."""
    attempts = Path(order.relay).parent
    failure = Path(order.runs_dir, "failed", f"{file_name(order.name)}-{attempts.name}.ipynb")
    if result.state == "stopped" and folder is None:
        return None
    log = folder / _LOG if folder else failure.with_suffix(".log")
    _gather_logs(attempts, log, result)
    if result.state == "finished" and folder:
        _keep_notebook(executed, folder / _NOTEBOOK)
        _record(order, folder, seconds)
        for path in (failure, failure.with_suffix(".log")):
            path.unlink(missing_ok=True)
    elif result.state != "stopped":
        return _keep_notebook(executed, failure) if executed.exists() else log
    return None


def _gather_logs(attempts: Path, log: Path, result: Result) -> None:
    """With those of any attempts that were killed before they could do this."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        for relay in sorted(attempts.iterdir()):
            began = datetime.fromtimestamp(int(relay.name) / 1e9, UTC)
            print(f"--- Started {began:%Y-%m-%d %H:%M:%S} UTC", file=file)
            for path in filter(Path.exists, (relay / PROGRESS, relay / _OUTPUT)):
                with path.open(encoding="utf-8", errors="replace", newline="\n") as lines:
                    # Of a progress bar, only its last state.
                    file.writelines(line.rstrip().rpartition("\r")[2] + "\n" for line in lines)
        print(f"--- {result.state.capitalize()}{': ' if result.cause else '.'}{result.cause}", file=file)
    shutil.rmtree(attempts, ignore_errors=True)


def _keep_notebook(executed: Path, target: Path) -> Path:
    with atomic(target) as scratch:
        shutil.copyfile(executed, scratch)
    # Its outputs were made here, and JupyterLab runs the scripts of its views only once it is signed.
    with suppress(OSError, sqlite3.Error, ValueError), NotebookNotary() as notary:
        notary.sign(nbformat.read(target, as_version=nbformat.NO_CONVERT))
    return target


def _record(order: Order, folder: Path, seconds: float) -> None:
    """Written last: a job is done once its run holds this."""
    job = {"target": order.target, "parameters": order.parameters, "code": order.code, "seconds": seconds}
    with suppress(OSError, ValueError, KeyError, TypeError):
        # A job that only loads the run says nothing of how long it takes.
        job["seconds"] = max(seconds, json.loads((folder / RUN_JOB).read_bytes())["seconds"])
    write_text(folder / RUN_JOB, json.dumps(job, indent=1) + "\n")


if __name__ == "__main__":
    main()
