"""Choose a run's best step, and stop it early, by a metric of the validation problems."""

import math
from collections.abc import Collection

import pandas as pd

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.training.context import Context
from workbench.training.evaluation import held_out_tables

# Each validated step with its value, which is None where the metric did not apply.
Curve = list[tuple[int, float | None]]


def validate(context: Context, evaluated: pd.DataFrame | None) -> float | None:
    """Measure `best_metric`. `evaluated` holds this step's held-out samples, if they were just drawn."""
    settings = context.settings
    if evaluated is None or settings.eval_split != "validation":
        context.rollouts.settings = settings.model_copy(update={"eval_split": "validation"})
        try:
            evaluated = held_out_tables(context)["evaluations"]
        finally:
            context.rollouts.settings = settings
    name, means = str(settings.best_metric).removeprefix("-"), _means(evaluated, settings.eval_samples)
    if not context.step:
        _check_metric(name, means, context.task)
    return None if math.isnan(mean := means.get(name, math.nan)) else float(mean)


def _means(samples: pd.DataFrame, samples_per_problem: int) -> "pd.Series[float]":
    numbers = samples.select_dtypes(["number", "bool"]).drop(columns=["step", "sample"]).astype(float)
    numbers["pass@1"] = numbers.correct
    numbers["pass@k"] = numbers.correct.groupby(samples.problem_id).transform("max")
    numbers["score"] = numbers.get("score", numbers.correct)
    numbers[f"pass@{samples_per_problem}"] = numbers["pass@k"]
    return numbers.mean()


def _check_metric(name: str, means: "pd.Series[float]", task: Task) -> None:
    if name not in means:
        raise unknown("best_metric", name, means.index)
    measured = means.dropna()
    if all(math.isnan(task.score(problem, "", False)) for problem in task.validation):
        measured = measured.filter(regex="^(?!pass@|correct$)")  # No response can be correct.
    if name not in measured:
        raise WorkbenchError(
            f"best_metric {name} measures nothing here. Choose from: {', '.join(measured.index)}."
        )


def best_step(settings: Settings, curve: Curve, among: Collection[int] | None = None) -> int | None:
    """Return the first step with the best value."""
    sign = -1 if str(settings.best_metric).startswith("-") else 1
    values = {
        step: sign * value for step, value in curve if value is not None and (among is None or step in among)
    }
    return max(values, key=values.__getitem__, default=None)


def is_out_of_patience(settings: Settings, curve: Curve) -> bool:
    best = best_step(settings, curve)
    return best is not None and sum(step > best for step, _ in curve) >= (settings.patience or math.inf)
