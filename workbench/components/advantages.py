"""Credit arithmetic that several methods share. NaN, an unscorable episode, stays out of statistics."""

import torch
from torch import Tensor

from workbench.core import statistics
from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError


def leave_one_out(batch: Batch, values: Tensor) -> Tensor:
    """Subtract the mean of the group's other values: G/(G − 1) · (v − mean), or 0 in a group of one."""
    size = batch.group_size(values)
    return (values - batch.group_mean(values)) * size / (size - 1).clamp(min=1)


def centred_or_alone(batch: Batch) -> Tensor:
    """A = R − mean(R). A group of one keeps its reward."""
    return batch.reward - batch.group_mean(batch.reward).where(batch.group_size(batch.reward) > 1, 0)


def centred_by(keys: Tensor, values: Tensor, *, standardise: bool = False) -> Tensor:
    """Subtract the mean of the values with the same key, and if asked divide by their deviation + 1e-6.

    A lone value gives 0.
    """
    centred = values - statistics.mean_by(keys, values)
    return centred / (statistics.std_by(keys, values) + 1e-6) if standardise else centred


def whiten(values: Tensor, mask: Tensor) -> Tensor:
    """Standardise the tokens in `mask`: (x − mean) / √(var + 1e-8), with the unbiased variance."""
    chosen = values[mask & ~values.isnan()]
    if len(chosen) < 2 or chosen.min() == chosen.max():
        return torch.zeros_like(values)
    return (values - chosen.mean()) / (chosen.var() + 1e-8).sqrt()


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """Discount [B, T] rewards along the tokens: G_t = r_t + γ · G_{t+1}."""
    returns = rewards.clone()
    for position in reversed(range(rewards.shape[1] - 1)):
        returns[:, position] += gamma * returns[:, position + 1]
    return returns


def on_last_token(batch: Batch, values: Tensor) -> Tensor:
    """Put each episode's value on its last token, as [B, T]."""
    return torch.zeros(batch.mask.shape, dtype=values.dtype).scatter(
        1, batch.length[:, None] - 1, values[:, None]
    )


def kl_needs(kl_weight: float) -> set[str]:
    """Return what a stage must declare for `token_rewards` or `reward_less_kl`."""
    return {"old_logprob", "ref_logprob"} if kl_weight else set()


def token_rewards(batch: Batch, reward: Tensor, kl_weight: float) -> Tensor:
    """Give [B, T] rewards: R on the last token, less β · (ℓ_old − ℓ_ref) on each.

    With β = 0 neither column is read.
    """
    rewards = on_last_token(batch, reward)
    return rewards - kl_weight * (batch.old_logprob - batch.ref_logprob) if kl_weight else rewards


def binary_reward(batch: Batch, who: str) -> Tensor:
    reward = batch.reward
    if not ((reward == 0) | (reward == 1) | reward.isnan()).all():
        raise WorkbenchError(f"{who} needs rewards of exactly 0 or 1. Try rewards=correctness.")
    return reward


def reward_less_kl(batch: Batch, kl_weight: float) -> Tensor:
    """Return R − β · Σ_t (ℓ_old − ℓ_ref). With β = 0 neither column is read."""
    return (
        batch.reward - kl_weight * (batch.old_logprob - batch.ref_logprob).sum(1)
        if kl_weight
        else batch.reward
    )


def covariance(batch: Batch) -> Tensor:
    """Return [B, T]: (A − mean A)·(ℓ − mean ℓ), over the batch's tokens. Entropy falls where it is high."""
    credit, logprob = (values - values[batch.mask].mean() for values in (batch.credit, batch.old_logprob))
    return (credit * logprob).where(batch.mask, 0)


def step_ends(batch: Batch) -> Tensor:
    """Mark the last token of each reasoning step, as [B, T]."""
    following = batch.step_index.where(batch.sampled, -1).roll(-1, 1)
    following[:, -1] = -1
    return batch.sampled & (following != batch.step_index)


def step_progress(batch: Batch, value: Tensor, outcome: Tensor) -> Tensor:
    """Return [B, T]: V_(j+1) − V_j on the tokens of step j, given V_j on them. The last V is `outcome`."""
    index = batch.step_index.long()
    after = outcome[:, None].repeat(1, index.shape[1]).double()
    rows, places = (batch.sampled & (index > 0)).nonzero().T
    after[rows, index[rows, places] - 1] = value[rows, places].double()
    return batch.per_token(after.gather(1, index) - value)


def same_answer(batch: Batch) -> Tensor:
    """Mark, as [B, B], the pairs of one group that give the same answer.

    An episode with no answer agrees only with itself.
    """
    alike = (batch.group[:, None] == batch.group) & (batch.cluster[:, None] == batch.cluster)
    return (alike & (batch.cluster > 0)).fill_diagonal_(True)
