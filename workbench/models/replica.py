"""The process on each further device. It answers `parallel.py`, one line of JSON to each line."""

import base64
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.errors import WorkbenchError
from workbench.models.collective import Collective
from workbench.models.hardware import memory_for
from workbench.models.policy import Policy
from workbench.models.sampling import Request, Sample
from workbench.models.scoring import Row
from workbench.models.sources import Source
from workbench.runs.settings import Settings


class Replica:
    def load(self, source: dict[str, Any], settings: dict[str, Any]) -> None:
        # Its share of the work is its own to pack.
        self._devices = settings["devices"]
        self._policy = Policy(_source(source), Settings.model_validate(settings | {"devices": 1}))

    def join(self, meeting: str, rank: int) -> None:
        self._collective = Collective(meeting, rank, self._devices, list(self._policy.trainable().values()))

    def share_weights(self) -> None:
        self._collective.share_weights()

    def sum_gradients(self) -> None:
        self._collective.sum_gradients()

    def remember(self, on: bool) -> None:
        self._policy.remember(on)

    def sample(self, prompts: list[list[int]], draws: str, limit: int, **rest: Any) -> list[Sample]:
        uniform = np.frombuffer(base64.b64decode(draws), np.float32).reshape(-1, limit)
        return self._policy.sample(Request([tuple(prompt) for prompt in prompts], uniform, **rest))

    def logprobs(self, micro_batches: list[list[Any]], reference: bool, mean: bool) -> list[float]:
        parts = [_rows(rows) for rows in micro_batches]
        return self._policy.logprobs(parts, reference=reference, mean=mean).tolist()

    def forward(self, rows: list[Any], entropy: bool) -> list[list[float]]:
        self._outputs = [
            part for part in self._policy.scores(_rows(rows), entropy=entropy) if part is not None
        ]
        return [part.tolist() for part in self._outputs]

    def backward(self, gradients: list[list[float]]) -> None:
        torch.autograd.backward(self._outputs[:2], [torch.tensor(gradient) for gradient in gradients])


def _source(fields: dict[str, Any]) -> Source:
    base = fields["base"] and _source(fields["base"])
    return Source(Path(fields["folder"]), fields["identity"], base, fields["recipe"])


def _rows(rows: list[Any]) -> list[Row]:
    return [Row(*map(tuple, row)) for row in rows]


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The first process decides when the run stops.
    replies = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Back ends print.
    replica = Replica()
    with os.fdopen(replies, "w") as pipe:
        for line in sys.stdin:
            operation, arguments = json.loads(line)
            try:
                with memory_for("training"):
                    reply = [None, getattr(replica, operation)(**arguments)]
            except WorkbenchError as error:
                reply = [str(error), None]
            except Exception as error:
                traceback.print_exc()
                reply = [repr(error), None]
            print(json.dumps(reply), file=pipe, flush=True)
            if reply[0]:
                return  # Leaving also frees a process that waits for this one in a collective.


if __name__ == "__main__":
    try:
        serve()
    except BrokenPipeError:
        sys.exit(1)
