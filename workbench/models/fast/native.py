"""Decoding through decode.c, for Llama-shaped models in fp32 on a CPU that has a C compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from ctypes import c_float, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workbench.files import cache_dir
from workbench.models.fast.layers import GatedMLP, Linear, RMSNorm
from workbench.models.fast.twin import window_of
from workbench.models.reader import UnsupportedError

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_PROJECTIONS = "q k v o gate up down"
LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)
_FLAGS = ("-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC")


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_Linear = _struct(**_all(c_void_p, "weight bias a b"), **_all(c_int64, "outputs inputs rank"), scale=c_float)
_Norm = _struct(weight=c_void_p, epsilon=c_float)
_Layer = _struct(
    **_all(_Linear, _PROJECTIONS),
    **_all(_Norm, "attention_norm mlp_norm q_norm k_norm"),
    **_all(c_void_p, "keys values"),
    window=c_int64,
    scale=c_float,
)
_Step = _struct(
    layers=ctypes.POINTER(_Layer),
    layer_count=c_int64,
    norm=_Norm,
    head=_Linear,
    **_all(c_void_p, "cos sin"),
    **_all(c_int64, "states longest threads"),
    **_all(c_void_p, "paths lengths embedded logits residual normed q k v wide low0 low1 low2 scores"),
)


def kernel_for(model: Any, body: Any) -> Any:
    """The compiled `decode` for this model, whose twin is `body`."""
    if model.device.type != "cpu" or model.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        raise UnsupportedError("it is for fp32 on a CPU")
    if model.config.model_type not in _FAMILIES or not all(type(one.mlp) is GatedMLP for one in body.layers):
        raise UnsupportedError("it is for Llama-shaped models")
    kernel = _compile(body.layers[0].self_attn.head_dim, LANES, _compiler())
    if kernel is None:
        raise UnsupportedError("it needs a C compiler with OpenMP")
    return kernel


def has_compiler() -> bool:
    return _compile(64, LANES, _compiler()) is not None


def _compiler() -> str:
    return os.environ.get("CC") or "cc"


@functools.cache
def _compile(head_size: int, lanes: int, compiler: str) -> Any:
    """Once a process, in about a second. A stored library might be for another machine's processor."""
    with tempfile.TemporaryDirectory(dir=cache_dir(), ignore_cleanup_errors=True) as scratch:
        library, source = Path(scratch, "decode.so"), Path(__file__).with_name("decode.c")
        sizes = f"-DHEAD={head_size}", f"-DLANES={lanes}"
        command = [*shlex.split(compiler), *_FLAGS, *sizes, str(source), "-o", str(library), "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=120)
            decode = ctypes.CDLL(str(library)).decode
        except (OSError, subprocess.SubprocessError):
            return None
    decode.restype = None
    return decode


class NativeSteps:
    """Keys and values are stored once per node of the growing tree, and never move.

    After the prompts' nodes come tracks of `limit` nodes, at most one for each row. A state's first child
    goes on along its track, so that what a state attends to lies together.
    """

    def __init__(
        self, kernel: Any, body: Any, head: Linear, paths: list[list[int]], rows: int, limit: int
    ) -> None:
        self._kernel, self._embed, self._held = kernel, body.embed_tokens, list[Tensor]()
        nodes = max(path[-1] for path in paths) + 1
        self._tracks, self._unused = np.split(nodes + limit * np.arange(rows), [len(paths)])
        self._offsets = iter(range(limit - 1))
        self._lengths = np.array([len(path) for path in paths], dtype=np.int64)
        longest = int(self._lengths.max()) + limit - 1
        self._paths = np.array([path + [0] * (longest - len(path)) for path in paths], dtype=np.int64)
        attention, mlp = body.layers[0].self_attn, body.layers[0].mlp
        queries, keys = len(attention.q_proj.weight), len(attention.k_proj.weight)
        # Memory is taken only as it is written. The system might refuse all layers' worst case at once.
        self._cache = [torch.empty(2, nodes + rows * limit, keys) for _ in body.layers]
        layers = [self._layer(layer, cache) for layer, cache in zip(body.layers, self._cache, strict=True)]
        words, width = head.weight.shape
        self._logits = torch.empty(rows, words)
        cos, sin = body.rotary_emb(self._logits, torch.arange(longest)[None])
        rank = max(getattr(layer, name).rank for layer in layers for name in _PROJECTIONS.split())
        features = {"residual": width, "normed": width, "q": queries, "k": keys, "v": keys}
        features |= {"wide": len(mlp.up_proj.weight), "low0": rank, "low1": rank, "low2": rank}
        threads, padded = torch.get_num_threads(), rows + -rows % (2 * LANES)
        self._step = _Step(
            layers=(_Layer * len(layers))(*layers),
            layer_count=len(layers),
            norm=self._norm(body.norm),
            head=self._linear(head),
            cos=self._address(cos),
            sin=self._address(sin),
            longest=longest,
            threads=threads,
            logits=self._address(self._logits),
            scores=self._address(torch.empty(threads, queries // attention.head_dim, longest)),
            **{name: self._address(torch.zeros(padded, count)) for name, count in features.items()},
        )

    def store_prompts(self, layer: int, key: Tensor, value: Tensor) -> None:
        for store, rows in zip(self._cache[layer], (key, value), strict=True):
            store[: len(rows)] = rows.flatten(1)

    def __call__(self, parents: np.ndarray, tokens: np.ndarray) -> tuple[Tensor, np.ndarray]:
        count, step = len(parents), self._step
        states = np.arange(count)
        self._paths, self._lengths = self._paths[parents], self._lengths[parents] + 1
        self._tracks, forks = self._tracks[parents], np.flatnonzero(parents[1:] == parents[:-1]) + 1
        # These two lines raise at a row or a token too many, which keeps the kernel within its buffers.
        self._tracks[forks], self._unused = self._unused[np.arange(len(forks))], self._unused[len(forks) :]
        self._paths[states, self._lengths - 1] = self._tracks + next(self._offsets)
        embedded = self._embed(torch.from_numpy(tokens)[None]).contiguous()
        step.states, step.embedded = count, embedded.data_ptr()
        step.paths, step.lengths = self._paths.ctypes.data, self._lengths.ctypes.data
        self._kernel(ctypes.byref(step))
        return self._logits[:count], states

    def _layer(self, layer: Any, cache: Tensor) -> Any:
        attention, mlp = layer.self_attn, layer.mlp
        return _Layer(
            *(self._linear(getattr(attention, f"{name}_proj")) for name in "qkvo"),
            *map(self._linear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj)),
            *map(self._norm, (layer.input_layernorm, layer.post_attention_layernorm)),
            *(self._norm(getattr(attention, name, None)) for name in ("q_norm", "k_norm")),
            *map(self._address, cache),
            window_of(attention) or 0,
            attention.scaling,
        )

    def _linear(self, linear: Linear) -> Any:
        weight, bias, a, b, scale = linear.weights()
        return _Linear(
            *map(self._address, (weight, bias, a, b)), *weight.shape, 0 if a is None else len(a), scale
        )

    def _norm(self, norm: RMSNorm | None) -> Any:
        return _Norm() if norm is None else _Norm(self._address(norm.weight), norm.epsilon)

    def _address(self, tensor: Tensor | None) -> int | None:
        if tensor is None:
            return None
        if tensor.dtype != torch.float32 or not tensor.is_cpu:
            raise UnsupportedError("it is for fp32 on a CPU")
        self._held.append(tensor.contiguous())
        return self._held[-1].data_ptr()
