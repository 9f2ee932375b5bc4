"""A critic: a copy of the policy's trainable weights with a value head, and the stage that trains it."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from workbench.components.side_model import SideModel, value_model
from workbench.core.batch import Batch, scatter
from workbench.core.stages import stage
from workbench.core.values import NonNegative, Positive, Share
from workbench.training.columns import trainable_tokens
from workbench.training.context import Context
from workbench.training.defaults import PolicyAdamW
from workbench.training.update import optimise, rows_of_updates


def value_loss(value: Tensor, old: Tensor, target: Tensor, clip: float) -> Tensor:
    """Return PPO's clipped value loss: ½·max((V − target)², (clip(V, V_old ± c) − target)²)."""
    near = torch.clamp(value, old - clip, old + clip)
    return torch.maximum((value - target).square(), (near - target).square()) / 2


def explained_variance(value: Tensor, outcome: Tensor) -> float:
    """Return 1 − Var(outcome − V) / Var(outcome), which is 0 for a constant guess and 1 for a perfect one."""
    if len(outcome) < 2 or outcome.min() == outcome.max():
        return math.nan
    return float(1 - (outcome - value).var() / outcome.var())


class Critic(SideModel):
    """It starts as the policy does."""

    def __init__(self, context: Context, name: str = "critic") -> None:
        super().__init__(context, value_model(context, name))

    def values(self, batch: Batch) -> Tensor:
        return scatter(self.model.values([episode.rows() for episode in batch.episodes]), batch.sampled)

    def update(self, batch: Batch, target: Tensor, clip: float) -> float:
        """Take one optimiser step on the mean loss over the tokens whose target is not NaN, and return that
        loss.
        """
        counted = batch.sampled & ~target.isnan()
        if not counted.any():
            return math.nan

        def loss_of(rows: slice, values: Tensor) -> Tensor:
            values = scatter(values, batch.sampled[rows])
            losses = value_loss(values, batch.value[rows], target[rows].nan_to_num(), clip)
            return (losses * counted[rows]).sum() / counted.sum()

        return self.step(batch, [episode.rows() for episode in batch.episodes], loss_of)[0]


@stage(needs=["value"])
@dataclass
class ActorCritic(PolicyAdamW):
    """AdamW on a critic and on the policy, which stays frozen for the run's first `critic_warmup_share`.

    The critic is fitted to the `value_target` that the credit stage has marked, or else to the reward.
    Its head starts from nothing, so it has a rate of its own; the rest has a multiple of the policy's.
    """

    value_rate_factor: NonNegative = 3.0
    head_rate: Positive = 0.01
    critic_warmup_share: Share = 0.0
    value_clip: Positive = 0.5
    critic: Critic = field(init=False, repr=False, compare=False)
    frozen_steps: int = field(default=0, init=False)

    def start(self, context: Context) -> None:
        super().start(context)
        self.critic = Critic(context)

    def __call__(self, batch: Batch) -> Batch:
        context = batch.context
        # Once the policy has moved it is not frozen again, however the run is lengthened.
        frozen = self.frozen_steps == context.step - 1 and context.progress < self.critic_warmup_share
        self.frozen_steps += frozen
        if len(batch):
            self._fit_critic(batch := context.columns.provided(self, batch))
        if not frozen:
            return self.update(batch, context.step - self.frozen_steps)
        batch.log(learning_rate=0, logprob_gap=optimise(batch[:0], self.optimizer).logged["logprob_gap"])
        return batch.replace(credit=torch.zeros(len(batch)))

    def _fit_critic(self, batch: Batch) -> None:
        context, settings, reward = batch.context, batch.context.settings, batch.per_token(batch.reward)
        counted = trainable_tokens(batch, context.settings) & ~reward.isnan()
        target = batch.columns.get("value_target", reward).masked_fill(~counted, math.nan)
        self.critic.set_rates(context, self.value_rate_factor, self.head_rate)
        losses = [
            self.critic.update(batch[rows], target[rows], self.value_clip)
            for rows in rows_of_updates(batch) * settings.epochs_per_batch
        ]
        explained = explained_variance(batch.value[counted], reward[counted])
        batch.log(value=batch.value, value_loss=torch.tensor(losses).nanmean(), explained_variance=explained)
