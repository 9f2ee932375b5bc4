"""Which differences between methods are real."""

import math
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from workbench.analysis.arms import Arm, evaluated_arms, reward_of, scorer_of
from workbench.analysis.estimators import optional_means
from workbench.analysis.verdicts import (
    CONTRAST,
    EQUIVALENT,
    INCONCLUSIVE,
    MARGIN,
    NOT_TESTABLE,
    estimate,
    is_accuracy,
    judged,
)
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Runs, load_runs

_MOST_CATEGORIES = 8


def compare(
    runs: Runs,
    baseline: str | None = None,
    *,
    margin: float = MARGIN,
    at: Literal["end", "equal steps"] = "end",
) -> pd.DataFrame:
    """Held-out results, one row per method and metric, against `baseline`.

    The baseline is a method's name or "untrained"; by default grpo, if it has others to be compared with.
    Shares that differ by less than `margin` are equivalent. At "equal steps", each method meets the baseline
    at the last step at which both were evaluated.
    """
    if at not in ("end", "equal steps"):
        raise unknown("point of comparison", str(at), ["end", "equal steps"])
    found = evaluated_arms(load_runs(runs), margin)
    if not has_results(found):
        raise WorkbenchError("None of these runs has finished an evaluation, so there is nothing to compare.")
    if at == "end":
        return results_of(found, baseline_arm(found, baseline))
    if (results := results_at_equal_steps(found, baseline_arm(found, baseline), _metrics_of(found))).empty:
        raise WorkbenchError(
            "No method was evaluated at the same step as a trained baseline. Set eval_every."
        )
    return results


def has_results(found: list[Arm]) -> bool:
    return any(not arm.untrained for arm in found)


def results_of(found: list[Arm], base: Arm) -> pd.DataFrame:
    compared = compared_arms(base, found)
    rows = [
        _level(arm, base, metric) | (contrast(arm, base, metric, found) if arm in compared else {})
        for metric in _metrics_of(found)
        for arm in found
    ]
    return _without_empty_verdicts(pd.DataFrame(rows, columns=list(dict.fromkeys([*rows[0], *CONTRAST]))))


def results_at_equal_steps(found: list[Arm], base: Arm, metrics: list[str]) -> pd.DataFrame:
    compared = compared_arms(base, found)
    pairs = [pair for arm in compared if (pair := at_equal_steps(arm, base))]
    results = pd.DataFrame(
        _level(*pair, metric) | difference_between(*pair, metric, len(compared)) | {"step": pair[0].step}
        for metric in metrics
        for pair in pairs
    )
    return results if results.empty else _without_empty_verdicts(results)


def _without_empty_verdicts(results: pd.DataFrame) -> pd.DataFrame:
    """Where a side lacks the metric, "inconclusive" would suggest that more seeds could tell."""
    return results.assign(verdict=results.verdict.where(results.difference.notna()))


def at_equal_steps(arm: Arm, base: Arm) -> tuple[Arm, Arm] | None:
    """Take both at the last step of training at which all their runs were evaluated, if there is one."""
    shared = set.intersection(*(set(run.evaluated_steps) for run in (*arm.runs, *base.runs)))
    if base.untrained or not (step := max(shared, default=0)):
        return None
    return replace(arm, step=step), replace(base, step=step)


def _level(arm: Arm, base: Arm, metric: str) -> dict[str, Any]:
    row = {"method": arm.label, "metric": metric_name(metric, arm.k), "seeds": len(arm.runs)}
    return row | estimate(arm.replicates(metric).to_numpy(float), metric)._asdict() | {"baseline": base.label}


def _metrics_of(found: list[Arm]) -> list[str]:
    has_one_reward = _share_a_reward(found)
    applies = {"pass@k": found[0].k > 1, "score": has_one_reward, "reward_task": not has_one_reward}
    rating = [arm for arm in found if not arm.untrained and "best_of_n" in arm.evaluations[0]]
    applies["best_of_n"] = _share_a_reward(rating)
    return [name for name in compared_metrics() if applies.get(name, True) and is_measured(name, found)]


def _share_a_reward(found: list[Arm]) -> bool:
    return len({reward_of(run) for arm in found for run in arm.runs}) == 1


def leading_metric(found: list[Arm]) -> str | None:
    """Choose what says which arm is better: pass@1, unless no response can be correct."""
    if any(arm.has_gold for arm in found):
        return "pass@1"
    candidates = ("score", "pair_accuracy") if _share_a_reward(found) else ("pair_accuracy",)
    return next((metric for metric in candidates if is_measured(metric, found)), None)


