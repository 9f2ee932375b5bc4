"""Use no more threads than there are free cores.

OpenMP's threads spin while they wait for one another. If one has lost its core to another process, each of a
small model's operations takes a whole time slice, and the run many times as long as on one thread.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from workbench.core.timing import WAITED

_FIRST_LOOK_SECONDS, _SECONDS_BETWEEN_LOOKS = 0.1, 1.0


class _Look(NamedTuple):
    """`others` is the processor time that other programs have used so far on our cores."""

    clock: float
    others: float
    cores: float


class Threads:
    """It does nothing where OMP_NUM_THREADS fixes the count."""

    def __init__(self, *, adapts: bool) -> None:
        self._most = torch.get_num_threads()
        self._last = _look() if adapts and self._most > 1 and "OMP_NUM_THREADS" not in os.environ else None
        if self._last:
            time.sleep(_FIRST_LOOK_SECONDS)
            self.adapt(0)

    def adapt(self, after: float = _SECONDS_BETWEEN_LOOKS) -> None:
        if self._last and time.monotonic() - self._last.clock >= after:
            before, now = self._last, _look()
            busy = (now.others - before.others) / (now.clock - before.clock)
            self._last, free = now, min(now.cores - busy, _quota())
            torch.set_num_threads(max(1, min(self._most, round(free))))

    def restore(self) -> None:
        if self._last:
            torch.set_num_threads(self._most)


def _look() -> _Look:
    process, each = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(each))
    used = sum(times.user + times.nice + times.system for core, times in enumerate(each) if core in allowed)
    return _Look(time.monotonic(), used - time.process_time() - WAITED.seconds, len(allowed))


def _quota() -> float:
    """Return how many cores' time the container may use, which can be fewer than it sees."""
    with suppress(OSError, ValueError):
        granted, period = map(float, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return granted / period
    return float("inf")
