"""The processes of one run, one for each device, and what they exchange through torch.distributed."""

import functools
import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from workbench.core.episode import Row, Sample
from workbench.models.protocols import Request

_VALUES_PER_MESSAGE = 2**24
# The others wait while the first runs a slow environment. A process that dies is noticed at once.
_PATIENCE = timedelta(days=30)
_RECORDS: dict[str, Any] = {"row": Row, "request": Request, "sample": Sample}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}


class Devices:
    """Its groups are its own: the default one belongs to vLLM, and a notebook may make many runs."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        distributed: Any = torch.distributed
        self.rank, self.size, self._store = rank, size, store
        options = distributed.ProcessGroupGloo._Options()
        options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = _PATIENCE
        self._gloo = distributed.ProcessGroupGloo(distributed.PrefixStore("cpu", store), rank, size, options)

    @functools.cached_property
    def _nccl(self) -> Any:
        distributed: Any = torch.distributed
        return distributed.ProcessGroupNCCL(
            distributed.PrefixStore("cuda", self._store), self.rank, self.size
        )

    def share_of(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def broadcast(self, value: Any = None, root: int = 0) -> Any:
        """Return the root's `value` on every device."""
        message = _encoded(value) if self.rank == root else torch.zeros(0, dtype=torch.uint8)
        self._gloo.broadcast(length := torch.tensor([len(message)]), root).wait()
        self._gloo.broadcast(message.resize_(int(length)), root).wait()
        return value if self.rank == root else _decoded(message)

    def gather(self, value: Any) -> list[Any]:
        """Return every device's `value`, by rank."""
        return [self.broadcast(value, root) for root in range(self.size)]

    @torch.no_grad()
    def share_weights(self, weights: list[Tensor]) -> None:
        for tensors, flat in _joined(weights):
            (self._nccl if flat.is_cuda else self._gloo).broadcast(flat, 0).wait()
            if self.rank:
                _copy_back(flat, tensors)

    @torch.no_grad()
    def sum_gradients(self, weights: list[Tensor]) -> None:
        """Give the first device the sum. Loss weights span the whole update, so nothing is averaged."""
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        for tensors, flat in _joined(gradients):
            (self._nccl if flat.is_cuda else self._gloo).reduce(flat, 0).wait()
            if not self.rank:
                _copy_back(flat, tensors)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = None if self.rank else gradient


def _encoded(value: Any) -> Tensor:
    """Write a value as safetensors, so that nothing is pickled. One of its tensors holds the structure."""
    tensors: dict[str, Tensor] = {}

    def tagged(item: Any) -> Any:
        if isinstance(item, Tensor | np.ndarray):
            tensors[key := str(len(tensors))] = torch.as_tensor(item).detach().clone()
            return ["tensor" if isinstance(item, Tensor) else "array", key]
        if isinstance(item, list | tuple):
            is_flat = all(isinstance(member, int | float) for member in item)
            return [_TAGS.get(type(item), "tuple"), item if is_flat else list(map(tagged, item))]
        return item

    tensors["structure"] = _as_tensor(json.dumps(tagged(value), default=int).encode())
    return _as_tensor(save(tensors))


def _decoded(message: Tensor) -> Any:
    tensors = load(message.numpy().tobytes())

    def untagged(item: Any) -> Any:
        if not isinstance(item, list):
            return item
        tag, contents = item
        if tag in ("tensor", "array"):
            return tensors[contents] if tag == "tensor" else tensors[contents].numpy()
        members = tuple(map(untagged, contents))
        return _RECORDS[tag](*members) if tag in _RECORDS else members

    return untagged(json.loads(tensors["structure"].numpy().tobytes()))


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _joined(tensors: list[Tensor]) -> Iterator[tuple[list[Tensor], Tensor]]:
    run: list[Tensor] = []
    size = 0
    for place, tensor in enumerate(tensors, start=1):
        run.append(tensor)
        size += tensor.numel()
        if size >= _VALUES_PER_MESSAGE or place == len(tensors):
            yield run, torch.cat([member.flatten() for member in run])
            run, size = [], 0


def _copy_back(flat: Tensor, tensors: list[Tensor]) -> None:
    for tensor, values in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.data.copy_(values.view_as(tensor))  # Unnoticed by a graph that awaits its backward pass.
