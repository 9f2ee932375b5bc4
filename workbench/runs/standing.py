"""How far a run is. Its tables reach the disk only now and then, so a live one also leaves a pulse."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workbench.core.settings import Settings
from workbench.runs.run import Run, is_procedure

_PULSE = ".progress"
_SECONDS_BETWEEN_BEATS = 1.0


class Standing(NamedTuple):
    status: str
    step: int
    share: float
    seconds_left: float | None = None


class Pulse:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._path, self._settings = folder / _PULSE, settings
        self._first: tuple[float, float] | None = None
        self._due = 0.0

    def beat(self, step: int, tokens: int) -> None:
        now, share = time.monotonic(), min(1.0, self._settings.share_done(step, tokens))
        since, began_at = self._first = self._first or (now, share)
        if now >= self._due or share == 1:
            left = (now - since) * (1 - share) / (share - began_at) if share > began_at else None
            self._due = now + _SECONDS_BETWEEN_BEATS
            with suppress(OSError):
                self._path.write_text(json.dumps([step, share, left]))

    def stop(self) -> None:
        self._path.unlink(missing_ok=True)


def standing(run: Run) -> Standing:
    status, step = run.status, run.last_step
    # A procedure's steps say nothing of how much is left.
    if status == "finished" or is_procedure(run):
        return Standing(status, step, float(status == "finished"))
    if status == "running":
        with suppress(OSError, ValueError):
            return Standing(status, *json.loads((run.path / _PULSE).read_bytes()))
    if not step:
        return Standing(status, step, 0.0)
    tokens = run.at("metrics", step, ["generated_tokens"]).generated_tokens.iloc[0]
    return Standing(status, step, min(1.0, run.settings.share_done(step, tokens)))
