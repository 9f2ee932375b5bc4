"""Weights out to the replicas and gradients back, through gloo on CPUs and NCCL on GPUs."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

_VALUES_PER_MESSAGE = 2**24
_PATIENCE = timedelta(minutes=5)


class Collective:
    """A group of its own: the default one belongs to vLLM, and a notebook may make many runs."""

    def __init__(self, meeting: str, rank: int, size: int, weights: list[Tensor]) -> None:
        distributed: Any = torch.distributed
        self._rank, self._weights = rank, weights
        store = distributed.FileStore(meeting, size)
        if weights[0].is_cuda:
            self._group = distributed.ProcessGroupNCCL(store, rank, size)
        else:
            options = distributed.ProcessGroupGloo._Options()
            options._devices = [distributed.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
            options._timeout = _PATIENCE
            self._group = distributed.ProcessGroupGloo(store, rank, size, options)

    @torch.no_grad()
    def share_weights(self) -> None:
        for weights, flat in _joined(self._weights):
            self._group.broadcast(flat, 0).wait()
            if self._rank:
                _copy_back(flat, weights)

    @torch.no_grad()
    def sum_gradients(self) -> None:
        """The first process gets the sum. Loss weights span the whole update, so nothing is averaged."""
        for weight in self._weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        for gradients, flat in _joined([w.grad for w in self._weights if w.grad is not None]):
            self._group.reduce(flat, 0).wait()
            if not self._rank:
                _copy_back(flat, gradients)
        if self._rank:
            for weight in self._weights:
                weight.grad = None


def _joined(tensors: list[Tensor]) -> Iterator[tuple[list[Tensor], Tensor]]:
    run: list[Tensor] = []
    size = 0
    for place, tensor in enumerate(tensors, start=1):
        run.append(tensor)
        size += tensor.numel()
        if size >= _VALUES_PER_MESSAGE or place == len(tensors):
            yield run, torch.cat([one.flatten() for one in run])
            run, size = [], 0


def _copy_back(flat: Tensor, tensors: list[Tensor]) -> None:
    for tensor, values in zip(tensors, flat.split([one.numel() for one in tensors]), strict=True):
        tensor.data.copy_(values.view_as(tensor))  # Unnoticed by a graph that awaits its backward pass.
