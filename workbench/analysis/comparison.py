"""Which differences between methods are real."""

import math
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import Arm, evaluated_arms, reward_of, scorer_of
from workbench.analysis.estimators import optional_means
from workbench.analysis.intervals import ALPHA, Interval, interval, noise
from workbench.analysis.metrics import DECLARED, is_share
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Runs, load_runs

INCONCLUSIVE = "inconclusive"
_GAPS = ("shift_gap", "vote_gap", "search_gain")
_SIGNED = ("score", "reward_task", "best_of_n", *_GAPS)
_MOST_CATEGORIES = 8
_CONTRAST = ("difference", "difference_low", "difference_high", "verdict", "detectable", "seeds_needed")


def compare(runs: Runs, baseline: str | None = None) -> pd.DataFrame:
    """Held-out results at the end of training, one row per method and metric, against `baseline`.

    The baseline is a method's name or "untrained"; by default grpo, if it has others to be compared with.
    """
    found = evaluated_arms(load_runs(runs))
    if not has_results(found):
        raise WorkbenchError("None of these runs has finished an evaluation, so there is nothing to compare.")
    return results_of(found, baseline_arm(found, baseline))


def has_results(found: list[Arm]) -> bool:
    return any(not arm.untrained for arm in found)


def results_of(found: list[Arm], base: Arm) -> pd.DataFrame:
    compared, k, rows = compared_arms(base, found), found[0].k, []
    has_one_reward = _share_a_reward(found)
    applies = {"pass@k": k > 1, "score": has_one_reward, "reward_task": not has_one_reward}
    rating = [arm for arm in found if not arm.untrained and "best_of_n" in arm.evaluations[0]]
    applies["best_of_n"] = _share_a_reward(rating)
    for metric in (name for name in compared_metrics() if applies.get(name, True)):
        if not is_measured(metric, found):
            continue
        for arm in found:
            row = {"method": arm.label, "metric": metric_name(metric, k), "seeds": len(arm.runs)}
            row |= estimate(arm.table(metric).to_numpy(float), metric)._asdict() | {"baseline": base.label}
            rows.append(row | (contrast(arm, base, metric, found) if arm in compared else {}))
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*rows[0], *_CONTRAST])))


def _share_a_reward(found: list[Arm]) -> bool:
    return len({reward_of(run) for arm in found for run in arm.runs}) == 1


def leading_metric(found: list[Arm]) -> str | None:
    """Choose what says which arm is better: pass@1, unless no response can be correct."""
    if any(arm.has_gold for arm in found):
        return "pass@1"
    candidates = ("score", "pair_accuracy") if _share_a_reward(found) else ("pair_accuracy",)
    return next((metric for metric in candidates if is_measured(metric, found)), None)


def compared_metrics() -> list[str]:
    return ["pass@1", "pass@k", *optional_means(), "brier", "entropy", "length", "truncated"]


def is_measured(metric: str, found: list[Arm]) -> bool:
    if metric.startswith("pass@") and not any(arm.has_gold for arm in found):
        return False
    if metric not in optional_means():
        return not all(arm.table(metric).isna().all(axis=None) for arm in found)
    tables = [samples for arm in found for samples in arm.evaluations]
    given = [samples[metric].dropna() for samples in tables if metric in samples]
    return any(values.any() if metric.endswith("_calls") else len(values) for values in given)


def results_by(kind: str, found: list[Arm], base: Arm) -> pd.DataFrame:
    """pass@1 on each `task` or `category`, where there are several. Intervals widen for their number too."""
    if not is_measured("pass@1", found):
        return pd.DataFrame()
    samples, compared, rows = base.evaluations[0], compared_arms(base, found), []
    parts = samples.groupby(kind, sort=False).problem_id.unique() if kind in samples else pd.Series()
    if kind == "category":
        # Many are subjects rather than levels, and each would hold too few problems.
        parts = parts.sort_index() if len(parts) <= _MOST_CATEGORIES else parts[:0]
    for part, problems in parts.items() if len(parts) > 1 else ():
        for arm in found:
            ours, theirs = (
                one.table("pass@1").reindex(columns=problems).to_numpy(float) for one in (arm, base)
            )
            row = {"method": arm.label, kind: part, "metric": "pass@1", "problems": len(problems)}
            row |= estimate(ours, "pass@1")._asdict()
            rows.append(
                row | (judged(ours, theirs, "pass@1", len(compared) * len(parts)) if arm in compared else {})
            )
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*rows[0], *_CONTRAST])) if rows else None)


