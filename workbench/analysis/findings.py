"""Results in plain sentences, computed from the runs."""

import math
from pathlib import Path

from workbench.analysis.arms import UNTRAINED, Arm
from workbench.analysis.comparison import (
    INCONCLUSIVE,
    contrast,
    is_share,
    metric_name,
    rests_on_one_seed,
    rivals_of,
)
from workbench.runs.run import Run

_WORDS = {"wrong_length": "length of wrong answers", "grad_norm_spread": "spread of the gradient norm"}
_NOTABLE_TRUNCATION = 0.1
_ONE_SEED = "one seed, so no verdict"


def setting_of(run: Run) -> str:
    """The model and the task, which every result states."""
    settings = run.settings
    model = f"the {settings.model} model" if settings.builds_model else Path(settings.model).name
    return f"{model} on {Path(settings.task).name}"


def amount(value: float, metric: str, *, signed: bool = False) -> str:
    """Shares in percentage points, without the unit."""
    if math.isnan(value):
        return "?"
    digits = 1 if is_share(metric) or metric.endswith("length") else 3
    rounded = round(value * (100 if is_share(metric) else 1), digits)
    return f"{rounded:{'+' if signed and rounded else ''}z.{digits}f}".replace("-", "−")


def _difference(arm: Arm, base: Arm, metric: str, found: list[Arm]) -> tuple[str, str]:
    """The difference with its unit and interval, and the verdict."""
    result = contrast(arm, base, metric, found)
    mean, low, high = (
        amount(result[f"difference{end}"], metric, signed=True) for end in ("", "_low", "_high")
    )
    unit = " points" if is_share(metric) else " tokens" if metric.endswith("length") else ""
    spread = "" if math.isnan(result["difference_low"]) else f" ({low} to {high})"
    return f"{mean}{unit}{spread}", _ONE_SEED if rests_on_one_seed(arm, base) else result["verdict"]


def claim_sentence(arm: Arm, found: list[Arm]) -> str | None:
    """What the runs say about the claim on the method's card, if it has one."""
    card = arm.runs[0].info["method"]["card"]
    if arm.untrained or not card:
        return None
    metric, direction, baseline = (card["claim"][key] for key in ("metric", "direction", "baseline"))
    against = "the untrained model" if baseline == UNTRAINED else baseline
    name = _WORDS.get(metric) or metric_name(metric, arm.runs[0].settings.eval_samples)
    claim = f"Claim for {arm.label}: {direction} {name} than {against}."
    base = next((other for other in found if other.label == baseline), None)
    if base is None:
        return f"{claim} Not tested, since {baseline} is not among these runs."
    difference, verdict = _difference(arm, base, metric, found)
    agrees = verdict in (("better", "higher") if direction == "higher" else ("worse", "lower"))
    unsettled = {INCONCLUSIVE: "Not settled at this scale", _ONE_SEED: "Not settled by one seed"}
    outcome = unsettled.get(verdict) or f"{'Seen' if agrees else 'The opposite was seen'} at this scale"
    return f"{claim} {outcome}: {difference}."


def findings(found: list[Arm], base: Arm) -> list[str]:
    """pass@1 against the untrained model, then against the baseline, and what may explain a gain."""
    untrained, *trained = found
    sentences = []
    for reference in [untrained] if base.untrained else [untrained, base]:
        against = "the untrained model" if reference.untrained else reference.label
        for arm in rivals_of(reference, found):
            difference, verdict = _difference(arm, reference, "pass@1", found)
            sentences.append(f"{arm.label} against {against}, pass@1: {difference}; {verdict}.")
    for arm in trained:
        fall = -contrast(arm, untrained, "truncated", found)["difference"]
        if fall > _NOTABLE_TRUNCATION:
            sentences.append(
                f"Under {arm.label}, the share of answers cut off by the token limit fell by "
                f"{amount(fall, 'truncated')} points. Those count as wrong, so some of any gain is learning "
                "to finish in time."
            )
    return sentences
