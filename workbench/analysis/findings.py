"""Results in plain sentences, computed from the runs."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from workbench.analysis.arms import Arm
from workbench.analysis.comparison import (
    compared_arms,
    contrast,
    is_measured,
    leading_metric,
    metric_name,
    rests_on_one_seed,
    results_of,
)
from workbench.analysis.intervals import MOST_SEEDS
from workbench.analysis.metrics import is_share, metric_named
from workbench.analysis.seeds import UNEQUAL_TOKENS, mean_tokens
from workbench.analysis.verdicts import EQUIVALENT, INCONCLUSIVE, NOT_TESTABLE
from workbench.core.progress import counted
from workbench.core.settings import BUILT_MODELS
from workbench.runs.lineage import root_of
from workbench.runs.run import Run
from workbench.tasks.names import title_of

_NOTABLE_TRUNCATION = 0.1
_MOST_SPELT_OUT, _MOST_IN_THE_ANSWER, _MOST_NAMED = 2, 3, 6
_ONE_SEED = "one seed, so no verdict"
_HELD_OUT = {
    "pass@1": "accuracy on held-out problems",
    "score": "reward on held-out problems",
    "pair_accuracy": "accuracy on held-out pairs",
}
NOTHING_TO_RANK_BY = (
    "These problems have no gold answers, and no one reward scores all the responses, "
    "so nothing here says which model is better."
)
_STANDINGS = {
    "better": "beat{s} {base}",
    "higher": "beat{s} {base}",
    "worse": "{be} worse than {base}",
    "lower": "{be} worse than {base}",
    EQUIVALENT: "{be} equivalent to {base}, within {margin}",
    NOT_TESTABLE: "{be} not testable here, since what sets {them} apart never acted",
    INCONCLUSIVE: "cannot be told apart from {base}",
    _ONE_SEED: "differ{s} that much from {base}, but one seed gives no verdict",
}


def setting_of(run: Run, *, scorer_too: bool = True) -> str:
    """The model and the task, which every result states."""
    setting = f"{model_of(run)} on {title_of(run.settings.task)}"
    setting += f", tested on {title_of(run.settings.eval_task)}" * bool(run.settings.eval_task)
    if attempts := run.settings.attempts:
        setting += f", with {counted(attempts, 'attempt')}"
    if capacity := run.settings.max_context_tokens:
        setting += f", in a context of {capacity} tokens"
    if scorer_too and (scorer := run.info.get("recomputed")):
        setting += f" (log-probs and entropy recomputed under {Path(scorer['model']).name})"
    return setting


def model_of(run: Run) -> str:
    if (name := root_of(run)["name"]) is None:
        return "an unnamed model"
    return f"the {name} model" if name in BUILT_MODELS else Path(name).name


def name_of(arm: Arm) -> str:
    return "the untrained model" if arm.untrained else arm.label


def amount(value: float, metric: str, *, signed: bool = False, extra_digits: int = 0) -> str:
    """Shares in percentage points, without the unit."""
    if math.isnan(value):
        return "?"
    digits = extra_digits + (
        1 if is_share(metric) or metric.endswith(("length", "tokens", "scorer_calls")) else 3
    )
    rounded = round(value * (100 if is_share(metric) else 1), digits)
    return f"{rounded:{'+' if signed and rounded else ''}z.{digits}f}".replace("-", "−")


def unit_of(metric: str) -> str:
    """Give the word that follows a difference, with its space."""
    return " points" if is_share(metric) else " tokens" if metric.endswith("length") else ""


def level(value: float, metric: str) -> str:
    return amount(value, metric) + "%" * is_share(metric)


def span(low: float, high: float, metric: str, *, signed: bool = False) -> str:
    """An interval, or "". A verdict turns on the sign of a difference's ends, so that is not rounded away."""

    def end(value: float) -> str:
        spelt = [
            amount(value, metric, signed=signed, extra_digits=extra) for extra in range(3 if signed else 1)
        ]
        return next((one for one in spelt if one.strip("0.")), spelt[0])

    return "" if math.isnan(low) else f"{end(low)} to {end(high)}"


