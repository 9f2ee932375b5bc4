"""Find the largest tensor that some code makes."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class LargestTensor(TorchDispatchMode):
    """Views are not counted, so neither are weights that were there before."""

    bytes = 0
    shape: tuple[int, ...] = ()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if torch.is_tensor(tensor) and not function.is_view and tensor.nbytes > self.bytes:
                self.bytes, self.shape = tensor.nbytes, tuple(tensor.shape)
        return result