def compared_metrics() -> list[str]:
    usual = ["pass@1", "greedy", "pass@k", *optional_means(), "brier", "entropy", "length", "truncated"]
    return list(dict.fromkeys(usual))


def is_measured(metric: str, found: list[Arm]) -> bool:
    if is_accuracy(metric) and not any(arm.has_gold for arm in found):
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
            row = {"method": arm.label, kind: part, "metric": "pass@1", "problems": len(problems)}
            row |= estimate(
                arm.replicates("pass@1").reindex(columns=problems).to_numpy(float), "pass@1"
            )._asdict()
            if arm in compared:
                row |= difference_between(arm, base, "pass@1", len(compared) * len(parts), problems)
            rows.append(row)
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*rows[0], *CONTRAST])) if rows else None)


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


def usable_baseline(found: list[Arm], baseline: str | None) -> Arm:
    """Fall back on the default where the baseline is absent, or has only the untrained model beside it."""
    usable = any(arm.label == baseline and compared_arms(arm, found) for arm in found)
    return baseline_arm(found, baseline if usable else None)


def compared_arms(base: Arm, found: list[Arm]) -> list[Arm]:
    return [arm for arm in found if arm is not base and not arm.untrained]


def rests_on_one_seed(arm: Arm, base: Arm) -> bool:
    return min(len(side.replicates("pass@1")) for side in (arm, base)) < 2


def contrast(arm: Arm, base: Arm, metric: str, found: list[Arm]) -> dict[str, Any]:
    return difference_between(arm, base, metric, len(compared_arms(base, found)))


def difference_between(arm: Arm, base: Arm, metric: str, rivals: int, problems: Any = None) -> dict[str, Any]:
    ours, theirs = arm.table(metric).align(base.table(metric), join="inner", axis=1)
    if problems is not None:
        ours, theirs = ours.reindex(columns=problems), theirs.reindex(columns=problems)
    # Under two models these differ even for the same text.
    if metric in ("entropy", "length") and len({scorer_of(run) for run in (*arm.runs, *base.runs)}) > 1:
        ours = ours * math.nan
    result = judged_between(arm, base, ours, theirs, metric, rivals)
    if result["verdict"] in (INCONCLUSIVE, EQUIVALENT) and not base.untrained and _never_acted(arm, base):
        result |= {"verdict": NOT_TESTABLE, "seeds_needed": math.nan}
    return result


def judged_between(
    arm: Arm, base: Arm, ours: pd.DataFrame, theirs: pd.DataFrame, metric: str, rivals: int
) -> dict[str, Any]:
    """Judge two arms' tables of seeds × problems, allowing for so many `rivals` and for a sweep's looks."""
    ours, theirs = arm.independent_rows(ours), base.independent_rows(theirs)
    if builds := paired_builds(arm, base):
        ours, theirs = ours.loc[builds], theirs.loc[builds]
    tests = max(rivals, 1) * max(arm.looks, base.looks)
    return judged(
        ours.to_numpy(float), theirs.to_numpy(float), metric, tests, paired=bool(builds), margin=base.margin
    )


def paired_builds(arm: Arm, base: Arm) -> list[str]:
    """List the builds that both sides have, if there are enough. Builds can differ more than methods do."""
    if not (arm.has_several_builds and base.has_several_builds):
        return []
    ours, theirs = set(arm.builds), set(base.builds)
    shared = sorted(ours & theirs)
    return shared if len(shared) >= max(2, min(len(ours), len(theirs)) / 2) else []


def seed_differences(arm: Arm, base: Arm, metric: str) -> pd.Series:
    """Subtract from each seed the baseline's result on its build, or its mean if the two are not paired."""
    ours, theirs = arm.table(metric).mean(axis=1), base.replicates(metric).mean(axis=1)
    against = theirs.reindex(arm.builds).to_numpy() if paired_builds(arm, base) else theirs.mean()
    return ours - against


def _never_acted(arm: Arm, base: Arm) -> bool:
    """Tell whether the method's own metrics say so, or each seed gave just what the baseline's did."""
    if arm.lay_idle:
        return True
    if any(run.origin != "trained" for run in (*arm.runs, *base.runs)):
        return False
    theirs = {run.settings.seed: samples for run, samples in zip(base.runs, base.evaluations, strict=True)}
    alike = [
        samples.equals(theirs[seed])
        for run, samples in zip(arm.runs, arm.evaluations, strict=True)
        if (seed := run.settings.seed) in theirs
    ]
    return bool(alike) and all(alike)


def metric_name(metric: str, k: int) -> str:
    return f"pass@{k}" if metric == "pass@k" else metric
