"""Wall time by phase."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

PHASES = ("sample", "reward", "score", "credit", "update")


class Stopwatch:
    """Time spent in a nested phase counts for that phase alone, so the phases add up."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self._open: list[str] = []
        self._since = time.perf_counter()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._lap()
        self._open.append(name)
        try:
            yield
        finally:
            self._lap()
            self._open.pop()

    def _lap(self) -> None:
        now = time.perf_counter()
        if self._open:
            self.seconds[self._open[-1]] += now - self._since
        self._since = now


# For workers so far. They use a core only meanwhile, and so take none from this process.
WAITED = SimpleNamespace(seconds=0.0)
