"""An isolated Python process under limits, and the lines of JSON that it is sent and answers with."""

import functools
import json
import math
import os
import select
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.privacy import QUOTING
from workbench.tasks.code import isolation

_PROGRAM = Path(__file__).with_name("inside.py").read_text(encoding="utf-8")
_SECONDS_TO_START = 60
# What systemd sets aside for users that last as long as one service.
_SPARE_USERS = range(61184, 65520)
_COUNT_PROCESSES = """import os, time
try:
    for _ in range({}):
        os.fork() or time.sleep(60)
except BlockingIOError:
    print("limited")"""


class NoAnswerError(Exception):
    """The process ended, ran out of time, or wrote too much or nonsense. It is of no further use."""


class Process:
    def __init__(self, popen: "subprocess.Popen[bytes]", longest_line: int) -> None:
        assert popen.stdin and popen.stdout
        self._to, self._from, self._longest_line = popen.stdin.fileno(), popen.stdout.fileno(), longest_line
        os.set_blocking(self._to, False)

    def exchange(self, line: bytes, deadline: float) -> bytes:
        """Send a line and return the next, by a time on the monotonic clock."""
        unsent, answer = memoryview(line), bytearray()
        while unsent:
            self._wait(self._to, select.POLLOUT, deadline)
            try:
                unsent = unsent[os.write(self._to, unsent) :]
            except BrokenPipeError:
                raise NoAnswerError from None
        while not answer.endswith(b"\n"):
            self._wait(self._from, select.POLLIN, deadline)
            answer += (more := os.read(self._from, 2**16))
            if not more or len(answer) > self._longest_line or b"\n" in more[:-1]:
                raise NoAnswerError
        return bytes(answer)

    def ask(self, request: Any, deadline: float) -> dict[str, Any]:
        return parsed(self.exchange(line_of(request), deadline))

    @staticmethod
    def _wait(file: int, event: int, deadline: float) -> None:
        poll = select.poll()
        poll.register(file, event)
        if (left := deadline - time.monotonic()) <= 0 or not poll.poll(1000 * left):
            raise NoAnswerError


def line_of(request: Any) -> bytes:
    return json.dumps(request).encode() + b"\n"


def parsed(line: bytes) -> dict[str, Any]:
    try:
        if isinstance(answer := json.loads(line), dict):
            return answer
    except (ValueError, RecursionError):
        pass
    raise NoAnswerError


@dataclass(frozen=True)
class Sandbox:
    """`seconds` are of processor time, for one call or one run of a script. `memory_mb` is for each process.

    `processes` counts threads too. Without a `container`, bubblewrap isolates it.
    """

    seconds: float = 5.0
    memory_mb: int = 1024
    processes: int = 4
    output_mb: float = 8.0
    container: str | None = None

    def deadline(self) -> float:
        """Say when to give up on a test that starts now. A program that sleeps uses no processor time."""
        return time.monotonic() + self._patience

    @property
    def _patience(self) -> int:
        return math.ceil(3 * self.seconds)

    @functools.cache  # noqa: B019 (there are few, and they are small)
    def check(self) -> None:
        """Refuse unless a program can be started here, and the kernel limits its processes."""
        with self.started() as process:
            script = {"do": "script", "source": _COUNT_PROCESSES.format(self.processes), "input": ""}
            try:
                printed = process.ask(script, time.monotonic() + _SECONDS_TO_START)["output"]
            except NoAnswerError:
                raise WorkbenchError(
                    "The sandbox starts, but runs no script. Can any user write to its /tmp?"
                ) from None
        if "limited" not in printed:
            raise WorkbenchError(f"The sandbox cannot limit processes here. {isolation.INSTALL}")

    @contextmanager
    def started(self) -> Iterator[Process]:
        output, name = int(self.output_mb * 2**20), uuid.uuid4()
        rlimits = {"RLIMIT_AS": self.memory_mb * 2**20, "RLIMIT_NOFILE": 64, "RLIMIT_CORE": 0}
        limits = {"seconds": self.seconds, "patience": self._patience + 5, "output": output, "user": None}
        with ExitStack() as held:
            if self.container:
                popen = _popen(
                    isolation.container(_PROGRAM, self.container, name.hex, self.memory_mb, self.processes)
                )
                # Killing the client would leave the container running.
                removal = [isolation.container_runtime(), "kill", name.hex]
                held.callback(subprocess.run, removal, capture_output=True)
            else:
                popen, is_root = _under_bubblewrap(), isolation.is_root()
                limits["user"] = _SPARE_USERS[name.int % len(_SPARE_USERS)] if is_root else None
                # Unless the user changes, bubblewrap's own process counts too.
                rlimits["RLIMIT_NPROC"] = self.processes + (not is_root)
            held.enter_context(popen)
            held.callback(popen.kill)
            process = Process(popen, 2 * output)
            try:
                process.exchange(line_of(limits | {"rlimits": rlimits}), time.monotonic() + _SECONDS_TO_START)
            except NoAnswerError:
                popen.kill()
                said = " ".join(popen.communicate()[1].decode(errors="replace").split())[-300:]
                mend = f"Has {self.container} been pulled?" if self.container else isolation.INSTALL
                raise WorkbenchError(
                    f"The sandbox for model-written code did not start. {mend}{QUOTING}{said}"
                ) from None
            yield process


def _under_bubblewrap() -> "subprocess.Popen[bytes]":
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(isolation.system_call_filter())
        return _popen(isolation.bubblewrap(_PROGRAM, reading), env={}, pass_fds=[reading])


def _popen(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, bufsize=0, start_new_session=True, **pipes, **options)
