"""Decode through decode.c, whose structs these mirror."""

import ctypes
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.models.fast.cpu.layout import (
    Addresses,
    Kernel,
    LayerStruct,
    LayerWeights,
    LinearStruct,
    NormStruct,
    counts,
    pointers,
    rounded_up,
    struct,
)
from workbench.models.fast.layers import Linear

_Cache = struct(**pointers("keys values"))
_Step = struct(
    layers=ctypes.POINTER(LayerStruct),
    caches=ctypes.POINTER(_Cache),
    **counts("layer_count nodes"),
    norm=NormStruct,
    head=LinearStruct,
    **pointers("cos sin"),
    **counts("states longest threads"),
    **pointers("paths lengths embedded logits residual q k v normed attended wide low0 low1 low2 scores"),
)


class NativeSteps:
    """Keys and values are stored once per node of the growing tree, and never move.

    After the prompts' nodes come tracks of `limit` nodes, at most one for each row. A state's first child
    goes on along its track, so that what a state attends to lies together.
    """

    def __init__(
        self, kernel: Kernel, body: Any, head: Linear, paths: list[list[int]], rows: int, limit: int
    ) -> None:
        self._library, self._embed, variant = kernel.library, body.embed_tokens, kernel.variant
        self._addresses = address = Addresses(kernel)
        prompt_nodes = max(path[-1] for path in paths) + 1
        self._tracks, self._unused = np.split(prompt_nodes + limit * np.arange(rows), [len(paths)])
        self._offsets = iter(range(limit - 1))
        self._lengths = np.array([len(path) for path in paths], dtype=np.int64)
        longest = int(self._lengths.max()) + limit - 1
        self._paths = np.array([path + [0] * (longest - len(path)) for path in paths], dtype=np.int64)

        layers = [address.layer(LayerWeights.of(layer)) for layer in body.layers]
        queries, keys, _, width, wide, *_ = (linear.outputs for linear in layers[0].linear)
        nodes = rounded_up(prompt_nodes + rows * limit, variant.lanes)
        # Layer by layer, since the system might refuse all their worst case at once.
        sizes = [keys // variant.head * nodes * size for size in (variant.head, kernel.padded_head)]
        caches = [_Cache(*(address.room(size, kernel.dtype) for size in sizes)) for _ in layers]
        self._logits = torch.empty(rows, len(head.weight))
        cos, sin = kernel.rotary_tables(longest)
        rank = max(linear.rank for layer in layers for linear in layer.linear)
        features = {"residual": width, "q": queries, "k": keys, "v": keys, "normed": width}
        features |= {"attended": queries, "wide": wide} | dict.fromkeys(["low0", "low1", "low2"], rank)
        threads, padded = torch.get_num_threads(), rounded_up(rows, kernel.panel)
        self._step = _Step(
            layers=(LayerStruct * len(layers))(*layers),
            caches=(_Cache * len(caches))(*caches),
            layer_count=len(layers),
            nodes=nodes,
            norm=address.norm(body.norm),
            head=address.linear(head.uncast()),
            cos=address.of(cos),
            sin=address.of(sin),
            longest=longest,
            threads=threads,
            logits=address.of(self._logits),
            scores=address.room(threads * variant.group * (longest + variant.lanes)),
            **{name: address.of(torch.zeros(padded, count)) for name, count in features.items()},
        )

    def store_prompts(self, layer: int, key: Tensor, value: Tensor) -> None:
        key, value = key.float().contiguous(), value.float().contiguous()
        addresses = c_void_p(key.data_ptr()), c_void_p(value.data_ptr())
        self._library.store(ctypes.byref(self._step), c_int64(layer), c_int64(len(key)), *addresses)

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> tuple[Tensor, np.ndarray]:
        count, step = len(parents), self._step
        states = np.arange(count)
        self._paths, self._lengths = self._paths[parents], self._lengths[parents] + 1
        self._tracks, forks = self._tracks[parents], np.flatnonzero(parents[1:] == parents[:-1]) + 1
        # These two lines raise at a row or a token too many, which keeps the kernel within its buffers.
        self._tracks[forks], self._unused = self._unused[np.arange(len(forks))], self._unused[len(forks) :]
        self._paths[states, self._lengths - 1] = self._tracks + next(self._offsets)
        embedded = self._embed(torch.from_numpy(tokens)[None]).float().contiguous()
        step.states, step.embedded = count, embedded.data_ptr()
        step.paths, step.lengths = self._paths.ctypes.data, self._lengths.ctypes.data
        self._library.decode(ctypes.byref(step))
        return self._logits[:count], states
