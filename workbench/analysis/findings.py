"""Results in plain sentences, computed from the runs."""

import math
from pathlib import Path

from workbench.analysis.arms import UNTRAINED, Arm
from workbench.analysis.comparison import INCONCLUSIVE, contrast, is_share, metric_name
from workbench.analysis.intervals import ALPHA
from workbench.runs.run import Run

_WORDS = {"wrong_length": "length of wrong answers", "grad_norm_spread": "spread of the gradient norm"}
_NOTABLE_TRUNCATION = 0.1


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
    text = f"{value * (100 if is_share(metric) else 1):{'+' if signed else ''}z.{digits}f}"
    return text.replace("-", "−")


def difference_sentence(arm: Arm, base: Arm, metric: str, alpha: float = ALPHA) -> str:
    result = contrast(arm, base, metric, alpha)
    mean, low, high = (
        amount(result[f"difference{end}"], metric, signed=True) for end in ("", "_low", "_high")
    )
    name = _WORDS.get(metric) or metric_name(metric, arm.runs[0].settings.eval_samples)
    unit = " points" if is_share(metric) else " tokens" if metric.endswith("length") else ""
    against = "the untrained model" if base.untrained else base.label
    spread = "" if math.isnan(result["difference_low"]) else f" ({low} to {high})"
    one_seed = min(len(arm.runs), len(base.runs)) < 2
    verdict = "one seed, so no verdict" if one_seed else result["verdict"]
    return f"{arm.label} against {against}, {name}: {mean}{unit}{spread}; {verdict}."


def claim_sentence(arm: Arm, found: list[Arm]) -> str | None:
    """What the runs say about the claim on the method's card, if it has one."""
    card = arm.runs[0].info["method"]["card"]
    if arm.untrained or not card:
        return None
    metric, direction, baseline = (card["claim"][key] for key in ("metric", "direction", "baseline"))
    against = "the untrained model" if baseline == UNTRAINED else baseline
    claim = f"Claim for {arm.label}: {direction} {_WORDS.get(metric, metric)} than {against}."
    base = next((other for other in found if other.label == baseline), None)
    if base is None:
        return f"{claim} Not tested, since {baseline} is not among these runs."
    verdict = contrast(arm, base, metric)["verdict"]
    agrees = verdict in (("better", "higher") if direction == "higher" else ("worse", "lower"))
    outcome = "Not settled" if verdict == INCONCLUSIVE else "Seen" if agrees else "The opposite was seen"
    return f"{claim} {outcome} at this scale. {difference_sentence(arm, base, metric)}"


def findings(found: list[Arm], base: Arm) -> list[str]:
    """pass@1 against the untrained model, then against the baseline, and what may explain a gain."""
    untrained, *trained = found
    sentences = []
    for reference in [untrained] if base.untrained else [untrained, base]:
        rivals = [arm for arm in trained if arm is not reference]
        sentences += [difference_sentence(arm, reference, "pass@1", ALPHA / len(rivals)) for arm in rivals]
    for arm in trained:
        fall = -contrast(arm, untrained, "truncated")["difference"]
        if fall > _NOTABLE_TRUNCATION:
            sentences.append(
                f"Under {arm.label}, the share of answers cut off by the token limit fell by "
                f"{amount(fall, 'truncated')} points. Those count as wrong, so some of any gain is learning "
                "to finish in time."
            )
    return sentences
