"""A model's weights as the C kernels take them. These structs mirror those of layers.h and products.h."""

import ctypes
import functools
import math
from collections.abc import Sequence
from ctypes import c_float, c_int64, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from workbench.models.builtin.reader import UnsupportedError
from workbench.models.fast.cpu import compiler
from workbench.models.fast.cpu.compiler import Variant
from workbench.models.fast.layers import GatedMLP, Weights
from workbench.models.fast.memory import empty, reserved
from workbench.models.fast.twin import window_of

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
# On AMX, the inputs and outputs of a product come in this many.
_TILE = 32
LINEARS = 7


def struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def pointers(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), c_void_p)


def counts(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), c_int64)


def rounded_up(count: int, unit: int) -> int:
    return count + -count % unit


LinearStruct = struct(**pointers("weight a b bias"), **counts("outputs inputs rank"), scale=c_float)
NormStruct = struct(weight=c_void_p, epsilon=c_float)
LayerStruct = struct(linear=LinearStruct * LINEARS, norms=NormStruct * 4, window=c_int64, scale=c_float)


class LayerWeights(NamedTuple):
    """One layer as it is now, in the order of layers.h. Only some models have the last two norms."""

    linears: list[Weights]
    norms: list[Any]
    window: int
    scale: float

    @classmethod
    def of(cls, layer: Any) -> "LayerWeights":
        attention, mlp = layer.self_attn, layer.mlp
        linears = [getattr(attention, f"{name}_proj") for name in "qkvo"]
        linears += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
        norms = [layer.input_layernorm, layer.post_attention_layernorm]
        norms += [getattr(attention, name, None) for name in ("q_norm", "k_norm")]
        return cls(
            [linear.uncast() for linear in linears], norms, window_of(attention) or 0, attention.scaling
        )


class Kernel:
    """The library for a model whose twin is `body`, in the precision that autocast now has."""

    def __init__(self, model: Any, body: Any) -> None:
        if not all(weight.is_cpu for weight in model.parameters()):
            raise UnsupportedError("it is for a CPU or a CUDA device")
        if model.config.model_type not in _FAMILIES or any(
            type(layer.mlp) is not GatedMLP for layer in body.layers
        ):
            raise UnsupportedError("it is for Llama-shaped models")
        attention, bf16 = body.layers[0].self_attn, torch.is_autocast_enabled("cpu")
        sizes = [size for linear in LayerWeights.of(body.layers[0]).linears for size in linear.weight.shape]
        if bf16 and math.gcd(*sizes) % 2:
            raise UnsupportedError("in bf16 it is for layers of even width")
        fits_tiles = math.gcd(*sizes) % _TILE == 0 and len(model.get_output_embeddings().weight) >= _TILE
        tiles = bf16 and fits_tiles and compiler.LANES == 16 and torch.cpu._init_amx()
        self.variant = Variant(
            attention.head_dim, attention.num_key_value_groups, compiler.LANES, bf16, tiles
        )
        self.library = compiler.compiled(self.variant)
        if self.library is None:
            raise UnsupportedError("it needs a C compiler with OpenMP")
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        self.panel, self.rank_unit = 2 * compiler.LANES, _TILE if tiles else 1 + bf16
        self.padded_head = rounded_up(attention.head_dim, self.panel)
        # cos and sin for so many positions. A small model would spend a twentieth of its step on them.
        self.rotary_tables = functools.lru_cache(8)(
            lambda length: body.rotary_emb(torch.zeros(0), torch.arange(length)[None])
        )
        _align(
            [weight for weight in model.parameters() if weight.dtype == self.dtype and weight.data_ptr() % 64]
        )

    def transposed(self, weight: Tensor) -> Tensor:
        source = weight.detach().to(self.dtype).contiguous()
        target = empty(source.T.shape, source)
        sizes = map(c_int64, (*source.shape, torch.get_num_threads()))
        self.library.transpose(c_void_p(target.data_ptr()), c_void_p(source.data_ptr()), *sizes)
        return target


def _align(weights: Sequence[Tensor]) -> None:
    """Weights that are mapped from their file straddle cache lines, and lie in small pages."""
    if weights:
        sizes = [rounded_up(weight.numel(), 32) for weight in weights]
        for weight, room in zip(weights, empty([sum(sizes)], weights[0]).split(sizes), strict=True):
            weight.data = room[: weight.numel()].view_as(weight).copy_(weight.data)


class Addresses:
    """Gives tensors' addresses, and keeps the tensors alive."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._held = kernel, list[Tensor]()

    def of(self, tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
        if tensor is None:
            return None
        if tensor.dtype != dtype or not tensor.is_contiguous():
            tensor = tensor.detach().to(dtype).contiguous()
        self._held.append(tensor)
        return tensor.data_ptr()

    def room(self, size: int, dtype: torch.dtype = torch.float32) -> int | None:
        return self.of(reserved(size, dtype), dtype)

    def linear(self, weights: Weights) -> Any:
        weight, bias, a, b, scale = weights
        rank, dtype = self.rank_of(weights), self._kernel.dtype
        if a is not None and b is not None and rank > len(a):
            a, b = functional.pad(a, (0, 0, 0, rank - len(a))), functional.pad(b, (0, rank - len(a)))
        matrices = (self.of(matrix, dtype) for matrix in (weight, a, b))
        return LinearStruct(*matrices, self.of(bias), *weight.shape, rank, scale)

    def rank_of(self, weights: Weights) -> int:
        return 0 if weights.a is None else rounded_up(len(weights.a), self._kernel.rank_unit)

    def norm(self, norm: Any) -> Any:
        return NormStruct() if norm is None else NormStruct(self.of(norm.weight), norm.epsilon)

    def layer(self, weights: LayerWeights) -> Any:
        linears, norms = tuple(map(self.linear, weights.linears)), tuple(map(self.norm, weights.norms))
        return LayerStruct(linears, norms, weights.window, weights.scale)
