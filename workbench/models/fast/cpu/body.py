"""Read a prefix tree through read.c, whose structs these mirror. Each layer is one node for autograd."""

import math
from ctypes import byref, c_void_p
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from workbench.models.fast.cpu.layout import (
    LINEARS,
    Addresses,
    Kernel,
    LayerWeights,
    LinearStruct,
    counts,
    pointers,
    rounded_up,
    struct,
)
from workbench.models.fast.layers import Weights
from workbench.models.fast.memory import empty
from workbench.models.fast.prefixes import Prefilled
from workbench.models.fast.reader import Store
from workbench.models.fast.tree import Tree

# As in gradients.h.
MOST_ROWS = 256
_Pass = struct(
    **pointers("parents ends depths nodes_of cos sin"),
    **counts("nodes rows most_keys"),
    rooms=c_void_p,
    **counts("rows_at_once threads"),
    **pointers("keys values of_keys of_values of_attended of_q of_k of_v"),
    **pointers("of_normed normed wide of_gate of_up of_y of_low turned"),
)
_Kept = struct(**pointers("input middle q k v attended gate up"), low=c_void_p * LINEARS)
_LinearGradient = struct(transposed=LinearStruct, **pointers("weight bias a_transposed b"))
_Gradients = struct(linear=_LinearGradient * LINEARS, norms=c_void_p * 4)


class NativeBody(nn.Module):
    """Between its layers the residual is fp32, in panels: [panel, feature, node in the panel]."""

    def __init__(self, kernel: Kernel, twin: Any) -> None:
        super().__init__()
        self._parts = kernel, twin  # In a tuple, so that the twin is no child.
        self.layers = nn.ModuleList(_Layer() for _ in twin.layers)

    def forward(self, tree: Tree, store: Store | None = None, prefilled: Prefilled | None = None) -> Tensor:
        """The state of each node, or of each that `prefilled` leaves unread.

        Each layer's keys and values go to `store`, and to `prefilled`.
        """
        (kernel, twin), count = self._parts, len(tree.tokens)
        unread = prefilled.unread if prefilled else np.arange(count)
        weights = list(map(LayerWeights.of, twin.layers))
        shared = _Shared(kernel, weights, tree, unread)
        embedded = twin.embed_tokens(torch.from_numpy(np.array(tree.tokens)[None, unread]))[0]
        residual = nn.functional.pad(embedded.float(), (0, 0, 0, shared.rows - len(unread)))
        residual = residual.unflatten(0, (-1, kernel.panel)).mT.contiguous()
        keys_and_values = shared.keys_and_values[:, :, :count, : kernel.variant.head].transpose(1, 2)
        for index, layer in enumerate(self.layers):
            for room, known in zip(
                keys_and_values, prefilled.known(index) if prefilled else (), strict=False
            ):
                room.copy_(known)
            if torch.is_grad_enabled():
                residual = layer(residual, weights[index], shared)
            else:
                residual, *_ = _forward(shared, weights[index], residual, keeps=False)
            if prefilled:
                prefilled.layers[index] = list(keys_and_values.clone(memory_format=torch.contiguous_format))
            if store:
                store(index, *(prefilled.layers[index] if prefilled else keys_and_values))
        return twin.norm(residual.mT.flatten(0, 1)[: len(unread)])


