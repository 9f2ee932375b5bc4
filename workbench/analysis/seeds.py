"""Single seeds' results and what they cost, as tidy tables."""

import math
import statistics
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import Arm
from workbench.analysis.comparison import compared_metrics, is_measured, leading_metric, metric_name
from workbench.analysis.estimators import pass_at_every_k
from workbench.runs.run import Run

# Each measure of cost, and its name on an axis.
COSTS = {"step": "steps", "tokens": "tokens generated", "seconds": "seconds of training"}
# The shares of groups with equal rewards, as they were sampled and as they were trained on.
TIED = ("tied_share", "trained_tied_share")
# From this ratio on, two methods did not have the same budget.
UNEQUAL_TOKENS = 1.25


def spending(run: Run) -> pd.DataFrame:
    """By each step from 0: all tokens generated, discarded ones too, and the time, evaluation aside."""
    metrics = run.read("metrics", ["step", "generated_tokens", "time_step"])
    spent = {"step": metrics.step, "tokens": metrics.generated_tokens, "seconds": metrics.time_step.cumsum()}
    start = pd.DataFrame([dict.fromkeys(COSTS, 0)])
    return pd.concat([start, pd.DataFrame(spent)], ignore_index=True).set_index("step", drop=False)


def mean_tokens(arm: Arm) -> float:
    """Count the tokens that a seed generated in training: 0 unless all were trained here, to their end."""
    if arm.untrained or not all(run.origin == "trained" and run.status == "finished" for run in arm.runs):
        return 0
    return statistics.fmean(spending(run).tokens.iloc[-1] for run in arm.runs)


def seed_results(found: list[Arm]) -> pd.DataFrame:
    """One row per method and seed."""
    rows, metrics = [], [metric for metric in compared_metrics() if is_measured(metric, found)]
    for arm in found:
        for place, run in enumerate(arm.runs):
            row: dict[str, Any] = {"method": arm.label, "seed": run.settings.seed}
            for metric in metrics:
                row[metric_name(metric, run.settings.eval_samples)] = arm.table(metric).iloc[place].mean()
            if not arm.untrained and run.last_step:
                spent = spending(run)
                row |= {"steps": run.last_step} | {
                    name: spent[name].iloc[-1] for name in ("tokens", "seconds")
                }
                row |= run.metrics.filter(TIED).mean().to_dict()
                row["learning_rate"] = run.settings.learning_rate
            rows.append(row | {"run": run.path.name, "commit": run.info["environment"]["git_commit"]})
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    last = [name for name in ("run", "commit") if name in table]
    return table[[*table.columns.drop(last), *last]]


def pass_curves(found: list[Arm]) -> pd.DataFrame:
    """One row per method, seed and k."""
    rows = [
        (arm.label, run.settings.seed, k, value)
        for arm in found
        for run, samples in zip(arm.runs, arm.evaluations, strict=True)
        for k, value in pass_at_every_k(samples).mean().loc[: arm.k].items()
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "k", "pass@k"])


def at_shared_points(seeds: list[Any]) -> list[Any]:
    """Of each seed's table by step: the steps that all have, and then its own last.

    On a token budget seeds end at different steps, and their last evaluations count as one point.
    """
    shared = sorted(set.intersection(*(set(own.index[:-1]) for own in seeds)))
    return [own.loc[[*shared, own.index[-1]]] for own in seeds]


def cost_curves(found: list[Arm]) -> pd.DataFrame:
    """One row per method, seed and evaluation. A method's seeds are averaged at each `point`.

    The last column is the leading metric.
    """
    rows, metric = [], leading_metric(found)
    if metric is None:
        return pd.DataFrame(columns=["method", "seed", "point", *COSTS, "pass@1"])
    column = "correct" if metric == "pass@1" else metric
    columns = ["step", "problem_id", column]
    for arm in (arm for arm in found if not arm.untrained and all(run.last_step for run in arm.runs)):
        held_out = [run.read("evaluations", columns).reindex(columns=columns) for run in arm.runs]
        scores = [
            table.groupby(["step", "problem_id"])[column].mean().groupby("step").mean() for table in held_out
        ]
        for run, own in zip(arm.runs, at_shared_points(scores), strict=True):
            spent = spending(run).reindex(own.index, method="ffill").assign(step=own.index)
            for point, step in enumerate(own.index):
                costs = [spent.at[step, name] for name in COSTS]
                rows.append((arm.label, run.settings.seed, point, *costs, own[step]))
    return pd.DataFrame(rows, columns=["method", "seed", "point", *COSTS, metric])


def tokens_to_reach(curves: pd.DataFrame, target: float) -> pd.DataFrame:
    """By method: the tokens at which its seeds' mean curve first reaches a pass@1, and each seed's own.

    Curves run straight between evaluations. One that never gets there takes infinitely many.
    """
    rows = {}
    for label, own in curves.groupby("method", sort=False):
        seeds = [
            (one.tokens.to_numpy(float), one["pass@1"].to_numpy(float)) for _, one in own.groupby("seed")
        ]
        grid = np.unique(own.tokens.to_numpy(float))
        mean = np.mean([np.interp(grid, *curve) for curve in seeds], axis=0)
        rows[label] = _crossing(grid, mean, target), [_crossing(*curve, target) for curve in seeds]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["tokens", "seeds"])


def _crossing(x: np.ndarray, y: np.ndarray, target: float) -> float:
    # The baseline's mean ends at the target, but for rounding.
    if not len(reached := np.flatnonzero(y >= target - 1e-9)):
        return math.inf
    around = slice(max(reached[0] - 1, 0), reached[0] + 1)
    return float(np.interp(target, y[around], x[around]))
