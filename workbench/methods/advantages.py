"""Credit arithmetic that several methods share. NaN, an unscorable episode, stays out of statistics."""

import torch
from torch import Tensor

from workbench.training.batch import Batch


def leave_one_out(batch: Batch, values: Tensor) -> Tensor:
    """v − mean of the group's other v = G/(G − 1) · (v − mean). 0 in a group of one."""
    size = batch.group_size(values)
    return (values - batch.group_mean(values)) * size / (size - 1).clamp(min=1)


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """(x − mean) / √(var + 1e-8) over the tokens in `mask`, with the unbiased variance."""
    chosen = values[mask & ~values.isnan()]
    if len(chosen) < 2 or chosen.min() == chosen.max():
        return torch.zeros_like(values)
    return (values - chosen.mean()) / (chosen.var() + 1e-8).sqrt()


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """G_t = r_t + γ · G_{t+1}, along the tokens of [B, T]."""
    returns = rewards.clone()
    for position in reversed(range(rewards.shape[1] - 1)):
        returns[:, position] += gamma * returns[:, position + 1]
    return returns


def on_last_token(batch: Batch, values: Tensor) -> Tensor:
    """[B, T], with each episode's value on its last token."""
    return torch.zeros(batch.mask.shape, dtype=values.dtype).scatter(
        1, batch.length[:, None] - 1, values[:, None]
    )