def result_in_words(run: Run) -> str:
    """One run's last evaluation."""
    arm = Arm(run.name, [run])
    if (metric := leading_metric([arm])) is None:
        return NOTHING_TO_RANK_BY
    results = results_of([arm], arm)
    said = (
        f"{row.metric} {level(row.mean, row.metric)} ({span(row.low, row.high, row.metric) or '?'})"
        for row in results[results.metric.isin([metric, metric_name("pass@k", arm.k)])].itertuples()
    )
    return f"{', '.join(said)}, with 95% intervals over {arm.table(metric).shape[1]} problems."


def difference_in_words(result: dict[str, Any], metric: str) -> str:
    """Spell the difference with its unit and interval."""
    mean = amount(result["difference"], metric, signed=True)
    ends = span(result["difference_low"], result["difference_high"], metric, signed=True)
    return f"{mean}{unit_of(metric)}" + f" ({ends})" * bool(ends)


def seeds_to_settle(needed: float, arm: Arm) -> str:
    if math.isinf(needed):
        return f" {MOST_SEEDS} seeds would not settle it on these problems."
    return "" if math.isnan(needed) else f" About {_more(needed, arm)} would settle it."


def _more(needed: float, arm: Arm) -> str:
    """Where the method has enough already, it is the baseline that lacks them."""
    have = len(arm.replicates("pass@1"))
    # Seeds on one build count once, so further seeds would add nothing without further builds.
    unit, how = ("seed", "") if have == len(arm.runs) else ("build", " (raise model_builds)")
    if needed > have:
        return counted(int(needed) - have, f"more {unit}") + how
    return f"{needed:.0f} {unit}s of the baseline"


def _verdict(arm: Arm, base: Arm, result: dict[str, Any]) -> str:
    lacks_seeds = result["verdict"] == INCONCLUSIVE and rests_on_one_seed(arm, base)
    return _ONE_SEED if lacks_seeds else str(result["verdict"])


def answer(found: list[Arm], base: Arm) -> str:
    """Say in one sentence how the methods stand against the baseline."""
    if (metric := leading_metric(found)) is None:
        return NOTHING_TO_RANK_BY
    results = {arm: contrast(arm, base, metric, found) for arm in compared_arms(base, found)}
    if not results:
        mean = level(base.table(metric).mean(axis=None), metric)
        return f"On held-out problems, {base.label} has a {metric} of {mean}, with nothing to compare it to."
    gaps: dict[str, dict[str, float]] = {verdict: {} for verdict in _STANDINGS}
    for arm, result in results.items():
        gaps[_verdict(arm, base, result)][arm.label] = result["difference"]
    base_tokens = mean_tokens(base)
    costs = {arm.label: _unequal_cost(mean_tokens(arm), base_tokens) for arm in results}
    margin = amount(max(result["margin"] for result in results.values()), metric) + unit_of(metric)
    clauses = [
        f"{_with_gaps(own, metric, len(results), _MOST_IN_THE_ANSWER, costs)} "
        + _STANDINGS[verdict].format(
            s="s" * (len(own) == 1),
            be="is" if len(own) == 1 else "are",
            them="it" if len(own) == 1 else "them",
            base=name_of(base),
            margin=margin,
        )
        for verdict, own in gaps.items()
        if own
    ]
    return f"In {_HELD_OUT[metric]}, {'; '.join(clauses)}."


def _unequal_cost(tokens: float, base_tokens: float) -> str:
    """Say how many tokens lie behind a difference, unless the baseline had about as many."""
    if not tokens or not base_tokens or 1 / UNEQUAL_TOKENS < (ratio := tokens / base_tokens) < UNEQUAL_TOKENS:
        return ""
    return f" on {ratio:.1f} times the tokens" if ratio > 1 else f" on {ratio:.0%} of the tokens"


def _with_gaps(
    gaps: dict[str, float], metric: str, compared: int, most: int, costs: dict[str, str] | None = None
) -> str:
    """Put each name beside its own difference, the greatest first. Many are only counted."""
    ranked = sorted(gaps, key=gaps.__getitem__, reverse=True)
    said = {label: amount(gaps[label], metric, signed=True) for label in ranked}
    unit, costs = unit_of(metric), costs or dict.fromkeys(gaps, "")
    if len(gaps) <= most:
        return _listed([f"{label} ({gap}{unit}{costs[label]})" for label, gap in said.items()])
    first, last = ranked[0], ranked[-1]
    return (
        f"{len(gaps)} of {compared} methods (from {first} at {said[first]}{unit}{costs[first]} "
        f"to {last} at {said[last]}{costs[last]})"
    )


