"""PEO: average policies that each learnt one reward, and go on along their task vectors (Liu 2025)."""

import os
from dataclasses import dataclass
from itertools import product

from workbench.components.merging import Front, OneForEachReward, moved, simplex, spelt, weights_of
from workbench.components.procedure import Outcome, Procedure, ProcedureRunner
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.settings import Settings
from workbench.core.stages import stage
from workbench.core.task import Task
from workbench.core.values import NonNegative
from workbench.models.host import copy_of
from workbench.training.evaluation import evaluate

_LARGEST_GRID = 10_000


@stage(needs=["stock_model"])
@dataclass(frozen=True)
class Extrapolate(OneForEachReward):
    """θ = θ₀ + Σ (λ_i + φ_i)·(θ_i − θ₀), with λ on the simplex and each φ one of `extrapolations`.

    The result is the point with the highest `score` on validation problems.
    """

    extrapolations: tuple[NonNegative, ...] = (0.0, 0.5, 1.0)

    def points(self, size: int) -> dict[tuple[float, ...], str]:
        points = dict.fromkeys(simplex(size, self.grid_parts), "interpolated")
        for shares, beyond in product(list(points), product(self.extrapolations, repeat=size)):
            points.setdefault(
                tuple(round(a + b, 9) for a, b in zip(shares, beyond, strict=True)), "extrapolated"
            )
        return points

    def check_request(self, settings: Settings, task: Task) -> None:
        super().check_request(settings, task)
        size = len(settings.rewards or ())
        if ((self.grid_parts + 1) * max(len(self.extrapolations), 1)) ** size > _LARGEST_GRID:
            raise WorkbenchError(
                f"{size} rewards make too many merges. Lower grid_parts or give fewer extrapolations."
            )

    def __call__(self, runner: ProcedureRunner) -> Outcome:
        runs = self.specialists(runner)
        with runner.at_the_start() as context:
            policy, front = context.models.policy, Front(context, self.front_samples)
            start, experts = copy_of(policy.weights), [weights_of(context, os.fspath(run)) for run in runs]
            front.measure(policy, "start", spelt([0] * len(runs)))
            scores, points = {}, self.points(len(runs))
            for amounts, kind in points.items():
                policy.set_weights(moved(start, experts, amounts))
                scores[amounts] = front.measure(policy, kind, spelt(amounts), chooses=True).score
            best = max(scores, key=scores.__getitem__)
            policy.set_weights(weights := moved(start, experts, best))
            results = front.table(points[best], spelt(best))
            return Outcome(
                evaluation=evaluate(context), weights=weights, results=results, tokens=front.tokens
            )


PEO = Procedure.of(
    Extrapolate(),
    name="peo",
    card=Card(
        paper="PEO: Improving Bi-Factorial Preference Alignment with Post-Training Policy Extrapolation",
        link="https://arxiv.org/abs/2503.01233",
        fidelity="interpretation",
        claim=Claim("score", "higher", baseline="dpo"),
        symptoms=("rewards or raters disagree",),
    ),
)
