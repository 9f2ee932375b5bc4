"""Log-probs of given tokens. A prompt is read once, and logits exist only for a chunk of scored positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.models.network import Ids, Network, entropy_of

LOGITS_PER_CHUNK = 2**24


@dataclass(frozen=True)
class Row:
    """One sequence. Of the tokens in `tail`, only those that are `scored` get a log-prob."""

    prompt: Ids
    tail: Ids
    scored: tuple[bool, ...]


class Scores(NamedTuple):
    """One value per scored token, row after row."""

    logprob: Tensor
    entropy: Tensor | None


def score(network: Network, rows: Sequence[Row], temperature: float, *, entropy: bool = False) -> Scores:
    width = max(len(row.tail) for row in rows)
    ids = torch.tensor([row.tail + (0,) * (width - len(row.tail)) for row in rows], device=network.device)
    scored = torch.tensor(
        [row.scored + (False,) * (width - len(row.tail)) for row in rows], device=ids.device
    )
    lengths = torch.tensor([len(row.tail) for row in rows], device=ids.device)
    with network.autocast():
        last, prefix = network.prefill([row.prompt for row in rows])
        hidden = last[:, None]
        if width > 1:
            # A row's final token predicts nothing, so it is not read.
            mask = torch.arange(width - 1, device=ids.device) < lengths[:, None] - 1
            hidden = torch.cat([hidden, network.extend(prefix, ids[:, :-1], mask)], dim=1)

    def read(states: Tensor, targets: Tensor) -> Tensor:
        with network.autocast():
            log_probs = network.log_softmax(states, temperature)
        picked = log_probs.gather(1, targets[:, None])
        return torch.cat([picked, entropy_of(log_probs)[:, None]], dim=1) if entropy else picked

    size = max(1, LOGITS_PER_CHUNK // network.vocabulary_size)
    chunks = list(zip(hidden[scored].split(size), ids[scored].split(size), strict=True))
    # Recomputing a chunk's logits in the backward pass keeps only one chunk of them alive.
    recompute = torch.is_grad_enabled() and len(chunks) > 1
    values = torch.cat(
        [checkpoint(read, *chunk, use_reentrant=False) if recompute else read(*chunk) for chunk in chunks]
    )
    return Scores(values[:, 0], values[:, 1] if entropy else None)


def pack(units: Sequence[Sequence[Row]], token_limit: int) -> Iterator[range]:
    """Runs of consecutive units that fit `token_limit` once padded. A unit is never split."""
    start = count = prompt = tail = 0
    for index, unit in enumerate(units):
        own = (max(len(row.prompt) for row in unit), max(len(row.tail) for row in unit))
        count, prompt, tail = count + len(unit), max(prompt, own[0]), max(tail, own[1])
        if index > start and count * (prompt + tail) > token_limit:
            yield range(start, index)
            start, count, (prompt, tail) = index, len(unit), own
    if start < len(units):
        yield range(start, len(units))
