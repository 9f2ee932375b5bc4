"""Who rates a stored response, and how well a trained model's ratings agree on held-out ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.components.rewards import check_several, load_rewards, parts_in
from workbench.components.stored import (
    HELD_OUT_RESPONSES,
    RATER,
    Response,
    draw,
    given_groups,
    numbers_of,
    stored_episodes,
)
from workbench.core.batch import Batch, as_tensor
from workbench.core.problem import Problem
from workbench.core.stages import stage
from workbench.core.values import Positive, Whole
from workbench.models.protocols import Sampler
from workbench.rollout.generate import OF_A_PROBLEM
from workbench.rollout.rewards import Answered
from workbench.runs.writer import HELD_OUT
from workbench.training.context import Context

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
            episode.turns[0].info.get(
                "rater", str(self._number(batch.context, episode.problem, episode.origin))
            )
            for episode in batch.episodes
        ]

    def _number(self, context: Context, problem: Problem, origin: str) -> int:
        return int(numbers_of(context, problem, RATER).integers(self.raters or 1)) + self.raters * (
            origin == HELD_OUT
        )

    def _simulated(self, batch: Batch) -> Tensor:
        context, parts = batch.context, parts_in(batch, batch.context.rewards.labels)
        chooser = np.random.default_rng([context.settings.seed, OF_A_PROBLEM, RATER])
        tastes = chooser.dirichlet([self.rater_concentration] * parts.shape[1], 2 * self.raters)
        raters = [self._number(context, episode.problem, episode.origin) for episode in batch.episodes]
        batch.log(rater=raters)
        return (parts * as_tensor(context.rewards.weights) * torch.from_numpy(tastes[raters])).nansum(1)


def ratings_of(context: Context) -> Ratings:
    return own if isinstance(own := context.method.stage("reward"), Ratings) else Ratings()


def rated_responses(
    context: Context,
    model: Sampler,
    problems: Sequence[Problem],
    count: int,
    *,
    given: bool = True,
    purpose: Sequence[int] = (HELD_OUT_RESPONSES,),
) -> Batch:
    """Return the problems' comparisons, or else `count` samples of `model`. `reward` is their true rating."""
    context.task.require_single_turns("Ranking responses")
    groups = [(problem, own) for problem in problems if given for own in given_groups(context, problem)]
    unrated = [problem for problem in problems if not (given and problem.comparisons)]
    for problem, samples in zip(unrated, draw(context, model, unrated, count, *purpose), strict=True):
        groups.append((problem, [Response(sample.ids, sample.finished) for sample in samples]))
    episodes = stored_episodes(
        context, [(problem, place, own) for place, (problem, own) in enumerate(groups)]
    )
    batch = context.scored([replace(episode, origin=HELD_OUT) for episode in episodes])
    return batch.replace(reward=ratings_of(context)(batch))


def rating_by(scorer: str, context: Context) -> Rate:
    """Make a function that rates responses by anything that the setting `rewards` takes."""
    settings = context.settings.model_copy(update={"rewards": [scorer], "reward_weights": None})
    rewards = load_rewards(settings, context.task)

    def rate(batch: Batch) -> Tensor:
        samples = [Answered.of(episode, not episode.truncated) for episode in batch.episodes]
        return as_tensor(
            rewards(samples, 0, context.settings.planned_steps(context.step, context.progress)).columns[
                "score"
            ]
        )

    return rate


def agreement(batch: Batch, ratings: Tensor) -> pd.DataFrame:
    """Measure, by problem, the share of unequal pairs that `ratings` order rightly, and the score of their
    favourite.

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


def held_out_agreement(context: Context, rate: Rate) -> pd.DataFrame | None:
    """Measure `rate` on held-out responses. Every evaluation has the same ones: the starting model's."""
    if context.task.interactive:
        return None
    if (key := f"{context.settings.eval_split}_responses") not in context.cache:
        settings, start = context.settings, context.models.start
        problems = context.task.held_out(settings.eval_split, settings.eval_problems)
        batch = rated_responses(context, start, problems, min(max(settings.eval_samples, 2), _MOST_RESPONSES))
        context.cache[key] = batch.replace(ref_logprob=context.columns.logprob(start, batch))
    batch = context.cache[key]
    return agreement(batch, rate(batch))


class RatesResponses:
    """The base of a stage that can rate any response. Evaluations then tell how well it ranks them."""

    def rate_responses(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def measure_held_out(self, context: Context) -> pd.DataFrame | None:
        return held_out_agreement(context, self.rate_responses)
