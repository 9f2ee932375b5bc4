"""Stop waiting for a call that hangs. An environment has state, so it cannot be sent to another process."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
# A call that catches the interruption gets another after this long.
_AGAIN_SECONDS = 0.05


class _Overdue(BaseException):
    """No `except Exception` in the call catches it."""


def within(seconds: float, call: Callable[[], T]) -> T:
    """Make the call, or raise TimeoutError.

    On the main thread it is interrupted; on any other it is left behind.
    """
    on_main = threading.current_thread() is threading.main_thread()
    try:
        if on_main and hasattr(signal, "setitimer"):
            return _interruptible(seconds, call)
        future = in_the_background(call)
        try:
            return future.result(seconds)
        except TimeoutError:
            if future.done():
                raise
    except _Overdue:
        pass
    raise TimeoutError(f"no result within turn_seconds = {seconds:g}")


def in_the_background(call: Callable[[], T]) -> Future[T]:
    """Make the call on a thread that does not keep the process from ending, as a pool's would."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _interruptible(seconds: float, call: Callable[[], T]) -> T:
    waiting, began = True, time.monotonic()

    def interrupt(*_: Any) -> None:
        if waiting:
            raise _Overdue

    handler = signal.signal(signal.SIGALRM, interrupt)
    delay, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN_SECONDS)
    try:
        return call()
    finally:
        waiting = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if delay:  # The program had an alarm of its own.
            signal.setitimer(signal.ITIMER_REAL, max(delay - (time.monotonic() - began), 1e-3), interval)
