"""The native path on a CPU: the fast path's reading, decoding and choosing, each through a C kernel."""

from collections.abc import Sequence
from ctypes import c_float, c_int64, c_void_p
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.fast import choice
from workbench.models.fast.cpu.body import NativeBody
from workbench.models.fast.cpu.layout import Kernel
from workbench.models.fast.cpu.steps import NativeSteps
from workbench.models.fast.prefixes import Prefilled
from workbench.models.fast.reader import FastReader, Steps, Store
from workbench.models.fast.tree import Tree


class NativeReader(FastReader):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        super().read([(0,)])  # The twin refuses attention that the kernels lack too.
        self.kernel = Kernel(model, self.twin)
        self.body = NativeBody(self.kernel, self.twin)

    def read(self, sequences: Sequence[Ids]) -> tuple[Tensor, list[list[int]]]:
        tree = Tree.of(sequences)
        return self.body(tree), [tree.chains[sequence].path for sequence in sequences]

    def read_unread(self, prefilled: Prefilled, store: Store) -> Tensor:
        return self.body(prefilled.tree, store, prefilled if self.remembers else None)

    def steps(self, paths: list[list[int]], rows: int, limit: int) -> Steps:
        return NativeSteps(self.kernel, self.twin, self.project, paths, rows, limit)

    def choose(
        self, logits: Tensor, state: np.ndarray, draws: np.ndarray, temperature: float, top: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if top > logits.shape[1]:
            return choice.choose(logits, state, draws, temperature, top)
        logits = logits.float().contiguous()
        # Indexing refuses a state that has no logits.
        state, draws = np.arange(len(logits))[state], np.ascontiguousarray(draws, np.float32)
        tokens, measures = (
            np.empty((len(state), 1 + top), np.int64),
            np.empty((len(state), 2 + top), np.float32),
        )
        self.kernel.library.choose(
            c_void_p(logits.data_ptr()),
            c_int64(logits.shape[1]),
            state.ctypes,
            draws.ctypes,
            c_int64(len(state)),
            c_float(temperature),
            c_int64(top),
            tokens.ctypes,
            measures.ctypes,
            c_int64(torch.get_num_threads()),
        )
        return tokens, measures
