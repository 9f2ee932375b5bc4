"""Who rates a stored response, and how well a trained model's ratings agree on held-out ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.runs.settings import Positive, Whole
from workbench.runs.writer import HELD_OUT
from workbench.tasks.task import Problem
from workbench.training.batch import Batch, as_tensor
from workbench.training.context import OF_A_PROBLEM, Context
from workbench.training.reward_functions import Answered
from workbench.training.rewards import Rewards, check_several, parts_in
from workbench.training.stages import stage
from workbench.training.stored import (
    HELD_OUT_RESPONSES,
    RATER,
    Response,
    draw,
    episodes_of,
    given_groups,
    numbers_of,
)

Rate = Callable[[Batch], Tensor]
# Pairs grow as its square, so more would add little.
_MOST_RESPONSES = 8


@stage(needs=["score"])
@dataclass(frozen=True)
class Ratings:
    """The data's own rating where a response has one, and else the run's reward.

    With `raters`, each problem goes to one of so many simulated raters, who weighs the entries of `rewards`
    by a Dirichlet draw. Held-out problems go to as many others.
    """

    raters: Whole = 0
    rater_concentration: Positive = 0.3

    def start(self, context: Context) -> None:
        if self.raters:
            check_several(context.settings, f"A simulation of {self.raters} raters")

    def __call__(self, batch: Batch) -> Tensor:
        given = as_tensor([episode.turns[0].info.get("rating") for episode in batch.episodes])
        return given.where(~given.isnan(), self._simulated(batch) if self.raters else batch.score)

    def rater_of(self, batch: Batch) -> list[str]:
        return [
            one.turns[0].info.get("rater", str(self._number(batch.context, one.problem, one.origin)))
            for one in batch.episodes
        ]

    def _number(self, context: Context, problem: Problem, origin: str) -> int:
        return int(numbers_of(context, problem, RATER).integers(self.raters or 1)) + self.raters * (
            origin == HELD_OUT
        )

    def _simulated(self, batch: Batch) -> Tensor:
        context, parts = batch.context, parts_in(batch.logged, batch.context.rewards.labels)
        chooser = np.random.default_rng([context.settings.seed, OF_A_PROBLEM, RATER])
        tastes = chooser.dirichlet([self.rater_concentration] * parts.shape[1], 2 * self.raters)
        raters = [self._number(context, one.problem, one.origin) for one in batch.episodes]
        batch.log(rater=raters)
        return (parts * as_tensor(context.rewards.weights) * torch.from_numpy(tastes[raters])).nansum(1)


def ratings_of(context: Context) -> Ratings:
    return own if isinstance(own := context.method.stage("reward"), Ratings) else Ratings()


def rated_responses(
    context: Context,
    problems: Sequence[Problem],
    count: int,
    *,
    given: bool = True,
    purpose: Sequence[int] = (HELD_OUT_RESPONSES,),
) -> Batch:
    """The problems' comparisons, or else `count` samples of the policy. `reward` is their true rating."""
    context.needs_single_turns("Ranking responses")
    groups = [(one, own) for one in problems if given for own in given_groups(context, one)]
    unrated = [one for one in problems if not (given and one.comparisons)]
    for problem, samples in zip(unrated, draw(context, unrated, count, *purpose), strict=True):
        groups.append((problem, [Response(one.ids, one.finished) for one in samples]))
    episodes = episodes_of(context, [(one, place, own) for place, (one, own) in enumerate(groups)])
    batch = context.scored([replace(one, origin=HELD_OUT) for one in episodes])
    return batch.replace(reward=ratings_of(context)(batch))


def rating_by(scorer: str, context: Context) -> Rate:
    """Rates responses by anything that the setting `rewards` takes."""
    settings = context.settings.model_copy(update={"rewards": [scorer], "reward_weights": None})
    rewards = Rewards(settings, context.task)

    def rate(batch: Batch) -> Tensor:
        samples = [Answered.of(episode, not episode.truncated) for episode in batch.episodes]
        return as_tensor(rewards(samples, 0, context.planned_steps).columns["score"])

    return rate


def agreement(batch: Batch, ratings: Tensor) -> pd.DataFrame:
    """By problem: the share of unequal pairs that `ratings` order rightly, and the score of their favourite.

    A tie counts a half, and tied favourites share.
    """
    rows = []
    for members in batch.groups():
        truth, own = batch.reward[members], ratings[members].double()
        # Rounding alone must not break a tie.
        gap = (own[:, None] - own).where((own[:, None] - own).abs() > 1e-6, 0)
        right = (gap.sign() + 1)[truth[:, None] > truth] / 2
        best = batch.score[members][(gap >= 0).all(1)].mean()
        rows.append((batch.episodes[members[0]].problem.id, float(right.mean()), float(best)))
    return (
        pd.DataFrame(rows, columns=["problem_id", "pair_accuracy", "best_of_n"]).groupby("problem_id").mean()
    )


def held_out_agreement(context: Context, rate: Rate | None = None) -> pd.DataFrame | None:
    """Of `rate`, or of the last stage that has one. Every evaluation has the same responses: the start's."""
    own = reversed(context.method.hooks("rate_responses"))
    if (rate := rate or next(own, None)) is None or context.task.interactive:
        return None
    if context.held_out_responses is None:
        settings = context.settings
        problems = context.task.held_out(settings.eval_split, settings.eval_problems)
        with context.policy.as_it_started():
            batch = rated_responses(context, problems, min(max(settings.eval_samples, 2), _MOST_RESPONSES))
            context.held_out_responses = batch.replace(ref_logprob=context.logprob(batch))
    return agreement(context.held_out_responses, rate(context.held_out_responses))
