"""Decoding from a weighted sum of several models' logits, which is a geometric mean of their policies."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor

from workbench.models.network import Network
from workbench.models.reader import Decoder, Ids

# Networks with one vocabulary, and the weight of each.
Blend = Sequence[tuple[Network, float]]


def blended(logits: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    # Models of one family may pad their vocabularies differently.
    words = min(one.shape[-1] for one in logits)
    return torch.stack([weight * one[..., :words] for one, weight in zip(logits, weights, strict=True)]).sum(
        0
    )


@contextmanager
def decoding(blend: Blend, prompts: Sequence[Ids], limit: int) -> Iterator[Decoder]:
    with ExitStack() as held:
        decoders = [held.enter_context(network.reader.decoding(prompts, limit)) for network, _ in blend]
        weights = [weight for _, weight in blend]
        yield decoders[0] if weights == [1] else _Blended(decoders, weights)


class _Blended:
    def __init__(self, decoders: Sequence[Decoder], weights: Sequence[float]) -> None:
        self._decoders, self._weights = decoders, weights
        self._gather()

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        for decoder in self._decoders:
            decoder.advance(going, tokens)
        self._gather()

    def _gather(self) -> None:
        self.logits = blended([one.logits[one.state] for one in self._decoders], self._weights)
        self.state = np.arange(len(self.logits))
