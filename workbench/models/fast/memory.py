"""Large tensors on a CPU, taken from NumPy's allocator.

glibc before 2.38 cannot put one of torch's aligned tensors into the hole that an equal one has left, so a
training pass grows the heap by nearly twice what it keeps. NumPy's blocks do fit, and ask for huge pages.
"""

import math
import mmap
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64
_FEWEST_BYTES = 2**20


def empty(shape: Sequence[int], like: Tensor) -> Tensor:
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size < _FEWEST_BYTES:
        return like.new_empty(shape)
    block = np.empty(size + _ALIGNMENT, dtype=np.uint8)
    # Aligned as torch's own are: otherwise a BLAS may round differently from run to run.
    start = -block.ctypes.data % _ALIGNMENT
    storage = torch.from_numpy(block[start : start + size]).untyped_storage()
    return like.new_empty(0).set_(storage, 0, shape)  # type: ignore[call-overload]


def reserved(count: int, dtype: torch.dtype) -> Tensor:
    """Room of which little may be used. It takes memory only as it is written, and gives all of it back."""
    if count * dtype.itemsize < 2 * _FEWEST_BYTES:
        return torch.empty(count, dtype=dtype)
    return torch.frombuffer(mmap.mmap(-1, count * dtype.itemsize, access=mmap.ACCESS_COPY), dtype=dtype)


def product(left: Tensor, right: Tensor) -> Tensor:
    return torch.mm(left, right, out=empty((len(left), right.shape[1]), left))
