"""The built-in sampler. No `generation_config` plays a part in it."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.errors import BadStepError
from workbench.models.blend import Blend, Steer, decoding
from workbench.models.reader import Decoder, Ids, Reader, Refillable

# Reading new prompts costs as much as several steps, so they wait until this share of the batch is free.
_REFILL_SHARE = 1 / 4
# Given a row's ids so far, whether its last token has completed a stop string.
Ends = Callable[[np.ndarray], bool]


class Sample(NamedTuple):
    """Sampled ids, the stop token included. Log-probs and entropies are after temperature, before top-p.

    `top_ids` and `top_logprobs` hold the request's `top` likeliest tokens, position after position.
    """

    ids: Ids
    logprob: tuple[float, ...]
    entropy: tuple[float, ...]
    finished: bool
    top_ids: Ids = ()
    top_logprobs: tuple[float, ...] = ()

    def followed_by(self, more: "Sample") -> "Sample":
        if not self.ids:
            return more
        sampled = self.ids + more.ids, self.logprob + more.logprob, self.entropy + more.entropy
        return Sample(
            *sampled, more.finished, self.top_ids + more.top_ids, self.top_logprobs + more.top_logprobs
        )


NOTHING = Sample((), (), (), False)


class Request(NamedTuple):
    """One sample per prompt. Temperature 0 is greedy.

    `draws` is [prompts, most new tokens], uniform in [0, 1). Each row owns its random numbers, so that
    neither the batch size nor the number of devices changes a sample. `limits` may end rows sooner.
    """

    prompts: Sequence[Ids]
    draws: np.ndarray
    stop_ids: Sequence[int]
    temperature: float = 1.0
    top_p: float = 1.0
    top: int = 0
    limits: Sequence[int] = ()

    @property
    def rooms(self) -> Sequence[int]:
        """The most new tokens of each row."""
        return self.limits or [self.draws.shape[1]] * len(self.prompts)

    def part(self, rows: slice) -> "Request":
        return self._replace(prompts=self.prompts[rows], draws=self.draws[rows], limits=self.limits[rows])


def sample(
    blend: Blend, request: Request, batch_size: int, steer: Steer | None = None, ends: Ends | None = None
) -> list[Sample]:
    drawn = _Drawn(request, ends)
    with torch.no_grad(), blend[0][0].autocast():
        while drawn.waiting:
            _decode(blend, drawn, batch_size, steer)
    return drawn.samples()


def _decode(blend: Blend, drawn: "_Drawn", batch_size: int, steer: Steer | None) -> None:
    """Until no row is running. That is one batch, or more where the decoder can be refilled."""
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
        self._lengths, self._finished = np.zeros(count, np.int64), np.zeros(count, bool)
        self.waiting, self.running = range(count), np.zeros(0, np.int64)

    def start(self, count: int) -> list[Ids]:
        """The prompts of up to `count` more rows, which now run."""
        started, self.waiting = self.waiting[:count], self.waiting[count:]
        self.running = np.append(self.running, started)
        return [self._request.prompts[row] for row in started]

    def draw(self, reader: Reader, decoder: Decoder) -> tuple[np.ndarray, np.ndarray]:
        """Draw a token for each running row. Returns which of them go on, and the tokens."""
        request, rows = self._request, self.running
        at = rows, self._lengths[rows]
        tokens, measured = reader.choose(
            decoder.logits, decoder.state, request.draws[at], request.temperature, request.top_p, request.top
        )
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
        return list(map(Sample, *sampled, self._finished.tolist(), *alternatives))
