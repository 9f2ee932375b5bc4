"""Thinkless: learn when to think, with the choice of mode weighted apart from the rest (Fang et al. 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.components.advantages import centred_or_alone
from workbench.components.aggregation import token_mean
from workbench.components.losses import MeanEntropyBonus, ReferenceKL
from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.stages import stage
from workbench.core.values import Count, NonNegative, Share
from workbench.methods.policy_gradient.grpo import GRPO
from workbench.models.fast.tree import shared_length
from workbench.tasks.sums import SHORT, THINK
from workbench.training.context import Context


def begins_with(batch: Batch, tag: str) -> Tensor:
    return torch.tensor(
        [episode.response.lstrip().startswith(tag) for episode in batch.episodes], dtype=torch.bool
    )


@stage(needs=["correct"])
@dataclass(frozen=True)
class ModeReward:
    """R = 1 if right and short, `thinking_reward` if right after thinking, and −1 if wrong or in no mode."""

    thinking_reward: Share = 0.5

    def start(self, context: Context) -> None:
        """`Decoupled` is checked here, since a replay starts it with no tokenizer."""
        text, weights = context.models.text, context.method.stage("aggregate")
        if text.response(()):
            raise WorkbenchError(f"This model's chat template writes {THINK} itself, which leaves no choice.")
        needed = 1 + shared_length(text.encode(SHORT), text.encode(THINK))
        if isinstance(weights, Decoupled) and weights.mode_tokens < needed:
            raise WorkbenchError(
                f"This model's tokenizer tells {SHORT} from {THINK} only at token {needed}. Set mode_tokens "
                f"to {needed}, or use a built-in model with task sums."
            )

    def __call__(self, batch: Batch) -> Tensor:
        short, thinks = begins_with(batch, SHORT), begins_with(batch, THINK)
        batch.log(thinks=thinks, thinking_share=thinks.double().mean())
        batch.mark(modeless=~(short | thinks))
        return self.rewards(batch.correct, short, thinks)

    def rewards(self, correct: Tensor, short: Tensor, thinks: Tensor) -> Tensor:
        return (short + self.thinking_reward * thinks.double()).where(correct & (short | thinks), -1)

    def observe(self, batch: Batch) -> None:
        first = batch.context.record.rewarded[0]
        if batch.context.step == 1 and first.columns["modeless"].all():
            raise WorkbenchError(
                f"No response began with {SHORT} or {THINK}. thinkless needs a model that knows both "
                "modes, such as a built-in one with task sums."
            )


@dataclass(frozen=True)
class Decoupled:
    """α × the mean loss of choosing a mode, plus the mean over all later tokens.

    The choice is the first `mode_tokens`: as many as it takes to tell the two tags apart.
    """

    mode_weight: NonNegative = 0.1
    mode_tokens: Count = 1

    def __call__(self, batch: Batch) -> Tensor:
        chooses = torch.arange(batch.mask.shape[1]) < self.mode_tokens
        mode, rest = (token_mean(batch.replace(mask=batch.mask & part)) for part in (chooses, ~chooses))
        return self.mode_weight * self.mode_tokens * mode + rest


@dataclass(frozen=True)
class _TokenMeanKL(ReferenceKL):
    aggregate = staticmethod(token_mean)


THINKLESS = GRPO.replace(
    name="thinkless", penalties=[_TokenMeanKL(kl_weight=1e-3), MeanEntropyBonus()]
).replace(
    name="thinkless",
    reward=ModeReward(),
    credit=centred_or_alone,
    aggregate=Decoupled(),
    card=Card(
        paper="Thinkless: LLM Learns When to Think",
        link="https://arxiv.org/abs/2505.13379",
        fidelity="paper",
        claim=Claim("length", "lower", baseline="thinkless", baseline_with={"thinking_reward": 1.0}),
        symptoms=("answers grow too long",),
    ),
)
