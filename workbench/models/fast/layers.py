"""Faster, leaner stand-ins for linear layers, gated MLPs and RMS norms. They hold no weights of their own."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.models.fast.memory import empty, product

# Up to this many rows, a CPU multiplies faster with the weights on the left, where they are not rearranged.
FEW_ROWS = 256
FEWEST_WEIGHTS = 2**17
_ROWS_PER_BLOCK = 16


class Weights(NamedTuple):
    """y = x Wᵀ + bias + scale × (x Aᵀ) Bᵀ"""

    weight: Tensor
    bias: Tensor | None
    a: Tensor | None = None
    b: Tensor | None = None
    scale: float = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        # Autocast serves a plain layer. It does not reach the adapter's products in place.
        rows = x.flatten(0, -2) if self.a is None else x.flatten(0, -2).to(self.weight.dtype)
        if not torch.is_grad_enabled():
            y = _product(rows, self.weight, self.bias)
            if self.a is not None and self.b is not None:
                y.addmm_(rows @ self.a.T, self.b.T, alpha=self.scale)
        elif self.a is None:
            y = functional.linear(rows, self.weight, self.bias)
        else:
            y = _Adapted.apply(rows, None, *self)
        return y.view(*x.shape[:-1], -1)


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not rows.is_cpu or len(rows) > FEW_ROWS or weight.numel() < FEWEST_WEIGHTS:
        return functional.linear(rows, weight, bias)
    padded = functional.pad(rows, (0, 0, 0, -len(rows) % _ROWS_PER_BLOCK))
    y = (weight @ padded.T).T[: len(rows)].contiguous()
    return y if bias is None else y.add_(bias)


class Linear(nn.Module):
    """A linear layer, with or without LoRA, in one dtype throughout."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self._layer = (layer,)  # In a tuple, so that it is no child.

    @staticmethod
    def serves(layer: Any) -> bool:
        return type(getattr(layer, "base_layer", layer)) is nn.Linear

    @property
    def weight(self) -> Tensor:
        return self._layer[0].weight

    def uncast(self) -> Weights:
        (layer,) = self._layer
        base = getattr(layer, "base_layer", layer)
        if base is layer or layer.disable_adapters:
            return Weights(base.weight, base.bias)
        (name,) = layer.active_adapters
        a, b = layer.lora_A[name].weight, layer.lora_B[name].weight
        return Weights(base.weight, base.bias, a, b, layer.scaling[name])

    def weights(self) -> Weights:
        weight, bias, a, b, scale = self.uncast()
        a, b = (part if part is None else part.to(weight.dtype) for part in (a, b))
        return Weights(weight, bias, a, b, scale)

    def forward(self, x: Tensor) -> Tensor:
        return self.weights()(x)


class PreparedLinear(Linear):
    """The layer as it is now, cast once for a whole decoding."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        super().__init__(layer)
        weight, bias, a, b, scale = self.uncast()
        bias, a, b = (part if part is None else part.to(dtype) for part in (bias, a, b))
        self._weights = Weights(weight.to(dtype), bias, a, b, scale)

    def weights(self) -> Weights:
        return self._weights


class GatedMLP(nn.Module):
    """down(silu(gate(x)) × up(x)). Under LoRA it keeps two of its four wide tensors for the backward pass."""

    def __init__(self, gate: Linear, up: Linear, down: Linear) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = gate, up, down

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_proj(x), self.up_proj(x)
        if not torch.is_grad_enabled():
            return self.down_proj(functional.silu(gate).mul_(up))
        down = self.down_proj.weights()
        if down.a is None:
            return down(functional.silu(gate) * up)
        return _Adapted.apply(up.flatten(0, -2), gate.flatten(0, -2), *down).unflatten(0, x.shape[:-1])


class _Adapted(torch.autograd.Function):
    """A frozen product of x, or of silu(gate) × x, with the adapter's part added in place both ways."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gate: Tensor | None,
        weight: Tensor,
        bias: Any,
        a: Tensor,
        b: Tensor,
        scale: float,
    ) -> Tensor:
        inputs = x if gate is None else _silu(gate).mul_(x)
        low = (inputs @ a.T).mul_(scale)
        ctx.save_for_backward(x, gate, low, weight, a, b)
        ctx.scale = scale
        y = product(inputs, weight.T).addmm_(low, b.T)
        return y if bias is None else y.add_(bias)

    @staticmethod
    def backward(ctx: Any, of_y: Tensor) -> Any:
        x, gate, low, weight, a, b = ctx.saved_tensors
        of_low, of_b = (of_y @ b).mul_(ctx.scale), (low.T @ of_y).T
        of_x = of_gate = None
        if any(ctx.needs_input_grad[:2]):
            of_x = product(of_y, weight).addmm_(of_low, a)
        if gate is not None:
            opening = _silu(gate)
            if of_x is not None:
                of_gate = torch.mul(of_x, x, out=empty(x.shape, x))
                torch.ops.aten.silu_backward.grad_input(of_gate, gate, grad_input=of_gate)
                of_x.mul_(opening)
            x = opening.mul_(x)
        return of_x, of_gate, None, None, of_low.T @ x, of_b, None


def _silu(x: Tensor) -> Tensor:
    return torch.ops.aten.silu.out(x, out=empty(x.shape, x))


class RMSNorm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.epsilon = norm.weight, norm.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == self.weight.dtype == torch.float32:
            return _Normalised.apply(x, self.weight, self.epsilon)
        return functional.rms_norm(x, x.shape[-1:], self.weight.to(x.dtype), self.epsilon)


class _Normalised(torch.autograd.Function):
    """A CPU has no fused RMS norm, but it has a layer norm's gradient, which differs by one term."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        factor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
        ctx.save_for_backward(x, weight, factor.add_(epsilon).rsqrt_())
        return torch.mul(x, factor, out=empty(x.shape, x)).mul_(weight)

    @staticmethod
    def backward(ctx: Any, of_y: Tensor) -> Any:
        x, weight, factor = ctx.saved_tensors
        wanted, factor = [True, ctx.needs_input_grad[1], False], factor.contiguous()
        of_x, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            of_y.contiguous(), x, x.shape[-1:], torch.zeros_like(factor), factor, weight, None, wanted
        )
        return of_x.addcmul_((of_y @ weight)[..., None], factor, value=1 / x.shape[-1]), of_weight, None
