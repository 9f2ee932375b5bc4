"""The update that trains reward models on a method's own loss, and leaves the policy as it is."""

import dataclasses
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from workbench.components.ranking import RatesResponses
from workbench.components.run_reward import SCORE, Embedder, RewardModel, members_of, rated_row
from workbench.components.side_model import SideModel
from workbench.core.batch import Batch
from workbench.core.errors import BadStepError, WorkbenchError
from workbench.core.values import Positive
from workbench.models.host import copy_of
from workbench.models.protocols import Units
from workbench.models.sources import locate
from workbench.training.columns import trainable_tokens
from workbench.training.context import Context
from workbench.training.update import loss_of, loss_weights, usual_epochs


def rated_units(batch: Batch) -> Units:
    """Return each group's rows. A reward model judges text, so responses are tokenised anew."""
    context, episodes = batch.context, batch.episodes
    rows = [
        rated_row(
            context.rollouts.prompt_ids(episode.problem), context.models.text.reply_ids(episode.response)
        )
        for episode in episodes
    ]
    return [[rows[row] for row in members.tolist()] for members in batch.groups()]


def values_of(model: RewardModel, batch: Batch) -> Tensor:
    """Return the model's values as [B, heads], with no gradient."""
    with batch.context.rollouts.stopwatch.phase("score"):
        return model.values(rated_units(batch))[torch.cat(batch.groups()).argsort()].double()


class Scorer(SideModel):
    """A reward model that starts from the policy's weights."""

    model: RewardModel

    def __init__(self, context: Context, heads: int = 1) -> None:
        context.task.require_single_turns("A reward model")
        policy = context.models.policy
        super().__init__(context, RewardModel(policy, copy_of(policy.weights), heads))

    def update(self, batch: Batch) -> tuple[float, float]:
        """Take one optimiser step, in which loss terms see `batch.rating`.

        Returns the loss and the gradient's norm.
        """
        context, groups = batch.context, batch.groups()
        weights = loss_weights(context.method, batch, trainable_tokens(batch, context.settings))

        def loss(span: slice, values: Tensor) -> Tensor:
            rows = torch.cat(groups[span])
            micro = batch[rows]
            micro = dataclasses.replace(micro, columns=micro.columns | {"rating": values.squeeze(1)})
            try:
                return loss_of(context.method, micro, weights.of(rows))
            except BadStepError:
                raise
            except WorkbenchError as error:
                why = f"{context.method.name} trains a reward model, so its loss must be one of `rating`."
                raise WorkbenchError(f"{why} {error}") from None

        return self.step(batch, rated_units(batch), loss)


class Embeddings:
    """The frozen last states of a run's reward model, or of the start. `head` reads its reward off them."""

    def __init__(self, context: Context, run: str | None) -> None:
        context.task.require_single_turns("A reward model")
        policy, body = context.models.policy, copy_of(context.models.start.weights)
        weights = dict(body)
        if run is not None:
            source = locate(run)
            weights = members_of(source)[0] if source.holds_a_reward_model else {}
            fits = all(
                name in weights and weights[name].shape == weight.shape for name, weight in body.items()
            )
            if not fits or source.base is None or source.base.identity != context.models.source.identity:
                raise WorkbenchError(
                    f"{run} must be a reward model's run, with this run's model and lora_rank."
                )
        self._model = Embedder(
            policy, {name: weights[name].to(weight.device) for name, weight in body.items()}
        )
        self.head = weights.get(SCORE, torch.zeros(self._model.width)) * self._model.size

    def __call__(self, batch: Batch) -> Tensor:
        return values_of(self._model, batch).float()

    def with_head(self, head: Tensor) -> dict[str, Tensor]:
        return self._model.frozen(head / self._model.size)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore nothing, since this model never changes."""


@dataclass
class RewardAdamW(RatesResponses):
    """AdamW on a copy of the policy with a head, which starts from nothing and so has a rate of its own."""

    head_rate: Positive = 0.003
    scorers: list[Scorer] = field(init=False, repr=False, compare=False)

    def start(self, context: Context) -> None:
        self.scorers = [Scorer(context)]
        context.models["reward_model"] = self.scorers[0].model

    def head_weights(self) -> Tensor:
        """Return the weights by which the heads add up to one reward."""
        return torch.ones(1, dtype=torch.float64)

    def rate_responses(self, batch: Batch) -> Tensor:
        return self._ratings(batch).mean(0)

    def _ratings(self, batch: Batch) -> Tensor:
        return torch.stack([values_of(scorer.model, batch) for scorer in self.scorers]) @ self.head_weights()

    def reward_models(self) -> list[dict[str, Tensor]]:
        models = [scorer.model for scorer in self.scorers]
        return [model.frozen(model.slopes().cpu() @ self.head_weights().float()) for model in models]

    def lessons(self, batch: Batch, ratings: Tensor) -> list[tuple[Scorer, Batch]]:
        """List the optimiser steps: which model takes each, and on which episodes.

        `ratings` is [models, B].
        """
        return [(self.scorers[0], batch[rows]) for rows in chain.from_iterable(usual_epochs(batch))]

    def __call__(self, batch: Batch) -> Batch:
        for scorer in self.scorers:
            batch.log(learning_rate=scorer.set_rates(batch.context, 1, self.head_rate))
        if len(batch):
            batch.mark(rating=(ratings := self._ratings(batch)).mean(0))
            if taken := [scorer.update(part) for scorer, part in self.lessons(batch, ratings) if len(part)]:
                batch.log(**dict(zip(("loss", "grad_norm"), torch.tensor(taken).mean(0), strict=True)))
        return batch
