"""Credit and denominators in which TRL's GRPOTrainer differs from the papers' methods."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.components.rewards import parts_in
from workbench.core.batch import Batch
from workbench.core.stages import stage
from workbench.core.values import PositiveShare

STD_EPSILON = 1e-4


def _batch_std(values: Tensor) -> Tensor:
    return values[~values.isnan()].std().nan_to_num(0)


@stage(needs=["several_samples"])
def over_batch_deviation(batch: Batch) -> Tensor:
    """A = (R − the group's mean) / (the whole batch's deviation + ε)."""
    return (batch.reward - batch.group_mean(batch.reward)) / (_batch_std(batch.reward) + STD_EPSILON)


@stage(needs=["several_samples"])
def each_reward_standardised(batch: Batch) -> Tensor:
    """GDPO: the weighted sum of each reward's z-score in its group, standardised over the batch."""
    rewards, is_unscorable = batch.context.rewards, batch.reward.isnan()
    parts = parts_in(batch, rewards.labels).T if batch.context.settings.rewards else batch.reward[None]
    z_scores = [
        weight * (part - batch.group_mean(part)) / (batch.group_std(part) + STD_EPSILON)
        for weight, part in zip(rewards.weights, parts.masked_fill(is_unscorable, torch.nan), strict=True)
    ]
    summed = torch.stack(z_scores).nansum(0).masked_fill(is_unscorable, torch.nan)
    return (summed - summed.nanmean()) / (_batch_std(summed) + STD_EPSILON)


@dataclass(frozen=True)
class HighEntropyCredit:
    """Only the share of tokens with the highest entropy keep their credit. All stay in the denominator."""

    keep_share: PositiveShare = 0.2

    def __call__(self, batch: Batch) -> Batch:
        if not batch.mask.any():
            return batch
        least = batch.entropy[batch.mask].quantile(1 - self.keep_share)
        return batch.replace(credit=batch.credit * (batch.entropy >= least))


def mean_over_all_episodes(batch: Batch) -> Tensor:
    """1 / (B · its length), where B also counts the episodes that are masked whole."""
    return batch.mask.double() / (len(batch) * batch.mask.sum(1, keepdim=True)).clamp(min=1)
