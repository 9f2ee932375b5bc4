"""Log-probs of given tokens, and the micro-batches in which they are computed."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.core.episode import Ids, Row
from workbench.models.builtin.network import Network
from workbench.models.builtin.reader import Scores
from workbench.models.builtin.truncation import least_kept, log_mass
from workbench.models.fast.tree import shared_length
from workbench.models.protocols import Request

_LOGITS_PER_BLOCK = 2**23


def score(network: Network, rows: Sequence[Row], temperature: float, *, entropy: bool = False) -> Scores:
    with network.autocast():
        states, owners = states_before(network, rows)
        if any(row.support for row in rows):
            return _score_truncated(network, states.index_select(0, owners), rows, temperature, entropy)
        return network.reader.score(states, owners, _targets(network, rows), temperature, entropy)


def _score_truncated(
    network: Network, states: Tensor, rows: Sequence[Row], temperature: float, entropy: bool
) -> Scores:
    """Ranking needs each token's whole logits, so those are made for a block of tokens at a time."""

    def of_block(states: Tensor, target: Tensor, support: Tensor) -> list[Tensor]:
        whole = (network.reader.logits(states) / temperature).log_softmax(1)
        logprob = whole.gather(1, target[:, None])[:, 0] - log_mass(whole, target, support)
        return [logprob, -(whole.exp() * whole).sum(1), whole.detach().mean(1)] if entropy else [logprob]

    size = _tokens_per_block(network)
    columns = (column.split(size) for column in (states, _targets(network, rows), _supports(network, rows)))
    blocks = [
        checkpoint(of_block, *block, use_reentrant=False, preserve_rng_state=False)
        for block in zip(*columns, strict=True)
    ]
    return Scores(*map(torch.cat, zip(*blocks, strict=True)))


def supports_under(network: Network, rows: Sequence[Row], request: Request) -> list[int]:
    """Count the tokens that the request would draw each scored token among."""
    with network.autocast():
        states, owners = states_before(network, rows)
        blocks = map(network.reader.logits, states.split(_tokens_per_block(network)))
        counts = [(logits >= least_kept(logits, request)).sum(1) for logits in blocks]
    return torch.cat(counts)[owners].tolist()


def _tokens_per_block(network: Network) -> int:
    return max(1, _LOGITS_PER_BLOCK // len(network.model.get_input_embeddings().weight))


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
    kept = log_mass(whole, target[:, 0], _supports(network, rows)) if any(row.support for row in rows) else 0
    logprob = (whole.gather(1, target)[:, 0] - kept).cpu()
    entropy, mean = -(whole.exp() * whole).sum(1).cpu(), whole.detach().mean(1).cpu()
    return Scores(
        logprob, entropy, mean, whole.scatter(1, target, (logprob.to(whole.device) + kept)[:, None])
    )


def _targets(network: Network, rows: Sequence[Row]) -> Tensor:
    target = np.array([token for row in rows for token in compress(row.tail, row.scored)])
    return torch.from_numpy(target).to(network.device)


def _supports(network: Network, rows: Sequence[Row]) -> Tensor:
    supports = [count for row in rows for count in row.support or (0,) * sum(row.scored)]
    return torch.tensor(supports, device=network.device)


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
        for prompt, tail, *_ in rows:
            if prompt != self._prompt:
                self._unshared += len(prompt) - shared_length(prompt, self._prompt)
            self._rows, self._unshared, self._prompt = self._rows + 1, self._unshared + len(tail), prompt
            self._longest = max(self._longest, len(prompt) + len(tail))

    def tokens(self, padded: bool) -> int:
        return self._rows * self._longest if padded else self._unshared