def baseline_arm(found: list[Arm], baseline: str | None) -> Arm:
    by_label = {arm.label: arm for arm in found}
    if baseline is None:
        has_others = "grpo" in by_label and compared_arms(by_label["grpo"], found)
        return by_label["grpo"] if has_others else found[0]
    if baseline in by_label:
        return by_label[baseline]
    namesakes = [arm for arm in found if not arm.untrained and arm.runs[0].name == baseline]
    if not namesakes:
        raise unknown("baseline", baseline, by_label)
    if len(namesakes) > 1:
        labels = " or ".join(repr(arm.label) for arm in namesakes)
        raise WorkbenchError(f"{baseline} ran in {len(namesakes)} ways. Choose the baseline {labels}.")
    return namesakes[0]


def compared_arms(base: Arm, found: list[Arm]) -> list[Arm]:
    return [arm for arm in found if arm is not base and not arm.untrained]


def rests_on_one_seed(arm: Arm, base: Arm) -> bool:
    return min(len(arm.runs), len(base.runs)) < 2


def contrast(arm: Arm, base: Arm, metric: str, found: list[Arm]) -> dict[str, Any]:
    ours, theirs = arm.table(metric).align(base.table(metric), join="inner", axis=1)
    # Under two models these differ even for the same text.
    if metric in ("entropy", "length") and len({scorer_of(run) for run in (*arm.runs, *base.runs)}) > 1:
        ours = ours * math.nan
    return judged(ours.to_numpy(float), theirs.to_numpy(float), metric, len(compared_arms(base, found)))


def judged(ours: np.ndarray, theirs: np.ndarray, metric: str, compared: int) -> dict[str, Any]:
    """Of two tables of seeds × problems: the difference, and a verdict, which one seed never earns."""
    # Bonferroni: the intervals of all the baseline's rivals hold together with 95% confidence.
    alpha, spread = ALPHA / max(compared, 1), noise(ours, theirs)
    mean, low, high = spread.interval(alpha)
    if spread.error()[0] == 0:
        # No spread to go by. Problems that differ in any way may yet be this common, and not have come up.
        unseen = _none_seen_bound(ours.shape[1], alpha) if is_share(metric) else math.nan
        low, high = ((1 - unseen) * mean + side * unseen for side in (-1, 1))
    if is_share(metric):
        most = 2 if metric in _SIGNED else 1
        low, high = map(float, np.clip([low, high], -most, most))
    if min(len(ours), len(theirs)) < 2:
        return dict(zip(_CONTRAST, (mean, low, high, INCONCLUSIVE, math.nan, math.nan), strict=True))
    up, down = ("better", "worse") if metric.startswith("pass@") else ("higher", "lower")
    verdict = up if low > 0 else down if high < 0 else INCONCLUSIVE
    needed = spread.seeds_needed(alpha) if verdict == INCONCLUSIVE and spread.error()[0] > 0 else math.nan
    return dict(zip(_CONTRAST, (mean, low, high, verdict, spread.detectable(alpha), needed), strict=True))


def metric_name(metric: str, k: int) -> str:
    return f"pass@{k}" if metric == "pass@k" else metric


def estimate(table: np.ndarray, metric: str) -> Interval:
    """The mean of seeds × problems, with an interval that stays within what the metric can be."""
    mean, low, high = interval(table)
    if is_share(metric) and metric not in _SIGNED and mean in (0, 1):
        margin = _none_seen_bound(table.shape[1], ALPHA)
        low, high = mean - margin, mean + margin
    is_signed = metric in _SIGNED or (metric in DECLARED and not is_share(metric))
    least = -math.inf if is_signed else 0
    return Interval(*map(float, np.clip([mean, low, high], least, 1 if is_share(metric) else math.inf)))


def _none_seen_bound(problems: int, alpha: float) -> float:
    """Clopper and Pearson's bound on the share of a kind of problem of which so many included none."""
    return float(1 - (alpha / 2) ** (1 / problems))
