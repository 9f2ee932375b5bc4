"""Attention over a prefix tree, in blocks, so that nothing is as large as the square of the whole tree."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from workbench.models.fast.tree import Tree

# Short chains share a block of up to this many queries.
BLOCK_QUERIES = 32
# A longer chain may go without a mask.
MOST_MASKED_QUERIES = 256
# Blocks whose sizes are within this factor, or are all small, are padded into one call.
_SIZE_FACTOR, _SMALL = 1.5, 64


class Rule(NamedTuple):
    """How one layer attends."""

    layer: int
    scale: float
    cap: float | None
    window: int | None


class _Block(NamedTuple):
    """`keys` ends in the block's own nodes, and begins with their ancestors."""

    keys: list[int]
    own: int
    # One chain that is mostly its own. Asking its ancestors' queries again costs less than a mask would.
    causal: bool

    @property
    def queries(self) -> list[int]:
        return self.keys if self.causal else self.keys[-self.own :]


class _Bucket:
    """Blocks of like size, padded on the right."""

    def __init__(self, blocks: list[_Block], tree: Tree) -> None:
        self.blocks, self._tree = blocks, tree
        self.queries = _padded([block.queries for block in blocks])
        self.keys = _padded([block.keys for block in blocks])
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        query, key, value = (
            rows.unflatten(0, (len(self.blocks), -1)).transpose(1, 2) for rows in (query, key, value)
        )
        window = rule.window if rule.window and rule.window < key.shape[2] else None
        causal = self.blocks[0].causal and not window and not rule.cap
        mask = None if causal else self._mask(window, query)
        # With a mask or in fp32, a GPU's fused kernels need as many key heads as query heads.
        if rule.cap or not (query.is_cpu or (causal and query.dtype != torch.float32)):
            key, value = (rows.repeat_interleave(query.shape[1] // key.shape[1], 1) for rows in (key, value))
        if rule.cap and mask is not None:
            scores = (query @ key.mT * (rule.scale / rule.cap)).tanh() * rule.cap + mask
            output = scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        else:
            grouped = key.shape[1] < query.shape[1]
            output = functional.scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal, scale=rule.scale, enable_gqa=grouped
            )
        return output.transpose(1, 2).flatten(0, 1)

    def _mask(self, window: int | None, like: Tensor) -> Tensor:
        # Additive and made once: a boolean mask would be converted, and kept, by every layer.
        if window not in self._masks:
            queries, keys = self.queries[:, :, None], self.keys[:, None]
            real = np.arange(keys.shape[2]) < np.array([[[len(block.keys)]] for block in self.blocks])
            seen = real & (keys <= queries) & (queries < np.array(self._tree.ends)[keys])
            if window:
                depths = np.array(self._tree.depths)
                seen &= depths[queries] < depths[keys] + window
            hidden = torch.from_numpy(~seen[:, None]).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
        return self._masks[window]


class TreeAttention:
    """Each node attends to itself and its ancestors. Tensors are [nodes, heads, width]."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        alike = defaultdict(list)
        for block in _blocks(tree):
            sizes = (
                int(math.log(max(len(side), _SMALL), _SIZE_FACTOR)) for side in (block.queries, block.keys)
            )
            alike[block.causal, *sizes].append(block)
        self._buckets = [_Bucket(blocks, tree) for blocks in alike.values()]
        places, start = np.zeros(len(tree.tokens), dtype=np.int64), 0
        for bucket in self._buckets:
            for block in bucket.blocks:
                stop = start + len(block.queries)
                places[block.keys[-block.own :]] = np.arange(stop - block.own, stop)
                start += bucket.queries.shape[1]
        self._places = torch.from_numpy(places).to(device)
        self._queries = _Gather([bucket.queries for bucket in self._buckets], device)
        self._keys = _Gather([bucket.keys for bucket in self._buckets], device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        parts = self._queries(query.to(value.dtype)), self._keys(key.to(value.dtype)), self._keys(value)
        outputs = [
            bucket.attend(q, k, v, rule) for bucket, q, k, v in zip(self._buckets, *parts, strict=True)
        ]
        return (torch.cat(outputs) if outputs[1:] else outputs[0]).index_select(0, self._places)


class _Gather:
    """Every bucket's rows by one index_select, whose gradient is then one sum, in a fixed order."""

    def __init__(self, nodes: list[np.ndarray], device: torch.device) -> None:
        self._index = torch.from_numpy(np.concatenate([part.ravel() for part in nodes])).to(device)
        self._sizes = [part.size for part in nodes]

    def __call__(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.index_select(0, self._index).split(self._sizes)


def _blocks(tree: Tree) -> Iterator[_Block]:
    # In depth-first order, all that a run of nodes sees outside itself are its first node's ancestors.
    keys: list[int] = []
    own = 0
    for path, shared, known in tree.chains.values():
        added = len(path) - max(shared, known)
        causal = added > max(shared, known, MOST_MASKED_QUERIES)
        if own and (causal or known > shared or own + added > BLOCK_QUERIES):
            yield _Block(keys, own, causal=False)
            own = 0
        if causal:
            yield _Block(path, added, causal=True)
        else:
            keys, own = (keys + path[shared:] if own else path), own + added
    if own:
        yield _Block(keys, own, causal=False)


def _padded(lists: list[list[int]]) -> np.ndarray:
    width = max(map(len, lists))
    return np.array([nodes + nodes[-1:] * (width - len(nodes)) for nodes in lists])
