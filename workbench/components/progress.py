"""A progress estimator: a value model whose outputs at an episode's turns add up to its reward."""

import functools
from typing import Any

import torch
from torch import Tensor

from workbench.components.side_model import SideModel, value_model
from workbench.core.batch import Batch, scatter
from workbench.training.context import Context

_EPISODES_PER_UPDATE, _HEAD_RATE = 32, 0.003


class ProgressEstimator:
    """It starts as the policy does, and gives 0 until it is fitted."""

    def __init__(self, context: Context) -> None:
        self._model, self.fitted = value_model(context, "estimator"), False

    def progress(self, batch: Batch) -> Tensor:
        """Return each turn's share of the reward on its last token, as [B, T]."""
        with batch.context.rollouts.stopwatch.phase("score"):
            return _at_ends(batch, self._model.values([episode.rows() for episode in batch.episodes]))

    def fit(self, batch: Batch, epochs: int, rate: float) -> None:
        """Minimise the mean of (Σ_t c_t − R)²."""
        batch, learner = batch[~batch.reward.isnan()], SideModel(batch.context, self._model)
        for group in (groups := learner.optimizer.param_groups):
            group["lr"] = _HEAD_RATE if group is groups[-1] else rate
        for _ in range(epochs if len(batch) else 0):
            for part in map(batch.__getitem__, torch.randperm(len(batch)).split(_EPISODES_PER_UPDATE)):
                learner.step(
                    part, [episode.rows() for episode in part.episodes], functools.partial(_loss, part)
                )
        self.fitted = True

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._model.parameters, "fitted": self.fitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.set_weights(state["weights"])
        self.fitted = state["fitted"]


def _at_ends(batch: Batch, values: Tensor) -> Tensor:
    turns = batch.turns
    return scatter(values, batch.sampled) * turns.at_ends(torch.ones(len(turns), dtype=torch.float64))


def _loss(batch: Batch, rows: slice, values: Tensor) -> Tensor:
    return (_at_ends(batch[rows], values).sum(1) - batch.reward[rows]).square().sum() / len(batch)
