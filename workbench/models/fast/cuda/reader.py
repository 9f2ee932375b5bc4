"""The fast path on a CUDA device. It scores as on a CPU, and decodes from a paged cache."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.builtin.reader import Decoder, UnsupportedError
from workbench.models.fast.attention import Rule
from workbench.models.fast.cuda import kernels
from workbench.models.fast.cuda.graphs import Graphs, Step
from workbench.models.fast.cuda.pages import Layout, PagedCache
from workbench.models.fast.layers import PreparedLinear
from workbench.models.fast.reader import FastReader
from workbench.models.fast.tree import Tree
from workbench.models.fast.twin import twin_of

# As rows end, a graph for fewer takes over. Capturing one costs about as much as twenty steps.
SHRINK_BY, FEWEST_ROWS = 4, 16


class PagedReader(FastReader):
    def __init__(self, model: Any, *, captured: bool) -> None:
        super().__init__(model)
        self.model, self.layout = model, self._layout()
        self.graphs = Graphs(self.device) if captured else None

    @contextmanager
    def decoding(self, prompts: Sequence[Ids], limit: int) -> Iterator[Decoder]:
        # Triton and graphs run on the current device, whichever holds their tensors.
        with torch.cuda.device_of(self.head.linear.weight):
            yield PagedDecoder(self, prompts, limit)

    def _layout(self) -> Layout:
        shapes, layers = set[Any](), []

        def note(query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            shapes.update((*rows.shape[1:], value.dtype) for rows in (key, value))
            layers.append(rule.layer)
            return value.new_zeros(*query.shape[:2], value.shape[2])

        self.states([0], [0], note)
        if len(shapes) > 1 or layers != list(range(len(layers))):
            raise UnsupportedError("its layers do not all cache keys and values of one shape")
        return Layout(len(layers), *shapes.pop())


class PagedDecoder:
    """The host decides which pages a step uses, and tells it so in one small copy."""

    def __init__(self, reader: PagedReader, prompts: Sequence[Ids], limit: int) -> None:
        self._reader, self._limit, self._rows = reader, limit, len(prompts)
        prompt_tokens = len(Tree.of(prompts).tokens)
        self.cache = PagedCache(reader.layout, self._rows, prompt_tokens, reader.device)
        self._step = _Step(reader, self.cache, self._rows)
        # By number of rows. None after a step's first run, which comes before its capture.
        self._replays: dict[int, Step | None] = {}
        self._slots = self.state = np.zeros(0, np.int64)
        self.logits = self._step.logits[:0]
        self.admit(prompts)

    def admit(self, prompts: Sequence[Ids]) -> None:
        tree, table = Tree.of(prompts), self.cache.table
        slots, places = self.cache.admit([tree.chains[prompt].path for prompt in prompts], self._limit)
        if self.cache.table is not table:
            self._replays.clear()

        def store(layer: int, key: Tensor, value: Tensor) -> None:
            kernels.store(self.cache.slabs[0][layer], places, key, value)

        ends, state = np.unique([tree.chains[prompt].path[-1] for prompt in prompts], return_inverse=True)
        first, reader = len(self.logits), self._reader
        self.logits = self._step.logits[: first + len(ends)]
        self.logits[first:] = reader.head.finish(reader.project(reader.prefill(tree, store, ends.tolist())))
        self._slots, self.state = np.append(self._slots, slots), np.append(self.state, first + state)

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        self.cache.release(self._slots[~going])
        self._slots = self._slots[going]
        count = len(self._slots)
        inputs = np.zeros(self._step.inputs.shape, np.int64)
        inputs[:, count:] = [[0], [self.cache.spare_slot], [0], [self.cache.spare_place]]
        inputs[:, :count] = tokens[going], self._slots, *self.cache.extend(self._slots)
        self._step.inputs.copy_(torch.from_numpy(inputs), non_blocking=True)
        self._run(count)
        self.logits, self.state = self._step.logits[:count], np.arange(count)

    def _run(self, count: int) -> None:
        graphs, size = self._reader.graphs, self._rows
        if graphs is None:
            return self._step(count)
        while size // SHRINK_BY >= max(count, FEWEST_ROWS):
            size //= SHRINK_BY
        step = functools.partial(self._step, size)
        if size not in self._replays:
            self._replays[size] = None
            return graphs.warm_up(step)
        replay = self._replays[size] = self._replays[size] or graphs.capture(step)
        return replay()


class _Step:
    """From each row's newest token to its logits, with static shapes and no word to the host."""

    def __init__(self, reader: PagedReader, cache: PagedCache, rows: int) -> None:
        self._cache, self._head = cache, reader.head
        prepare: Callable[[Any], PreparedLinear] = functools.partial(
            PreparedLinear, dtype=reader.layout.dtype
        )
        self._body, self._project = twin_of(reader.model, prepare), prepare(reader.head.linear)
        # Each row's token, slot, position and place.
        self.inputs = torch.zeros((4, rows), dtype=torch.int64, device=reader.device)
        self.logits = self.inputs.new_empty((rows, len(self._project.weight)), dtype=torch.float32)

    def __call__(self, rows: int) -> None:
        tokens, slots, positions, places = self.inputs[:, :rows]
        table, device = self._cache.table, self.inputs.device.type
        table[slots, positions] = places

        def attend(query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            cache = self._cache.slabs[0][rule.layer]
            kernels.store(cache, places, key, value)
            return kernels.attend(
                query, cache, table, slots, positions, rule.scale, rule.cap or 0.0, rule.window or 0
            )

        # A graph must not read autocast's cached casts, which may be freed while it lives.
        with torch.autocast(device, enabled=torch.is_autocast_enabled(device), cache_enabled=False):
            output = self._body(
                input_ids=tokens[None], position_ids=positions[None], use_cache=False, attend=attend
            )
            self._head.finish(self.logits[:rows].copy_(self._project(output[0][0])))
