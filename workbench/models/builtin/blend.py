"""Decoding from other logits than one model's: a weighted sum of several models', or steered ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.builtin.network import Network
from workbench.models.builtin.reader import Decoder

# Networks with one vocabulary, and the weight of each.
Blend = Sequence[tuple[Network, float]]
# Given distinct sequences and the logits that follow each, other logits. It comes before the temperature.
Steer = Callable[[list[Ids], Tensor], Tensor]


def blended(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    # Models of one family may pad their vocabularies differently.
    words = min(logit.shape[-1] for logit in logits)
    return torch.stack(
        [weight * logit[..., :words] for logit, weight in zip(logits, weights, strict=True)]
    ).sum(0)


@contextmanager
def decoding(
    blend: Blend, prompts: Sequence[Ids], limit: int, steer: Steer | None = None
) -> Iterator[Decoder]:
    with ExitStack() as held:
        decoders = [held.enter_context(network.reader.decoding(prompts, limit)) for network, _ in blend]
        weights = [weight for _, weight in blend]
        decoder = decoders[0] if weights == [1] else _Blended(decoders, weights)
        yield _Steered(decoder, prompts, steer) if steer else decoder


class _Blended:
    def __init__(self, decoders: Sequence[Decoder], weights: Sequence[float]) -> None:
        self._decoders, self._weights = decoders, weights
        self._gather()

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        for decoder in self._decoders:
            decoder.advance(going, tokens)
        self._gather()

    def _gather(self) -> None:
        self.logits = blended([decoder.logits[decoder.state] for decoder in self._decoders], self._weights)
        self.state = np.arange(len(self.logits))


class _Steered:
    def __init__(self, decoder: Decoder, prompts: Sequence[Ids], steer: Steer) -> None:
        self._decoder, self._steer = decoder, steer
        self._gather(prompts)

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        self._decoder.advance(going, tokens)
        rows = zip(self._rows, tokens.tolist(), going, strict=True)
        self._gather([(*row, token) for row, token, goes in rows if goes])

    def _gather(self, rows: Sequence[Ids]) -> None:
        self._rows = rows
        states, first, self.state = np.unique(self._decoder.state, return_index=True, return_inverse=True)
        self.logits = self._steer([rows[row] for row in first], self._decoder.logits[states])
