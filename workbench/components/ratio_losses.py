"""Objectives that weigh a ratio otherwise than PPO's clip on each token does, as TRL defines them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from workbench.components.losses import ClippedRatio, ReferenceKL, average, bounded, total
from workbench.core.batch import Batch
from workbench.core.stages import stage
from workbench.core.values import Positive

Level = Literal["token", "sequence"]
_LEAST_LOG_RATIO = math.log(1e-8)


def log_ratio(batch: Batch, level: Level) -> Tensor:
    """Return [B, T]: each token's log π/π_old, or on every token the mean over its sequence."""
    of_tokens = batch.logprob - batch.old_logprob
    return bounded(of_tokens if level == "token" else batch.per_token(average(batch, of_tokens)))


@dataclass(frozen=True)
class ClippedSequenceRatio(ClippedRatio):
    """PPO's clipped loss on s = exp(mean_t (ℓ − ℓ_old)), as in GSPO."""

    def __call__(self, batch: Batch) -> Tensor:
        averaged = batch.replace(logprob=batch.old_logprob + log_ratio(batch, "sequence"))
        loss = super().__call__(averaged)
        batch.log(**averaged.logged)
        return loss


@stage(permits=["skip", "split"])
@dataclass(frozen=True)
class CappedWeight:
    """CISPO: −sg(min(r, cap))·A·ℓ. The weight is clipped, so no token loses its gradient."""

    weight_cap: Positive = 5.0
    ratio_level: Level = "token"

    def __call__(self, batch: Batch) -> Tensor:
        ratio = log_ratio(batch, self.ratio_level).detach().exp()
        batch.log(weight_capped=ratio > self.weight_cap)
        return -ratio.clamp(max=self.weight_cap) * batch.credit * batch.logprob


@stage(permits=["skip", "split"])
@dataclass(frozen=True)
class SoftGate:
    """SAPO: −A·(4/τ)·σ(τ·(r − 1)), with one τ for A > 0 and another for the rest."""

    tau_positive: Positive = 1.0
    tau_negative: Positive = 1.05
    ratio_level: Level = "token"

    def __call__(self, batch: Batch) -> Tensor:
        tau = torch.where(batch.credit > 0, self.tau_positive, self.tau_negative)
        return -batch.credit * 4 / tau * (tau * (log_ratio(batch, self.ratio_level).exp() - 1)).sigmoid()


@stage(permits=["skip", "split"])
@dataclass(frozen=True)
class GammaWeight:
    """VESPO: −sg(w^k·exp(λ·(1 − w)))·A·ℓ, for the whole sequence's ratio w. The sign of A picks k and λ."""

    k_positive: Positive = 2.0
    lambda_positive: Positive = 3.0
    k_negative: Positive = 3.0
    lambda_negative: Positive = 2.0

    def __call__(self, batch: Batch) -> Tensor:
        log_w = bounded(total(batch, log_ratio(batch, "token").detach())).clamp(min=_LEAST_LOG_RATIO)[:, None]
        k = torch.where(batch.credit >= 0, self.k_positive, self.k_negative)
        decay = torch.where(batch.credit >= 0, self.lambda_positive, self.lambda_negative)
        return -(k * log_w + decay * (1 - log_w.exp())).exp() * batch.credit * batch.logprob


@dataclass(frozen=True)
class WeightedReferenceKL(ReferenceKL):
    """β·r·k3. With the ratio's own gradient, that of the estimate is the KL's (DeepSeek-V3.2)."""

    def __call__(self, batch: Batch) -> Tensor:
        return super().__call__(batch) * log_ratio(batch, "token").exp()
