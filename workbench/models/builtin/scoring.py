"""Log-probs of given tokens, and the micro-batches in which they are computed."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids, Row
from workbench.models.builtin.network import Network
from workbench.models.builtin.reader import Scores
from workbench.models.fast.tree import shared_length


def score(network: Network, rows: Sequence[Row], temperature: float, *, entropy: bool = False) -> Scores:
    with network.autocast():
        states, owners = states_before(network, rows)
        return network.reader.score(states, owners, _targets(network, rows), temperature, entropy)


def distribution(network: Network, rows: Sequence[Row], temperature: float) -> Tensor:
    """Return [scored tokens, vocabulary]: the log-prob of every token that could have stood there."""
    with network.autocast():
        states, owners = states_before(network, rows)
        logits = network.reader.logits(states)
    return (logits / temperature).log_softmax(1).index_select(0, owners)


def score_with_distribution(network: Network, rows: Sequence[Row], temperature: float) -> Scores:
    """Score the rows with whole distributions, which hold the scored tokens' very log-probs, and so share
    their gradient.
    """
    whole = distribution(network, rows, temperature)
    target = _targets(network, rows)[:, None]
    logprob = whole.gather(1, target)[:, 0].cpu()
    entropy, mean = -(whole.exp() * whole).sum(1).cpu(), whole.detach().mean(1).cpu()
    return Scores(logprob, entropy, mean, whole.scatter(1, target, logprob.to(whole.device)[:, None]))


def _targets(network: Network, rows: Sequence[Row]) -> Tensor:
    target = np.array([token for row in rows for token in compress(row.tail, row.scored)])
    return torch.from_numpy(target).to(network.device)


def states_before(network: Network, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
    """Return the distinct states that predict a scored token, and each token's place among them."""
    # A row's final token predicts nothing, so it is not read.
    sequences = [row.prompt + row.tail[:-1] for row in rows]
    network.check_length(max(map(len, sequences)) + 1)
    states, places = network.reader.read(sequences)
    predicting = (compress(own[len(r.prompt) - 1 :], r.scored) for own, r in zip(places, rows, strict=True))
    used, state = np.unique([place for own in predicting for place in own], return_inverse=True)
    wanted, owners = (torch.from_numpy(array).to(network.device) for array in (used, state))
    # index_select: on a CPU, the gradient of plain indexing is summed in no fixed order.
    return states.index_select(0, wanted), owners


def pack(units: Sequence[Sequence[Row]], token_limit: int, *, padded: bool, shares: int = 1) -> list[range]:
    """Divide units into about equal runs that are read as at most `token_limit` tokens.

    A unit is never split. The runs are about equal, and there are enough of them to keep `shares` devices
    busy.
    """
    spans = _fill(units, token_limit, padded, math.inf)
    count = math.ceil(len(spans) / shares) * shares
    if count > 1:
        even = _fill(units, token_limit, padded, math.ceil(len(units) / count))
        return even if len(even) <= count else spans
    return spans


def _fill(units: Sequence[Sequence[Row]], token_limit: int, padded: bool, most_units: float) -> list[range]:
    spans, start, size = [], 0, _Size()
    for index, unit in enumerate(units):
        size.add(unit)
        if index > start and (size.tokens(padded) > token_limit or index - start == most_units):
            spans.append(range(start, index))
            start, size = index, _Size()
            size.add(unit)
    return [*spans, range(start, len(units))] if units else []


class _Size:
    def __init__(self) -> None:
        self._rows = self._longest = self._unshared = 0
        self._prompt: Ids = ()

    def add(self, rows: Sequence[Row]) -> None:
        for prompt, tail, _ in rows:
            if prompt != self._prompt:
                self._unshared += len(prompt) - shared_length(prompt, self._prompt)
            self._rows, self._unshared, self._prompt = self._rows + 1, self._unshared + len(tail), prompt
            self._longest = max(self._longest, len(prompt) + len(tail))

    def tokens(self, padded: bool) -> int:
        return self._rows * self._longest if padded else self._unshared
