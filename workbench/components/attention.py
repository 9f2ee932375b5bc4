"""Attention maps, handed over one layer at a time so that no two layers' are ever held together."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.core.errors import WorkbenchError
from workbench.models.builtin.network import Network
from workbench.models.hardware import memory_for

# Given the index of a sequence, and one layer's [heads, length, length] weights of query on key.
Visit = Callable[[int, Tensor], None]
_MOST_PAIRS = 2**21


class _SeenEnough(Exception):
    """Ends a pass at the last layer that is wanted."""


def attention_layers(network: Network) -> list[torch.nn.Module]:
    def attends(module: torch.nn.Module) -> bool:
        return type(module).__name__.endswith("Attention")

    modules = filter(attends, network.model.modules())
    if found := [module for module in modules if sum(map(attends, module.modules())) == 1]:
        return found
    raise WorkbenchError(f"This {type(network.model).__name__} has no attention layers.")


def visit_attention(
    network: Network, sequences: Sequence[Ids], layers: Collection[int], visit: Visit
) -> None:
    """Call `visit` for each sequence in each of `layers`, from the lowest up. It must keep no map."""
    model, modules, chunk = network.model, attention_layers(network), range(0)

    def seen(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
        if not isinstance(output, tuple) or not isinstance(maps := output[1], Tensor) or maps.ndim != 4:
            raise WorkbenchError("This model does not give its attention weights. Try backend transformers.")
        for row, index in enumerate(chunk):
            visit(index, maps[row, :, : len(sequences[index]), : len(sequences[index])].float())
        if layer == max(layers):
            raise _SeenEnough

    with ExitStack() as held, memory_for("scoring"), torch.no_grad(), network.autocast():
        if (usual := model.config._attn_implementation) != "eager":
            held.callback(model.set_attn_implementation, usual)
            model.set_attn_implementation("eager")
        for layer in layers:
            held.enter_context(modules[layer].register_forward_hook(functools.partial(seen, layer)))
        for chunk in _chunks(sequences):
            # Padding on the right needs no mask: nothing before it can see it.
            width = max(len(sequences[index]) for index in chunk)
            ids = [sequences[index] + (0,) * (width - len(sequences[index])) for index in chunk]
            with suppress(_SeenEnough):
                model.base_model(input_ids=torch.tensor(ids, device=network.device), use_cache=False)


def _chunks(sequences: Sequence[Ids]) -> Iterator[range]:
    size = max(1, _MOST_PAIRS // max(map(len, sequences), default=1) ** 2)
    return (range(start, min(start + size, len(sequences))) for start in range(0, len(sequences), size))
