"""The stages that most methods leave alone."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.episode import Episode
from workbench.core.problem import Problem
from workbench.core.settings import OPTIMIZERS, Settings
from workbench.core.stages import stage
from workbench.rollout.generate import ORDER
from workbench.training.context import Context
from workbench.training.update import optimise, usual_epochs


@dataclass
class ShuffledEpochs:
    """Every training problem once, in a seeded order; then again in another."""

    drawn: int = field(default=0, init=False)

    def __call__(self, context: Context, count: int) -> list[Problem]:
        pool, places = self.pool(context), range(self.drawn, self.drawn + count)
        self.drawn += count
        return [in_epochs(context, pool, place) for place in places]

    def pool(self, context: Context) -> Sequence[Problem]:
        return context.task.train


def in_epochs(context: Context, pool: Sequence[Problem], place: int) -> Problem:
    """Return the problem at `place` in an endless series of seeded shuffles."""
    epoch, index = divmod(place, len(pool))
    return pool[_order(context.settings.seed, epoch, len(pool))[index]]


@functools.lru_cache(16)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(count)


def drawn_by_weight(context: Context, weights: Sequence[float], count: int) -> list[Problem]:
    """Draw training problems in proportion to their weights, with no repeats while the pool allows."""
    pool, chances = context.task.train, np.array(weights) / sum(weights)
    return [pool[index] for index in context.rng.choice(len(pool), count, count > len(pool), chances)]


def sample_groups(context: Context, problems: list[Problem]) -> list[Episode]:
    """`samples_per_prompt` answers to each problem."""
    return context.sample(problems)


@stage(needs=["score"])
def task_reward(batch: Batch) -> Tensor:
    """R = 1 for a correct answer, else 0; or the task's partial credit, or the setting `rewards`."""
    return batch.score


@dataclass
class PolicyAdamW:
    """The run's optimiser, AdamW by default, on the policy's trainable weights."""

    optimizer: torch.optim.Optimizer = field(init=False, repr=False, compare=False)

    def start(self, context: Context) -> None:
        self.optimizer = context.models.optimizer(context.models.policy.weights)

    def __call__(self, batch: Batch) -> Batch:
        return self.update(batch, batch.context.step)

    def update(self, batch: Batch, step: int) -> Batch:
        """Make the batch's updates, at the learning rate that the schedule has at `step`."""
        batch.log(learning_rate=set_rate(self.optimizer, batch.context, step))
        return optimise(batch, self.optimizer, self.epochs(batch))

    def epochs(self, batch: Batch) -> list[list[Tensor]]:
        """List, for each pass over the batch, the rows of each of its optimiser steps."""
        return usual_epochs(batch)


def scheduled_share(settings: Settings, step: int, steps: int) -> float:
    """Return the share of `learning_rate` that `step` of `steps` takes. Steps count from 1."""
    warmup = settings.warmup_steps or math.ceil(settings.warmup_share * steps - 1e-9)
    if step <= warmup:
        return step / warmup
    done = min(1.0, (step - 1 - warmup) / max(steps - warmup, 1))
    left = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return 1 - (1 - settings.min_lr_share) * (1 - left[settings.lr_schedule])


def set_rate(optimizer: torch.optim.Optimizer, context: Context, step: int, factor: float = 1.0) -> float:
    """Set the rate for the optimiser's own `step`, which is behind the run's if it began late."""
    settings = context.settings
    steps = settings.planned_steps(context.step, context.progress) - (context.step - step)
    rate = settings.learning_rate * scheduled_share(settings, step, steps) * factor
    for group in optimizer.param_groups:
        group["lr"] = rate
        if settings.weight_decay or settings.optimizer in OPTIMIZERS:  # The user's own may bring a decay.
            group["weight_decay"] = settings.weight_decay
    return rate
