"""Call a function on a model's text in another process, with hard limits on its time and memory.

The limit is on processor time, so neither a queue nor a busy machine changes a verdict. The kernel enforces
it, so it holds inside compiled code too, and for a caller on any thread.
"""

import atexit
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from workbench.core.errors import WorkbenchError
from workbench.core.timing import WAITED

_MOST_BYTES = 4 * 2**30
# A call that waits uses no processor time.
_MOST_WAITING_SECONDS = 120
_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve(sys.argv[2])"


class ExceededError(Exception):
    """A call ran out of time or memory."""


class Worker:
    """The functions of one module. Its process starts on first use, and ends with this one."""

    _process: subprocess.Popen[str] | None

    def __init__(self, module: str) -> None:
        self._module = module
        self._forget()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def call(self, function: str, *arguments: Any, seconds: float) -> Any:
        """Arguments and the result are anything that JSON can hold."""
        request = json.dumps([function, arguments, seconds])
        with self._turn:
            began = time.monotonic()
            try:
                kind, value = self._exchange(request)
            except BaseException:
                # Its reply would otherwise be taken for the next call's.
                self.close()
                raise
            WAITED.seconds += time.monotonic() - began
        if kind == "exceeded":
            raise ExceededError
        if kind == "error":
            raise WorkbenchError(value)
        return value

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(OSError), process:
                pass

    def _forget(self) -> None:
        self._process = None
        self._turn = threading.Lock()

    def _exchange(self, request: str) -> list[Any]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[2]), self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(request, file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise WorkbenchError(f"The process for {self._module} ended. Its error is printed above.")
        return list(json.loads(reply))


def serve(name: str) -> None:
    """Import once, and answer from a fork, so that a call which is killed costs no second import."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module = importlib.import_module(name)
    while True:
        if (child := os.fork()) == 0:
            try:
                _answer(module, replies)
            finally:
                os._exit(0)
        if os.waitpid(child, 0)[1] == 0:
            os._exit(0)
        print(json.dumps(["exceeded", None]), file=replies, flush=True)


def _answer(module: ModuleType, replies: TextIO) -> None:
    import resource

    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for alarm in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(alarm, signal.SIG_DFL)
    for line in sys.stdin:
        function, arguments, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(_MOST_WAITING_SECONDS)
        try:
            reply = ["result", getattr(module, function)(*arguments)]
        except (MemoryError, RecursionError):
            reply = ["exceeded", None]
        except Exception as error:
            reply = ["error", str(error) if isinstance(error, WorkbenchError) else repr(error)]
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)
        print(json.dumps(reply), file=replies, flush=True)
