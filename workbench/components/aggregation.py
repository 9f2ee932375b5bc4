"""Denominators. Each sees a whole optimiser step and returns every token's weight in the loss."""

from torch import Tensor

from workbench.core.batch import Batch


def sequence_mean(batch: Batch) -> Tensor:
    """The mean over episodes of each one's token mean: 1 / (B · its length)."""
    counts = batch.mask.sum(1, keepdim=True)
    return batch.mask.double() / (counts * (counts > 0).sum()).clamp(min=1)


def token_mean(batch: Batch) -> Tensor:
    """Every token weighs the same: 1 / the number of tokens."""
    return batch.mask.double() / batch.mask.sum().clamp(min=1)


def constant_length(batch: Batch) -> Tensor:
    """Every token weighs 1 / (B · max_new_tokens), whatever was sampled."""
    return batch.mask.double() / (len(batch) * batch.max_new_tokens)


def sequence_sum(batch: Batch) -> Tensor:
    """The mean over episodes of each one's sum: every token weighs 1 / B."""
    return batch.mask.double() / len(batch)


def group_mean(batch: Batch) -> Tensor:
    """Every group weighs the same, for a loss that belongs to a whole group."""
    tokens = (batch.group[:, None] == batch.group).double() @ batch.mask.sum(1).double()
    groups = len(batch.group[tokens > 0].unique())
    return batch.mask.double() / (tokens * groups).clamp(min=1)[:, None]
