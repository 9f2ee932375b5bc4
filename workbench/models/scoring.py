"""Log-probs of given tokens. What rows share is read once, and logits exist for one chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.models.network import Ids, Network, distinct_prompts, entropy_of
from workbench.models.tree import Tree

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
    with network.autocast():
        hidden, states = _read(network, rows)
    targets = [token for row in rows for token in compress(row.tail, row.scored)]
    # Sorted by state, so that each chunk of states serves one run of the scored tokens.
    states, order = states.sort(stable=True)
    used, states = states.unique_consecutive(return_inverse=True)
    size = max(1, LOGITS_PER_CHUNK // network.vocabulary_size)
    counts = (states // size).bincount().tolist()
    chunks = zip(
        hidden.index_select(0, used).split(size),
        (states % size).split(counts),
        torch.tensor(targets, device=network.device)[order].split(counts),
        strict=True,
    )

    # index_select throughout: on a CPU, the gradient of plain indexing is summed in no fixed order.
    def pick(chunk: Tensor, state: Tensor, target: Tensor) -> Tensor:
        with network.autocast():
            log_probs = network.log_softmax(chunk, temperature)
        picked = [log_probs.flatten().index_select(0, state * log_probs.shape[1] + target)]
        return torch.stack([*picked, entropy_of(log_probs).index_select(0, state)] if entropy else picked, 1)

    # Recomputing a chunk's logits in the backward pass keeps only one chunk of them alive.
    recompute = torch.is_grad_enabled() and len(counts) > 1
    values = [
        checkpoint(pick, *chunk, use_reentrant=False) if recompute else pick(*chunk) for chunk in chunks
    ]
    in_row_order = torch.cat(values).index_select(0, order.argsort())
    return Scores(in_row_order[:, 0], in_row_order[:, 1] if entropy else None)


def _read(network: Network, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
    """Hidden states, and for each scored token the index of the state that predicts it."""
    # A row's final token predicts nothing, so it is not read.
    sequences = [row.prompt + row.tail[:-1] for row in rows]
    tree = Tree.of(sequences)
    if network.can_read(tree):
        paths = (tree.paths[ids][len(row.prompt) - 1 :] for ids, row in zip(sequences, rows, strict=True))
        nodes = [node for path, row in zip(paths, rows, strict=True) for node in compress(path, row.scored)]
        return network.read(tree), torch.tensor(nodes, device=network.device)

    def padded(values: list[tuple]) -> Tensor:
        width = max(map(len, values))
        return torch.tensor([value + (0,) * (width - len(value)) for value in values], device=network.device)

    prompts, prompt_of_row = distinct_prompts([row.prompt for row in rows], network.device)
    last, prefix = network.prefill(prompts)
    prefix.keep(prompt_of_row)
    hidden, ids = last.index_select(0, prompt_of_row)[:, None], padded([row.tail for row in rows])
    if ids.shape[1] > 1:
        present = padded([(1,) * len(row.tail) for row in rows])[:, 1:].bool()
        hidden = torch.cat([hidden, network.extend(prefix, ids[:, :-1], present)], dim=1)
    return hidden.flatten(0, 1), padded([row.scored for row in rows]).flatten().nonzero()[:, 0]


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
