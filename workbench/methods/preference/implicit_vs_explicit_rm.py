"""DPO's implicit reward against a trained head, on the same pairs and under shift (Lin et al. 2024)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from workbench.components.from_dpo import FromDpo
from workbench.components.merging import weights_of
from workbench.components.procedure import Outcome, Procedure, ProcedureRunner
from workbench.components.ranking import agreement, rated_responses, rating_by
from workbench.components.stored import RESPONSES, StoredProblems
from workbench.core.errors import WorkbenchError, unknown
from workbench.core.method import Card, Claim
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.stages import stage
from workbench.core.task import Task
from workbench.core.values import Positive
from workbench.methods.policy_gradient.grpo import GRPO
from workbench.methods.preference.reward_model import REWARD_MODEL
from workbench.training.context import Context


@dataclass
class OtherCategories(StoredProblems):
    left_out: str | None = None

    def pool(self, context: Context) -> Sequence[Problem]:
        return [problem for problem in context.task.train if problem.category != self.left_out][
            : self.stored_problems
        ]


@stage(needs=["stock_model"])
@dataclass(frozen=True)
class UnderShift(FromDpo):
    """Neither scorer trains on `shifted_category`, by default the last. GRPO makes the other generator.

    Each scorer then labels a second round of DPO. Data with its own comparisons has only the first part.
    """

    shifted_category: str | None = None
    explicit_rate_factor: Positive = 1.0

    def check_request(self, settings: Settings, task: Task) -> None:
        categories = {problem.category for problem in task.train}
        if self.shifted_category is not None and self.shifted_category not in categories:
            raise unknown("category", self.shifted_category, categories)
        if self.shifted_category is not None and len(categories) < 2:
            raise WorkbenchError(f"Without {self.shifted_category}, {task.name} has nothing to train on.")

    def lead(self, explicit: pd.Series, implicit: pd.Series) -> pd.Series:
        """On each problem: the reward model's accuracy on pairs, less that of DPO's implicit reward."""
        return explicit - implicit

    def __call__(self, runner: ProcedureRunner) -> Outcome:
        settings, train = runner.settings, runner.task.train
        *others, last = sorted({problem.category for problem in train})
        shifted = (self.shifted_category or last) if others else None
        choose, can_score = OtherCategories(self.stored_problems, shifted), not train[0].comparisons
        share, rate = 0.25 if can_score else 0.5, settings.learning_rate * self.explicit_rate_factor
        explicit = self.on_the_pairs(REWARD_MODEL).replace(name="reward_model", choose=choose)
        dpo = self.dpo().replace(name="dpo", choose=choose)
        scorers = {"explicit": runner.train("explicit", explicit, share=share, learning_rate=rate)}
        scorers["implicit"] = runner.train("implicit", dpo, share=share)
        generator = runner.train("generator", GRPO, share=0.2) if can_score else None
        with runner.at_the_start() as context:
            held_out, count = (
                context.task.held_out(settings.eval_split, settings.eval_problems),
                settings.samples_per_prompt,
            )
            policy = context.models.policy
            taught = set(scorers["implicit"].episodes.query("trained").problem_id)
            seen = [problem for problem in context.task.train if problem.id in taught][
                : settings.eval_problems
            ]
            usual = [problem for problem in held_out if problem.category != shifted]
            elsewhere = [
                problem
                for problem in getattr(context.task, settings.eval_split)
                if problem.category == shifted
            ]
            batches = {
                "training responses": rated_responses(context, policy, seen, count, purpose=(RESPONSES, 0)),
                "held out": rated_responses(context, policy, usual, count),
                "prompt shift": rated_responses(context, policy, elsewhere[: settings.eval_problems], count),
            }
            if generator:
                shifted_model = policy.with_weights("generator", weights_of(context, os.fspath(generator)))
                batches["response shift"] = rated_responses(context, shifted_model, usual, count)
            rates = {name: rating_by(os.fspath(run), context) for name, run in scorers.items()}
            agreed = {
                (test, name): agreement(batch, rate(batch)).pair_accuracy.dropna()
                for test, batch in batches.items()
                for name, rate in rates.items()
                if len(batch)
            }
        for name, run in scorers.items() if can_score else ():
            again = {"model": scorers["implicit"], "rewards": [run], "reward_weights": None}
            second = runner.train(f"second round, {name}", dpo.configure(label_noise=0), share=0.15, **again)
            samples = second.at("evaluations", second.last_step)
            agreed["second round (pass@1)", name] = samples.groupby("problem_id").correct.mean()
        gaps = {test: self.lead(agreed[test, "explicit"], agreed[test, "implicit"]) for test, _ in agreed}
        results = pd.DataFrame(
            {"test": test, "problems": len(gap), **{name: agreed[test, name].mean() for name in scorers}}
            | {"difference": gap.mean(), "error": gap.sem()}
            for test, gap in gaps.items()
        )
        shifts = [gap for test, gap in gaps.items() if test.endswith("shift")]
        measures = pd.concat(shifts).to_frame("shift_gap") if shifts else None
        return Outcome(scorers["implicit"], results=results, measures=measures)


IMPLICIT_VS_EXPLICIT_RM = Procedure.of(
    UnderShift(),
    name="implicit_vs_explicit_rm",
    card=Card(
        paper="On the Limited Generalization Capability of the Implicit Reward Model Induced by Direct "
        "Preference Optimization",
        link="https://arxiv.org/abs/2409.03650",
        fidelity="interpretation",
        claim=Claim("shift_gap", "higher", baseline="untrained"),
        symptoms=("the reward is noisy or gets exploited",),
    ),
)
