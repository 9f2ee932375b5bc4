"""Loss terms that several methods share. Each returns unreduced losses."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from workbench.components.aggregation import token_mean
from workbench.core.batch import Batch
from workbench.core.stages import stage
from workbench.core.values import NonNegative, Share

# Log-ratios are bounded before the exponential: bounding afterwards leaves inf × 0 in the gradient.
_LARGEST_LOG_RATIO = 20.0


def bounded(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)


def total(batch: Batch, values: Tensor) -> Tensor:
    """Sum each episode's values over the tokens in the mask, as [B]."""
    return (values * batch.mask).sum(1)


def whole(batch: Batch, values: Tensor) -> Tensor:
    """Sum each episode's values over all its tokens, as [B]. Masked tokens count, but get no gradient."""
    return batch.per_token(values.where(batch.mask, values.detach())).sum(1)


def average(batch: Batch, values: Tensor) -> Tensor:
    """Average each episode's values over all its tokens, as [B]. Masked tokens count, but get no gradient."""
    return whole(batch, values) / batch.length


def same_group(batch: Batch) -> Tensor:
    """Mark, as [B, B], the pairs of different episodes that share a group and both have a reward."""
    scored = ~batch.reward.isnan()
    return ((batch.group[:, None] == batch.group) & scored[:, None] & scored).fill_diagonal_(False)


def imbalance(batch: Batch, kl_weight: float) -> Tensor:
    """Return [B]: A − β·(L − L_ref), less its group's mean, through which no gradient flows.

    It is 0 for every response just where π ∝ π_ref·exp(R/β). Unscorable episodes get 0.
    """
    values = average(batch, batch.credit) - kl_weight * whole(batch, batch.logprob - batch.ref_logprob)
    unscored = batch.reward.isnan()
    gap = values - batch.group_mean(values.detach().masked_fill(unscored, torch.nan))
    batch.log(imbalance=(gap := gap.masked_fill(unscored, 0)))
    return gap


@stage(permits=["skip", "split", "offline"])
def weighted_logprob(batch: Batch) -> Tensor:
    """−A·ℓ: REINFORCE, with no ratio and no clip."""
    return -batch.credit * batch.logprob


def clipped_loss(batch: Batch, log_ratio: Tensor, low: float, high: float) -> Tensor:
    """Return PPO's loss, −min(r·A, clip(r, 1 − low, 1 + high)·A), and log where the clip removes the
    gradient.
    """
    ratio, credit = batch.per_token(bounded(log_ratio).exp()), batch.credit
    batch.log(clipped_low=(credit < 0) & (ratio < 1 - low), clipped_high=(credit > 0) & (ratio > 1 + high))
    return -torch.minimum(ratio * credit, ratio.clamp(1 - low, 1 + high) * credit)


def kl_estimate(logprob: Tensor, ref_logprob: Tensor, estimator: str) -> Tensor:
    """Estimate the KL per token. With d = ℓ − ℓ_ref: k1 = d, k2 = d²/2, k3 = e^(−d) + d − 1."""
    difference = logprob - ref_logprob
    if estimator == "k3":
        return (-bounded(difference)).expm1() + bounded(difference)
    return difference.square() / 2 if estimator == "k2" else difference


@stage(needs=["several_updates"], permits=["skip", "split"])
@dataclass(frozen=True)
class ClippedRatio:
    """PPO's clipped loss on each token's ratio r = π/π_old. For A < 0, `dual_clip` caps it at −c·A."""

    clip_low: Share = 0.2
    clip_high: NonNegative = 0.2
    dual_clip: Annotated[NonNegative, Field(gt=1)] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        loss = clipped_loss(batch, batch.logprob - batch.old_logprob, self.clip_low, self.clip_high)
        if self.dual_clip is None:
            return loss
        return torch.where(batch.credit < 0, torch.minimum(loss, -self.dual_clip * batch.credit), loss)


@dataclass(frozen=True)
class ReferenceKL:
    """β times an estimate of the KL divergence from the starting model, on every token."""

    kl_weight: NonNegative = 0.04
    kl_estimator: Literal["k1", "k2", "k3"] = "k3"

    @property
    def needs(self) -> set[str]:
        return {"ref_logprob"} if self.kl_weight else set()

    @property
    def permits(self) -> set[str]:
        return {"split"} if self.kl_weight else {"split", "skip"}

    def __call__(self, batch: Batch) -> Tensor:
        if not self.kl_weight:
            return torch.zeros_like(batch.logprob)
        return self.kl_weight * kl_estimate(batch.logprob, batch.ref_logprob, self.kl_estimator)


@dataclass(frozen=True)
class EntropyBonus:
    """−c·H on every token."""

    entropy_weight: NonNegative = 0.001

    @property
    def needs(self) -> set[str]:
        return {"live_entropy"} if self.entropy_weight else set()

    @property
    def permits(self) -> set[str]:
        return {"split"} if self.entropy_weight else {"split", "skip"}

    def __call__(self, batch: Batch) -> Tensor:
        return -self.entropy_weight * (batch.live_entropy if self.entropy_weight else batch.logprob.detach())


@dataclass(frozen=True)
class MeanEntropyBonus(EntropyBonus):
    """−c times the token mean of H."""

    aggregate = staticmethod(token_mean)
