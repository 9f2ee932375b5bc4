"""A pretend accelerator. Every model moves to it, and decodes as on CUDA, from the paged cache.

Its tensors are the CPU's, marked. As a GPU's do, they refuse to meet the host's, or NumPy. Each time that the
host would wait for one is counted, and is an error inside a model's body. Backward passes are not watched.
A model that does not take the tuned path is an error too.
"""

import sys
from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from workbench.models.builtin import network
from workbench.models.fast.cuda import kernels, pages, reader

DEVICE = torch.device("cpu", 0)
_READS = {"item", "tolist", "equal", "allclose", "nonzero", "masked_select", "unique", "bincount"}
_READS |= {"__bool__", "__int__", "__float__", "__index__"}
# These take the host's indices, values or shapes.
_MIXES = {"__getitem__", "__setitem__", "__set__", "copy_", "view_as", "expand_as"}
_MIXES |= {"_has_compatible_shallow_copy_type"}
_UNWATCHED = ("torch.optim", "torch.nn.utils", "torch.autograd", "torch._tensor", "copy", __name__)


class DeviceMistake(BaseException):
    """No `except Exception` may turn it into a slower path."""


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "is_on_the_accelerator", False)


def put_there(tensor):
    tensor.untyped_storage().is_on_the_accelerator = True
    return tensor


class Accelerator(TorchFunctionMode):
    def __init__(self, patch):
        super().__init__()
        self.syncs, self.passes, self.networks, self._in_a_body = Counter(), 0, 0, 0
        to, twin_of, choose = torch.nn.Module.to, reader.twin_of, network.Network._choose

        def moved(module, target=None, **options):
            return to(module, DEVICE if target == "cpu" else target, **options)

        def watched_twin(*arguments):
            body = twin_of(*arguments)
            body._forward_pre_hooks, body._forward_hooks = {0: self._enter}, {0: self._leave}
            body._forward_hooks_always_called = {0: True}
            return body

        def chosen(own, candidates):
            path, found = choose(own, candidates)
            assert (own.device, path) == (DEVICE, "native"), own.ruled_out
            self.networks += 1
            return path, found

        def paged(model):
            return {"native": [lambda: reader.PagedReader(model, captured=False)], "fast": []}

        patch.setattr(torch.nn.Module, "to", moved)
        patch.setattr("workbench.models.fast.reader.twin_of", watched_twin)
        patch.setattr(reader, "twin_of", watched_twin)
        patch.setattr(network.Network, "_choose", chosen)
        patch.setattr(network, "_tuned_candidates", paged)
        _without_triton(patch)

    def _enter(self, *_):
        self.passes, self._in_a_body = self.passes + 1, self._in_a_body + 1

    def _leave(self, *_):
        self._in_a_body -= 1

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu"):
            return self._moved(function, name, arguments, options)
        tensors = [one for one in tree_leaves([arguments, options]) if isinstance(one, Tensor)]
        there = [one for one in tensors if is_there(one)]
        if there and (place := _caller()):
            self._check(name, place, arguments, tensors, there)
        result = function(*arguments, **options)
        device = options.get("device")
        if name in ("__setitem__", "copy_", "__set__", "view_as", "expand_as"):
            return result
        if torch.device(device) == DEVICE if device is not None else there:
            for one in tree_leaves(result):
                if isinstance(one, Tensor):
                    put_there(one)
        return result

    def _check(self, name, place, arguments, tensors, there):
        if name in ("numpy", "__array__"):
            raise DeviceMistake(f"{place} gives NumPy a tensor that is on the accelerator.")
        indexes = name in ("__getitem__", "__setitem__")
        if indexes and not is_there(arguments[0]) and any(map(is_there, _tensors(arguments[1]))):
            raise DeviceMistake(f"{place} indexes the host's tensor by the accelerator's.")
        if name not in _MIXES and any(one.ndim and not is_there(one) for one in tensors):
            raise DeviceMistake(f"{place} calls {name} on tensors of two devices.")
        if name in _READS or (indexes and any(one.dtype == torch.bool for one in _tensors(arguments[1]))):
            self._sync(place)

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getter.__self__.__name__
        if not is_there(tensor):
            return value
        if name == "grad" and value is not None:
            return put_there(value)
        return {"device": DEVICE, "is_cpu": False}.get(name, value)

    def _moved(self, function, name, arguments, options):
        tensor, *rest = arguments
        was_there = goes_there = is_there(tensor)
        for target in ["cpu"] if name == "cpu" else [*rest, options.get("device")]:
            if isinstance(target, Tensor):
                goes_there = is_there(target)
            elif isinstance(target, str | torch.device):
                goes_there = torch.device(target) == DEVICE
        result = function(*arguments, **options)
        if was_there != goes_there:
            if not (place := _caller()):
                return put_there(result.clone())
            result = result.clone()
            if was_there:
                self._sync(place)
        elif not options.get("copy") and result.dtype == tensor.dtype:
            return tensor
        return put_there(result) if goes_there else result

    def _sync(self, place):
        if self._in_a_body:
            raise DeviceMistake(f"{place} waits for the accelerator inside a model's body.")
        self.syncs[place] += 1


def _tensors(index):
    return [one for one in tree_leaves(index) if isinstance(one, Tensor)]


def _caller():
    """Its file and line. None inside torch's optimisers, which ask C++ for a tensor's real device."""
    frame = sys._getframe(1)
    while frame.f_globals["__name__"] in (__name__, "torch.overrides") and frame.f_code.co_name[0] == "_":
        frame = frame.f_back
    module = frame.f_globals["__name__"]
    return None if module.startswith(_UNWATCHED) else f"{module}:{frame.f_lineno}"


def _without_triton(patch):
    """Its interpreter is too slow for whole runs. test_paged.py holds the kernels to the same results."""
    caches, add_slab = {}, pages.PagedCache._add_slab

    def added(cache):
        add_slab(cache)
        if len(cache.slabs) == 1:
            caches[cache.slabs[0].data_ptr()] = {}

    def rows_of(cache):
        return caches[cache.untyped_storage().data_ptr()].setdefault(cache.storage_offset(), {})

    def store(cache, places, key, value):
        with torch._C.DisableTorchFunction():
            assert all(map(is_there, (cache, places, key, value)))
            rows_of(cache).update(zip(places.tolist(), torch.stack([key, value], 1).float(), strict=True))

    def attend(query, cache, table, slots, positions, scale, cap, window):
        with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False):
            assert all(map(is_there, (query, table, slots, positions))) and not cap and not window
            seen = torch.arange(table.shape[1]) <= positions[:, None]
            places, index = table[slots].where(seen, table[slots, :1]).unique(return_inverse=True)
            stored = rows_of(cache)
            key, value = torch.stack([stored[one] for one in places.tolist()])[index].permute(2, 0, 3, 1, 4)
            output = torch.nn.functional.scaled_dot_product_attention(
                query[:, :, None].float(), key, value, seen[:, None, None], scale=scale, enable_gqa=True
            )
            return put_there(output[:, :, 0].to(cache.dtype))

    patch.setattr(pages.PagedCache, "_add_slab", added)
    patch.setattr(kernels, "store", store)
    patch.setattr(kernels, "attend", attend)
