"""Statistics of the values that share a key, given for each value. NaN is left out."""

import math

from torch import Tensor

from workbench.core.errors import WorkbenchError


def size_by(keys: Tensor, values: Tensor) -> Tensor:
    return _reduce(keys, (~values.isnan()).double(), "sum")


def mean_by(keys: Tensor, values: Tensor) -> Tensor:
    """Give each value the mean of those with its key. Equal values give exactly that value."""
    values = values.double()
    lowest = _reduce(keys, values.nan_to_num(math.inf), "amin")
    return lowest + _reduce(keys, (values - lowest).nan_to_num(0), "sum") / size_by(keys, values)


def std_by(keys: Tensor, values: Tensor) -> Tensor:
    """Give each value the standard deviation (n − 1) of those with its key.

    It is exactly 0 for ties and lone values.
    """
    squares = (values.double() - mean_by(keys, values)).nan_to_num(0).square()
    return (_reduce(keys, squares, "sum") / (size_by(keys, values) - 1).clamp(min=1)).sqrt()


def _reduce(keys: Tensor, values: Tensor, how: str) -> Tensor:
    if values.shape != keys.shape:
        raise WorkbenchError(f"Group statistics take one value per episode, not {list(values.shape)}.")
    distinct, index = keys.unique(return_inverse=True)
    return values.new_zeros(len(distinct)).scatter_reduce(0, index, values, how, include_self=False)[index]