def findings(found: list[Arm], base: Arm) -> list[str]:
    """Say how each stands to the untrained model and the baseline, what is open, and what explains a gain."""
    if (metric := leading_metric(found)) is None:
        return [NOTHING_TO_RANK_BY]
    sentences, untrained = [], [arm for arm in found if arm.untrained]
    for reference in dict.fromkeys([*untrained, base]):
        compared = compared_arms(reference, found)
        if len(compared) > _MOST_SPELT_OUT:
            sentences.append(_by_verdict(reference, metric, found))
            continue
        for arm in compared:
            result = contrast(arm, reference, metric, found)
            difference, verdict = difference_in_words(result, metric), _verdict(arm, reference, result)
            sentences.append(f"{arm.label} against {name_of(reference)}, {metric}: {difference}; {verdict}.")
    sentences += _reach(base, metric, found)
    if is_measured("greedy", found) and not all(
        rests_on_one_seed(arm, base) for arm in compared_arms(base, found)
    ):
        sentences.append(_by_verdict(base, "greedy", found))
    for start in untrained if metric == "pass@1" else ():
        if len(compared := compared_arms(start, found)) > _MOST_SPELT_OUT and start.k > 1:
            sentences.append(_by_verdict(start, "pass@k", found))
        for arm in compared:
            if (fall := -contrast(arm, start, "truncated", found)["difference"]) > _NOTABLE_TRUNCATION:
                sentences.append(
                    f"Under {arm.label}, the share of answers cut off by the token limit fell by "
                    f"{amount(fall, 'truncated')} points. Those count as wrong, so some of any gain is "
                    "learning to finish in time."
                )
    return list(filter(None, sentences))


def _by_verdict(base: Arm, metric: str, found: list[Arm]) -> str:
    """Pass over the methods that lack the metric, as a search lacks greedy accuracy. With all, give ""."""
    contrasts = {arm.label: contrast(arm, base, metric, found) for arm in compared_arms(base, found)}
    results = {label: one for label, one in contrasts.items() if not math.isnan(one["difference"])}
    clauses = []
    for verdict in ("better", "higher", "worse", "lower", EQUIVALENT, NOT_TESTABLE, INCONCLUSIVE):
        gaps = {label: one["difference"] for label, one in results.items() if one["verdict"] == verdict}
        if gaps:
            clauses.append(f"{verdict} for {_with_gaps(gaps, metric, len(results), _MOST_NAMED)}")
    name = metric_named(metric_name(metric, base.k)).title
    return f"Against {name_of(base)}, {name} is {'; '.join(clauses)}." if clauses else ""


def detectable_range(sizes: Iterable[float], metric: str) -> str:
    """Spell the least and the greatest of these differences, with their unit, or "" if none is known."""
    known = sorted(size for size in sizes if not math.isnan(size))
    ends = " to ".join(dict.fromkeys(amount(size, metric) for size in known[:1] + known[-1:]))
    return ends and ends + unit_of(metric)


def _reach(base: Arm, metric: str, found: list[Arm]) -> list[str]:
    """What the experiment could have found, and what would settle the rest."""
    results = {arm.label: contrast(arm, base, metric, found) for arm in compared_arms(base, found)}
    if not (ends := detectable_range((one["detectable"] for one in results.values()), metric)):
        alone = any(rests_on_one_seed(arm, base) for arm in compared_arms(base, found))
        return ["One seed cannot show how much seeds vary. Run three or more for a verdict."] * alone
    sentences = [
        f"These runs would detect a {metric} difference from {name_of(base)} of {ends}, four times in five."
    ]
    needed = {label: one["seeds_needed"] for label, one in results.items()}
    within = [
        f"{_more(needed[arm.label], arm)} for {arm.label}"
        for arm in compared_arms(base, found)
        if math.isfinite(needed[arm.label])
    ]
    beyond = [label for label, seeds in needed.items() if math.isinf(seeds)]
    clauses = [f"settling them takes about {_listed(within)}"] if within else []
    if beyond:
        clauses.append(f"{MOST_SEEDS} seeds would not settle {_listed(beyond)} on these problems")
    return sentences + [f"If the open differences are as large as they look, {'; '.join(clauses)}."] * bool(
        clauses
    )


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
