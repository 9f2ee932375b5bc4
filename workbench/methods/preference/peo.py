"""PEO: average policies that each learnt one reward, and go on along their task vectors (Liu 2025)."""

import os
from dataclasses import dataclass
from itertools import product

from workbench.errors import WorkbenchError
from workbench.methods.merging import Front, OneForEachReward, moved, simplex, spelt
from workbench.runs.settings import NonNegative, Settings
from workbench.tasks.task import Task
from workbench.training.evaluation import evaluate
from workbench.training.method import Card, Claim
from workbench.training.procedure import Outcome, Procedure, Workshop
from workbench.training.stages import stage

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

    def __call__(self, workshop: Workshop) -> Outcome:
        runs = self.specialists(workshop)
        with workshop.at_the_start() as context:
            start, front = context.policy.copy_of_weights(), Front(context, self.front_samples)
            models = [context.policy.weights_of(os.fspath(run)) for run in runs]
            front.measure("start", spelt([0] * len(runs)))
            scores, points = {}, self.points(len(runs))
            for amounts, kind in points.items():
                context.policy.set_weights(moved(start, models, amounts))
                scores[amounts] = front.measure(kind, spelt(amounts), chooses=True).score
            best = max(scores, key=scores.__getitem__)
            context.policy.set_weights(weights := moved(start, models, best))
            results = front.table(points[best], spelt(best))
            return Outcome(
                evaluation=evaluate(context), weights=weights, results=results, tokens=front.tokens
            )


PEO = Procedure.of(
    Extrapolate(),
    name="peo",
    card=Card(
        paper="PEO: Improving Bi-Factorial Preference Alignment with Post-Training Policy Extrapolation",
        fidelity="interpretation",
        claim=Claim("score", "higher", baseline="dpo"),
        symptoms=("rewards or raters disagree",),
    ),
)
