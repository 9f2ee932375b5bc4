"""The fast path: whatever sequences share is read once, in scoring and in sampling."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.builtin.reader import Decoder
from workbench.models.fast.attention import Rule, TreeAttention
from workbench.models.fast.cache import SharedCache
from workbench.models.fast.choice import choose
from workbench.models.fast.head import Head
from workbench.models.fast.layers import Linear
from workbench.models.fast.prefixes import Prefilled
from workbench.models.fast.tree import Tree
from workbench.models.fast.twin import Attend, twin_of

# Given a layer's index, and its keys and values as [nodes, heads, size].
Store = Callable[[int, Tensor, Tensor], None]


class Steps(Protocol):
    def store_prompts(self, layer: int, key: Tensor, value: Tensor) -> None: ...

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Give each of the `parents` states its token. Returns the head's output, and their rows in it."""


class FastReader:
    choose = staticmethod(choose)

    def __init__(self, model: Any) -> None:
        self.head = Head.of(model)
        self.body = self.twin = twin_of(model)
        self.score, self.logits, self.project = self.head.score, self.head.logits, Linear(self.head.linear)
        self.device: torch.device = model.device
        self.remember(False)

    def remember(self, on: bool) -> None:
        self.remembers = on
        self._prefilled: Prefilled | None = None

    def prefill(self, tree: Tree, store: Store, nodes: list[int]) -> Tensor:
        """The states of some chains' last `nodes`. Each layer's keys and values go to `store`."""
        prefilled, self._prefilled = Prefilled(tree, self._prefilled, self.device), None
        states = self.read_unread(prefilled, store)
        prefilled.finish()
        self._prefilled = prefilled if self.remembers else None
        return states[prefilled.unread.searchsorted(nodes).tolist()]

    def read_unread(self, prefilled: Prefilled, store: Store) -> Tensor:
        tree, unread = prefilled.tree, prefilled.unread
        attention = TreeAttention(tree, self.device)

        def store_and_attend(query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            if self.remembers:
                query, key, value = prefilled.completed(rule.layer, query, key, value)
            store(rule.layer, key, value)
            return prefilled.of_unread(attention(query, key, value, rule))

        return self.states(np.array(tree.tokens)[unread], np.array(tree.depths)[unread], store_and_attend)

    def read(self, sequences: Sequence[Ids]) -> tuple[Tensor, list[list[int]]]:
        tree = Tree.of(sequences)
        states = self.states(tree.tokens, tree.depths, TreeAttention(tree, self.device))
        return states, [tree.chains[sequence].path for sequence in sequences]

    @contextmanager
    def decoding(self, prompts: Sequence[Ids], limit: int) -> Iterator[Decoder]:
        yield _Decoder(self, prompts, limit)

    def steps(self, paths: list[list[int]], rows: int, limit: int) -> Steps:
        return _TorchSteps(self, paths, rows, limit)

    def states(
        self, tokens: list[int] | np.ndarray, positions: list[int] | np.ndarray, attend: Attend
    ) -> Tensor:
        ids, places = torch.from_numpy(np.array([[tokens], [positions]], dtype=np.int64)).to(self.device)
        return self.twin(input_ids=ids, position_ids=places, use_cache=False, attend=attend)[0].squeeze(0)


class _TorchSteps:
    def __init__(self, reader: FastReader, paths: list[list[int]], rows: int, limit: int) -> None:
        self._reader, self._cache = reader, SharedCache(paths, rows, limit, reader.device)

    def store_prompts(self, layer: int, key: Tensor, value: Tensor) -> None:
        self._cache.store_prompts(layer, key, value)

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> tuple[Tensor, np.ndarray]:
        slots = self._cache.branch(parents)
        states = self._reader.states(tokens[slots.argsort()], self._cache.positions, self._cache)
        return self._reader.project(states), slots


class _Decoder:
    """Rows share one state until they differ."""

    def __init__(self, reader: FastReader, prompts: Sequence[Ids], limit: int) -> None:
        index = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
        tree = Tree.of(prompts)
        paths = [tree.chains[prompt].path for prompt in index]
        self._finish = reader.head.finish
        self._steps = reader.steps(paths, len(prompts), limit)
        states = reader.prefill(tree, self._steps.store_prompts, [path[-1] for path in paths])
        self.logits = self._finish(reader.project(states))
        self.state = np.array([index[prompt] for prompt in prompts])

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        words = self.logits.shape[1]
        del self.logits
        branches, branch = np.unique((self.state * words + tokens)[going], return_inverse=True)
        output, rows = self._steps(*np.divmod(branches, words))
        self.logits, self.state = self._finish(output), rows[branch]
