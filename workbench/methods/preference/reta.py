"""RETA: how good the top share of responses is, by a reward model's ranking (Chen et al. 2025)."""

import math
import os
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from workbench.components.procedure import Outcome, Procedure, ProcedureRunner
from workbench.components.ranking import rated_responses, rating_by
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.stages import stage
from workbench.core.values import Count, PathText, Share
from workbench.methods.preference.reward_model import REWARD_MODEL
from workbench.training.evaluation import evaluate

_HEADLINE, _POOLS = 0.25, 4


def top_mean(rating: np.ndarray, oracle: np.ndarray, count: float) -> np.ndarray:
    """Along the last axis: the oracle's mean over the best `count` by rating. Ties and fractions share."""
    above = (rating[..., None, :] > rating[..., None]).sum(-1)
    tied = (rating[..., None, :] == rating[..., None]).sum(-1)
    return np.asarray((((count - above) / tied).clip(0, 1) * oracle).sum(-1) / count)


def reliability(
    rating: np.ndarray, oracle: np.ndarray, share: float, subsets: int, rng: np.random.Generator
) -> np.ndarray:
    """RETA for each row of [prompts, N], over random subsets of 3·N^⅔ to 5·N^⅔. NaN where J is all 0."""
    total, tops, means = rating.shape[1], [], []
    least, most = (min(round(factor * total ** (2 / 3)), total) for factor in (3, 5))
    for size in rng.integers(least, most + 1, subsets if least < total else 1):
        drawn = rng.permutation(total)[:size]
        tops.append(top_mean(rating[:, drawn], oracle[:, drawn], share * size))
        means.append(oracle[:, drawn].mean(1))
    usual = np.mean(means, 0)
    return np.asarray(np.mean(tops, 0) / np.where(usual > 0, usual, np.nan))


@stage(needs=["stock_model"])
@dataclass(frozen=True)
class Reliability:
    """RETA(η) = the oracle's mean over the top η of a prompt's samples, over its mean on all of them.

    The oracle is the run's reward. `reward_model` is a run or a classifier, or else is trained here.
    """

    reward_model: PathText | None = None
    label_noise: Share = 0.0
    pool_samples: Annotated[Count, Field(ge=4 * _POOLS)] = 64
    subsets: Count = 50

    other_models = property(lambda self: [self.reward_model] if self.reward_model else [])

    reliability = staticmethod(reliability)

    def __call__(self, runner: ProcedureRunner) -> Outcome:
        trained = REWARD_MODEL.configure(label_noise=self.label_noise)
        part = None if self.reward_model else runner.train("reward model", trained, share=1)
        with runner.at_the_start() as context:
            problems = context.task.held_out(context.settings.eval_split, context.settings.eval_problems)
            batch = rated_responses(context, context.models.policy, problems, self.pool_samples, given=False)
            if not (batch.score >= 0).all():
                raise WorkbenchError("reta needs an oracle that gives every response a score of 0 or more.")
            rated = rating_by(self.reward_model or os.fspath(part or ""), context)(batch)
            rating, oracle = (scores.view(len(problems), -1).numpy() for scores in (rated, batch.score))
            rng, evaluation = (
                np.random.default_rng(context.settings.seed),
                None if part else evaluate(context),
            )
        headline = self.reliability(rating, oracle, _HEADLINE, self.subsets, rng)
        measures = pd.DataFrame({"reta": headline}, [problem.id for problem in problems])
        scorers = {"model": rating, "random": rng.random(rating.shape), "oracle": oracle}
        results = pd.DataFrame(
            {"scorer": name, "share": 0.5**halvings} | self._row(own, oracle, 0.5**halvings, rng)
            for name, own in scorers.items()
            for halvings in range(int(math.log2(self.pool_samples)))
        )
        return Outcome(part, evaluation, results=results, measures=measures)

    def _row(
        self, rating: np.ndarray, oracle: np.ndarray, share: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """A spread is the deviation over disjoint pools of the samples, as a share of their mean."""
        values = pd.Series(self.reliability(rating, oracle, share, self.subsets, rng))
        pools = [(rating[:, pool::_POOLS], oracle[:, pool::_POOLS]) for pool in range(_POOLS)]
        again = pd.DataFrame(
            (pd.Series(self.reliability(*pool, share, self.subsets, rng)).mean(), top_mean(*pool, 1).mean())
            for pool in pools
        )
        spreads = dict(zip(("reta_spread", "best_of_n_spread"), again.std() / again.mean(), strict=True))
        return {"reta": values.mean(), "error": values.sem(), "skipped": values.isna().sum(), **spreads}


RETA = Procedure.of(
    Reliability(),
    name="reta",
    card=Card(
        paper="Establishing Reliability Metrics for Reward Models in Large Language Models",
        link="https://arxiv.org/abs/2504.14838",
        fidelity="interpretation",
        claim=Claim("reta", "higher", baseline="untrained"),
        symptoms=("the reward is noisy or gets exploited",),
    ),
)
