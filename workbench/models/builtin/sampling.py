"""The built-in sampler. No `generation_config` plays a part in it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from workbench.core.episode import Ids, Sample
from workbench.core.errors import BadStepError
from workbench.models.builtin.blend import Blend, Steer, decoding
from workbench.models.builtin.reader import Decoder, Reader, Refillable
from workbench.models.builtin.truncation import truncate
from workbench.models.hardware import memory_for
from workbench.models.protocols import Request

# Reading new prompts costs as much as several steps, so they wait until this share of the batch is free.
_REFILL_SHARE = 1 / 4
# Given a row's ids so far, whether its last token has completed a stop string.
Ends = Callable[[np.ndarray], bool]


def sample(
    blend: Blend, request: Request, batch_size: int, steer: Steer | None = None, ends: Ends | None = None
) -> list[Sample]:
    for network, _ in blend:
        network.check_length(request.longest)
    drawn = _Drawn(request, ends)
    with memory_for("sampling"), torch.no_grad(), blend[0][0].autocast():
        while drawn.waiting:
            _decode(blend, drawn, batch_size, steer)
    return drawn.samples()


def _decode(blend: Blend, drawn: "_Drawn", batch_size: int, steer: Steer | None) -> None:
    """Decode until no row is running. That is one batch, or more where the decoder can be refilled."""
    with decoding(blend, drawn.start(batch_size), drawn.limit, steer) as decoder:
        while True:
            going, tokens = drawn.draw(blend[0][0].reader, decoder)
            if not going.any():
                return
            decoder.advance(going, tokens)
            room = batch_size - len(drawn.running)
            if drawn.waiting and room >= _REFILL_SHARE * batch_size and isinstance(decoder, Refillable):
                decoder.admit(drawn.start(room))


class _Drawn:
    """What has been drawn for a request so far. Its rows start in order."""

    def __init__(self, request: Request, ends: Ends | None) -> None:
        self._ends = ends
        self._request, (count, self.limit) = request, request.draws.shape
        self._stops, self._rooms = np.array(request.stop_ids), np.array(request.rooms)
        self._ids = np.zeros((count, self.limit, 1 + request.top), np.int64)
        self._measures = np.zeros((count, self.limit, 2 + request.top), np.float32)
        self._support = np.zeros((count, self.limit), np.int32)
        self._lengths, self._finished = np.zeros(count, np.int64), np.zeros(count, bool)
        self.waiting, self.running = range(count), np.zeros(0, np.int64)

    def start(self, count: int) -> list[Ids]:
        """Start up to `count` more rows, and return their prompts."""
        started, self.waiting = self.waiting[:count], self.waiting[count:]
        self.running = np.append(self.running, started)
        return [self._request.prompts[row] for row in started]

    def draw(self, reader: Reader, decoder: Decoder) -> tuple[np.ndarray, np.ndarray]:
        """Draw a token for each running row. Returns which of them go on, and the tokens."""
        request, rows = self._request, self.running
        at = rows, self._lengths[rows]
        logits, state = decoder.logits, decoder.state
        if request.truncates:
            logits, support, entropy = truncate(logits, request)
        tokens, measured = reader.choose(logits, state, request.draws[at], request.temperature, request.top)
        if request.truncates:
            self._support[at], measured[:, -1] = support.cpu().numpy()[state], entropy.cpu().numpy()[state]
        if not np.isfinite(measured[:, 0]).all():
            raise BadStepError(
                "The model's log-probs are not finite. Lower learning_rate, or use precision fp32."
            )
        self._ids[at], self._measures[at] = tokens, measured
        self._lengths[rows] += 1
        self._finished[rows] = (tokens[:, :1] == self._stops).any(1)
        if self._ends:
            self._finished[rows] |= [self._ends(self._ids[row, : self._lengths[row], 0]) for row in rows]
        going = ~self._finished[rows] & (self._lengths[rows] < self._rooms[rows])
        self.running = rows[going]
        return going, tokens[:, 0]

    def samples(self) -> list[Sample]:
        drawn = np.arange(self.limit) < self._lengths[:, None]
        ids, measures, ends = self._ids[drawn], self._measures[drawn], self._lengths.cumsum()

        def by_row(values: np.ndarray) -> list[tuple[Any, ...]]:
            flat, bounds = tuple(values.ravel().tolist()), [0, *(ends * values.shape[1]).tolist()]
            return [flat[start:stop] for start, stop in pairwise(bounds)]

        sampled = by_row(ids[:, :1]), by_row(measures[:, :1]), by_row(measures[:, -1:])
        alternatives = by_row(ids[:, 1:]), by_row(measures[:, 1:-1])
        samples = list(map(Sample, *sampled, self._finished.tolist(), *alternatives))
        if not self._request.truncates:
            return samples
        supports = by_row(self._support[drawn][:, None])
        return [sample._replace(support=own) for sample, own in zip(samples, supports, strict=True)]
