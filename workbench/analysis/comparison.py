"""Which differences between methods are real."""

import math
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import UNTRAINED, Arm, evaluated_arms
from workbench.analysis.estimators import BY_PROBLEM, BY_RUN, samples_per_problem
from workbench.analysis.intervals import ALPHA, Interval, interval
from workbench.errors import WorkbenchError, unknown
from workbench.runs.run import Runs, load_runs

COMPARED = ("pass@1", "pass@k", "entropy", "length", "truncated")
INCONCLUSIVE = "inconclusive"


def compare(runs: Runs, baseline: str | None = None) -> pd.DataFrame:
    """Held-out results at the end of training, one row per method and metric, against `baseline`.

    The baseline is a method's name or "untrained"; by default grpo, if it has others to be compared with.
    """
    found = evaluated_arms(load_runs(runs))
    if len(found) < 2:
        raise WorkbenchError("None of these runs has finished, so there is nothing to compare yet.")
    base = baseline_arm(found, baseline)
    rivals = rivals_of(base, found)
    k = samples_per_problem(found[0].evaluations()[0])
    rows = []
    for metric in (name for name in COMPARED if name != "pass@k" or k > 1):
        for arm in found:
            row = {"method": arm.label, "metric": metric_name(metric, k), "seeds": len(arm.runs)}
            row |= estimate(_table(arm, metric), metric)._asdict() | {"baseline": base.label}
            rows.append(row | (contrast(arm, base, metric, found) if arm in rivals else {}))
    columns = [*rows[0], "difference", "difference_low", "difference_high", "verdict"]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(columns)))


def baseline_arm(found: list[Arm], baseline: str | None) -> Arm:
    by_label = {arm.label: arm for arm in found}
    if baseline is None:
        baseline = "grpo" if "grpo" in by_label and len(found) > 2 else UNTRAINED
    if baseline not in by_label:
        raise unknown("baseline", baseline, by_label)
    return by_label[baseline]


def rivals_of(base: Arm, found: list[Arm]) -> list[Arm]:
    return [arm for arm in found if arm is not base and not arm.untrained]


def rests_on_one_seed(arm: Arm, base: Arm) -> bool:
    return min(len(arm.runs), len(base.runs)) < 2


def contrast(arm: Arm, base: Arm, metric: str, found: list[Arm]) -> dict[str, Any]:
    """The difference with its interval, and a verdict, which one seed never earns."""
    # Bonferroni: the intervals of all the baseline's rivals hold together with 95% confidence.
    mean, low, high = interval(*_paired(arm, base, metric), alpha=ALPHA / max(len(rivals_of(base, found)), 1))
    up, down = ("better", "worse") if metric.startswith("pass@") else ("higher", "lower")
    verdict = up if low > 0 else down if high < 0 else INCONCLUSIVE
    if rests_on_one_seed(arm, base):
        verdict = INCONCLUSIVE
    return {"difference": mean, "difference_low": low, "difference_high": high, "verdict": verdict}


def metric_name(metric: str, k: int) -> str:
    return f"pass@{k}" if metric == "pass@k" else metric


def is_share(metric: str) -> bool:
    return metric.startswith("pass@") or metric == "truncated"


def estimate(table: np.ndarray, metric: str) -> Interval:
    """The mean of seeds × problems, with an interval that stays within what the metric can be."""
    mean, low, high = interval(table)
    if is_share(metric) and mean in (0, 1):
        # No spread to go by: Clopper and Pearson's bound for none, or all, of so many problems.
        margin = 1 - (ALPHA / 2) ** (1 / table.shape[1])
        low, high = mean - margin, mean + margin
    return Interval(*map(float, np.clip([mean, low, high], 0, 1 if is_share(metric) else math.inf)))


def _frame(arm: Arm, metric: str) -> pd.DataFrame:
    """Seeds × problems. A metric of the whole run is a table of one problem."""
    if metric in BY_RUN:
        return pd.DataFrame([[BY_RUN[metric](run.metrics)] for run in arm.runs])
    return pd.DataFrame([BY_PROBLEM[metric](samples) for samples in arm.evaluations()])


def _table(arm: Arm, metric: str) -> np.ndarray:
    return _frame(arm, metric).to_numpy(float)


def _paired(arm: Arm, base: Arm, metric: str) -> tuple[np.ndarray, np.ndarray]:
    ours, theirs = _frame(arm, metric).align(_frame(base, metric), join="inner", axis=1)
    return ours.to_numpy(float), theirs.to_numpy(float)
