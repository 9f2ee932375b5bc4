"""What a command tells a worker, what it hears back, and the processes between them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from workbench.core.progress import RELAY
from workbench.sweeps.warm import ADDRESS


class Order(NamedTuple):
    """One attempt at a job. `relay` is a folder for its messages, beside those of earlier attempts."""

    name: str
    target: str
    notebook: str
    code: str
    parameters: dict[str, Any]
    runs_dir: str
    relay: str
    directory: str
    timeout_minutes: float | None = None
    terminal: bool = False
    # The runs that this command's own earlier attempts at the job began.
    retried: Sequence[str] = ()


class Result(NamedTuple):
    """`state` is finished, failed, offline (no model), stopped, or lost (with its worker or machine)."""

    state: str
    folder: str | None = None
    cause: str = ""
    kept: str | None = None

    @property
    def explanation(self) -> str:
        return self.cause + (f" See {self.kept}" if self.kept else "")


class Attempt:
    """A worker on this machine. It has its own session, so a terminal's signals reach only the command."""

    def __init__(self, order: Order, environment: dict[str, str]) -> None:
        self._order = order
        self._result: Result | None = None
        inherited = {name: value for name, value in os.environ.items() if name not in (RELAY, ADDRESS)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workbench.sweeps.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=order.directory,
            env=inherited | environment,
            start_new_session=True,
        )
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(order._asdict()).encode() + b"\n")  # type: ignore[union-attr]

    def poll(self) -> Result | None:
        if self._result is None and (code := self._process.poll()) is not None:
            end_strays(Path(self._order.relay))
            with self._process as process:
                reply = process.stdout.read().splitlines()  # type: ignore[union-attr]
            if code == 0 and reply:
                self._result = Result(**json.loads(reply[-1]))
            else:
                how = f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"
                self._result = Result("lost", cause=f"its worker {how}.")
        return self._result

    def wait(self) -> Result:
        while (result := self.poll()) is None:
            time.sleep(0.1)
        return result

    def stop(self) -> None:
        self._process.stdin.close()  # type: ignore[union-attr]


def end_strays(relay: Path) -> None:
    """Kill the kernels of the attempts in a folder, and all that they started, orphaned or not."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and Path(process.environ().get(RELAY, "")).is_relative_to(relay):
                process.kill()