class _Shared:
    """The tree, with lone nodes to fill the `unread` up to whole panels, and the buffers of every layer."""

    def __init__(self, kernel: Kernel, layers: list[LayerWeights], tree: Tree, unread: np.ndarray) -> None:
        self.kernel, self._addresses, count = kernel, (address := Addresses(kernel)), len(tree.tokens)
        self.rows = rows = rounded_up(len(unread), kernel.panel)
        nodes = count + rows - len(unread)
        nodes_of = np.concatenate([unread, np.arange(count, nodes)])
        panels = nodes_of.reshape(-1, kernel.panel)
        parents, ends, depths = np.arange(-1, nodes - 1), np.arange(1, nodes + 1), np.zeros(nodes, np.int64)
        parents[count:], ends[:count], depths[:count] = -1, tree.ends, tree.depths
        for path, shared, _ in tree.chains.values():
            parents[path[shared]] = path[shared - 1] if shared else -1
        shape = [torch.from_numpy(array) for array in (parents, ends, depths, nodes_of)]
        # Both halves of a head turn by the same angles.
        tables = kernel.rotary_tables(int(depths.max()) + 1)
        halves = (table[0, :, : kernel.variant.head // 2].numpy().T for table in tables)
        angles = [torch.from_numpy(half.take(depths[panels], 1)) for half in halves]

        queries, keys, _, width, wide, *_ = (len(linear.weight) for linear in layers[0].linears)
        rank = max(address.rank_of(linear) for layer in layers for linear in layer.linears)
        at_once = rounded_up(math.ceil(rows / math.ceil(rows / MOST_ROWS)), kernel.panel)
        # A panel sees no more than its first node's ancestors, and all from there to its last.
        most_keys = rounded_up(int((depths[panels[:, 0]] + np.ptp(panels, axis=1)).max()) + 1, 16)
        threads = torch.get_num_threads()
        self.keys_and_values = torch.empty(2, keys // kernel.variant.head, nodes, kernel.padded_head)
        for_every_node = [self.keys_and_values[0].numel()] * 2 + [
            rows * n for n in (queries, queries, keys, keys)
        ]
        widest = rounded_up(max(queries, width, wide, rank), kernel.panel)
        self.struct = _Pass(
            *(address.of(array, torch.int32) for array in shape),
            *map(address.of, angles),
            nodes,
            rows,
            most_keys,
            address.room(threads * most_keys * (4 * kernel.padded_head + 2 * kernel.panel + 1)),
            at_once,
            threads,
            *map(address.of, self.keys_and_values),
            *map(address.room, for_every_node),
            *(address.room(at_once * size) for size in (width, width, wide, wide, wide, width, rank, widest)),
        )


class _Layer(GradientCheckpointingLayer):
    def forward(self, residual: Tensor, weights: LayerWeights, shared: _Shared) -> Tensor:
        tensors = [tensor for linear in weights.linears for tensor in linear[:4]]
        tensors += [norm and norm.weight for norm in weights.norms]
        return _Through.apply(shared, weights, torch.is_grad_enabled(), residual, *tensors)


class _Through(torch.autograd.Function):
    """`tensors` are each linear layer's weight, bias, A and B, and then the norms' weights."""

    @staticmethod
    def forward(
        ctx: Any,
        shared: _Shared,
        weights: LayerWeights,
        keeps: bool,
        residual: Tensor,
        *tensors: Tensor | None,
    ) -> Tensor:
        output, kept, ctx.sizes, ctx.layer = _forward(shared, weights, residual, keeps=keeps)
        ctx.save_for_backward(residual, kept, *tensors)
        ctx.shared, ctx.weights = shared, weights
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, of_output: Tensor) -> Any:
        (residual, kept, *_), kernel, weights = ctx.saved_tensors, ctx.shared.kernel, ctx.weights
        address, gradients, found = Addresses(kernel), _Gradients(), []
        for index, linear in enumerate(weights.linears):
            gradients.linear[index], own = _gradient_of(linear, kernel, address)
            found += own
        # The backward pass takes only sizes from the forward's linear layers, whose casts are gone.
        layer = ctx.layer
        layer.norms, sums = tuple(map(address.norm, weights.norms)), []
        for index, (norm, linear) in enumerate(zip(weights.norms, (3, 3, 0, 1), strict=True)):
            trained = norm is not None and norm.weight.requires_grad
            sums.append(torch.empty(len(residual), layer.linear[linear].outputs) if trained else None)
            gradients.norms[index] = address.of(sums[-1])
        of_residual = empty(residual.shape, residual).copy_(of_output)
        kernel.library.backward(
            *map(byref, (ctx.shared.struct, layer, _laid_out(residual, kept, ctx.sizes), gradients)),
            c_void_p(of_residual.data_ptr()),
        )
        for norm, parts in zip(weights.norms, sums, strict=True):
            found.append(None if parts is None else parts.view(-1, len(norm.weight)).sum(0))
        return None, None, None, of_residual, *found


def _forward(
    shared: _Shared, weights: LayerWeights, residual: Tensor, *, keeps: bool
) -> tuple[Tensor, Tensor, list[int], Any]:
    """Return a layer's output, what is kept for a backward pass, its parts' sizes, and the layer's struct."""
    address, output = Addresses(shared.kernel), empty(residual.shape, residual)
    layer = address.layer(weights)
    sizes = _sizes_kept(shared, layer, keeps)
    kept = empty([sum(sizes)], residual)
    arguments = byref(layer), byref(_laid_out(residual, kept, sizes)), c_void_p(output.data_ptr())
    shared.kernel.library.forward(byref(shared.struct), *arguments)
    return output, kept, sizes, layer


def _sizes_kept(shared: _Shared, layer: Any, keeps: bool) -> list[int]:
    """In words, of each of `_Kept`'s buffers after the input."""
    queries, keys, _, width, wide, *_ = (linear.outputs for linear in layer.linear)
    multiplied = [queries, wide * keeps, wide * keeps, *(linear.rank for linear in layer.linear)]
    words = [width, queries, keys, keys, *(size * shared.kernel.dtype.itemsize // 4 for size in multiplied)]
    return [shared.rows * size for size in words]


def _laid_out(residual: Tensor, kept: Tensor, sizes: list[int]) -> Any:
    starts = accumulate((4 * size for size in sizes), initial=kept.data_ptr())
    addresses = [start if size else None for start, size in zip(starts, sizes, strict=False)]
    return _Kept(residual.data_ptr(), *addresses[:-LINEARS], tuple(addresses[-LINEARS:]))


def _gradient_of(linear: Weights, kernel: Kernel, address: Addresses) -> tuple[Any, list[Tensor | None]]:
    """The struct, and the gradients that it points to: of the weight, the bias, A and B."""
    weight, bias, a, b, scale = linear
    (outputs, inputs), rank = weight.shape, address.rank_of(linear)
    shapes = (outputs, inputs), (outputs,), (inputs, rank), (outputs, rank)
    sums = [
        torch.zeros(shape) if tensor is not None and tensor.requires_grad else None
        for tensor, shape in zip((weight, bias, a, b), shapes, strict=True)
    ]
    transposed = Weights(kernel.transposed(weight), None)
    if a is not None and b is not None:
        transposed = transposed._replace(a=b.T, b=a.T, scale=scale)
    gradient = _LinearGradient(address.linear(transposed), *map(address.of, sums))
    of_a, of_b = (None if total is None or a is None else total[:, : len(a)] for total in sums[2:])
    return gradient, [*sums[:2], None if of_a is None else of_a.T, of_b]
