"""Ways of choosing episodes that several methods share."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from workbench.core.batch import Batch


def quota(share: float, count: int) -> int:
    """Return ⌈share · count⌉, such that 0.28 · 25 gives 7 despite its rounding."""
    return math.ceil(round(share * count, 9))


def of_groups(batch: Batch, groups: Iterable[Tensor]) -> Batch:
    """Return the episodes in these rows, which may be none."""
    return batch[[row for rows in groups for row in rows.tolist()]]


def within_groups(batch: Batch, pick: Callable[[Tensor], Tensor]) -> Batch:
    """Keep those of each group's scorable episodes that `pick` chooses by their rewards."""
    scored = batch[~batch.reward.isnan()]
    kept = [rows[pick(scored.reward[rows])] for rows in scored.groups()]
    return scored[torch.cat(kept).sort().values] if kept else scored
