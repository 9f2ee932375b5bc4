"""What the runs say of a paper's own claim: on its metric, against its baseline."""

from typing import Any, NamedTuple

from workbench.analysis.arms import UNTRAINED, Arm, reward_of, training_settings
from workbench.analysis.comparison import (
    at_equal_steps,
    compared_arms,
    difference_between,
    leading_metric,
    metric_name,
    rests_on_one_seed,
)
from workbench.analysis.estimators import WITHIN_A_SEARCH
from workbench.analysis.findings import amount, difference_in_words, model_of, seeds_to_settle, unit_of
from workbench.analysis.metrics import metric_named
from workbench.analysis.verdicts import EQUIVALENT, INCONCLUSIVE, NOT_TESTABLE, is_accuracy
from workbench.core.settings import LIMITS, OF_THE_DATA

SEEN, OPPOSITE = "seen at this scale", "the opposite was seen at this scale"
TOO_SMALL, NOT_TESTED = "no effect worth having at this scale", "not tested"
UNSETTLED, ONE_SEED = "not settled at this scale", "not settled by one seed"


class Judgement(NamedTuple):
    """A method's claim, and what the runs say of it. With nothing to compare, it has no `base`."""

    method: str
    claim: dict[str, str]
    outcome: str
    result: dict[str, Any]
    sentence: str
    base: str = ""


def claim_in_words(metric: str, direction: str, against: str, k: int | None = None) -> str:
    name = metric_named(metric_name(metric, k) if k else metric).title
    if metric in WITHIN_A_SEARCH and (direction, against) == ("higher", UNTRAINED):
        return f"a {name}"
    return f"{direction} {name} than {'the untrained model' if against == UNTRAINED else against}"


def baseline_in_words(claim: dict[str, Any]) -> str:
    given = ", ".join(f"{name}={value}" for name, value in claim.get("baseline_with", {}).items())
    return str(claim["baseline"]) + f" with {given}" * bool(given)


def judge_claim(arm: Arm, found: list[Arm]) -> Judgement | None:
    """Give nothing for a method without a card, or for a control that is there to test its claim."""
    if not (claim := arm.claim) or _serves_as_control(arm, found):
        return None
    metric, direction, against = claim["metric"], claim["direction"], baseline_in_words(claim)
    stated = {"metric": metric, "direction": direction, "baseline": against}
    by_steps = claim.get("at_equal") == "steps"
    name = arm.label + " (our variant)" * arm.is_our_variant
    opening = f"Claim for {name}: {claim_in_words(metric, direction, against, arm.k)}"
    opening += ", at equal steps." if by_steps else "."

    def untested(why: str) -> Judgement:
        return Judgement(arm.label, stated, NOT_TESTED, {}, f"{opening} Not tested, since {why}.")

    if arm.is_control:  # As when tuning finds that the method does best without its rule.
        sentence = f"{opening} Not testable, since it ran with that control's own settings."
        return Judgement(arm.label, stated, NOT_TESTABLE, {"seeds": len(arm.runs)}, sentence)
    if len(bases := _fairest(arm, claim, found)) != 1:
        against = "the untrained model" if against == UNTRAINED else against
        return untested(f"{against} {'ran with several settings' if bases else 'is not among these runs'}")
    if is_accuracy(metric) and leading_metric(found) != "pass@1":
        return untested("these problems have no gold answers")
    if not (pair := at_equal_steps(arm, bases[0]) if by_steps else (arm, bases[0])):
        return untested("there is no step at which both were evaluated")
    if any(side.table(metric).isna().all(axis=None) for side in pair):
        return untested("these runs did not measure it")
    # The claim was stated beforehand, so the other methods that happen to be here do not widen its interval.
    result = difference_between(*pair, metric, rivals=1) | {"seeds": len(arm.runs), "step": pair[0].step}
    if arm.lay_idle:
        result |= {"verdict": NOT_TESTABLE}
    outcome = _outcome(direction, result, rests_on_one_seed(*pair))
    sentence = f"{opening} {outcome.capitalize()}, with {model_of(arm.runs[0])}: "
    sentence += f"{difference_in_words(result, metric)}.{_remark(outcome, result, metric, arm)}"
    return Judgement(arm.label, stated, outcome, result, sentence, bases[0].label)


def _serves_as_control(arm: Arm, found: list[Arm]) -> bool:
    claims = [other.claim for other in found if other.claim and not other.is_control]
    return arm.is_control and any(map(arm.is_baseline_of, claims))


def _outcome(direction: str, result: dict[str, Any], has_one_seed: bool) -> str:
    verdict = result["verdict"]
    if verdict == NOT_TESTABLE:
        return NOT_TESTABLE
    if has_one_seed:
        return ONE_SEED
    if direction == "no lower" and result["difference_low"] > -result["margin"]:
        return SEEN
    if verdict in (INCONCLUSIVE, EQUIVALENT):
        return UNSETTLED if verdict == INCONCLUSIVE else TOO_SMALL
    return SEEN if (verdict in ("worse", "lower")) == (direction == "lower") else OPPOSITE


def _remark(outcome: str, result: dict[str, Any], metric: str, arm: Arm) -> str:
    remarks = {
        NOT_TESTABLE: " Its own rule hardly ever acted in these runs.",
        TOO_SMALL: f" The margin is {amount(result['margin'], metric)}{unit_of(metric)}.",
        UNSETTLED: seeds_to_settle(result["seeds_needed"], arm),
    }
    return remarks.get(outcome, "")


def _fairest(arm: Arm, claim: dict[str, Any], found: list[Arm]) -> list[Arm]:
    """Find the baseline's arms that trained in the most similar circumstances, and then differ least."""
    baseline = claim["baseline"]

    def distance(other: Arm) -> tuple[int, bool, int]:
        ours, theirs = _circumstances(arm), _circumstances(other)
        unlike = sum(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())
        return unlike, other.label != baseline, len(_changes(arm) ^ _changes(other))

    bases = [other for other in found if other.label == baseline and not claim.get("baseline_with")]
    bases += [other for other in compared_arms(arm, found) if other.is_baseline_of(claim)]
    distances = {other: distance(other) for other in bases}
    return [other for other in distances if distances[other] == min(distances.values())]


def _circumstances(arm: Arm) -> dict[str, Any]:
    """The learning rate is none of them, since each method is tuned to its own."""
    run = arm.runs[0]
    settings = {
        name: value
        for name, value in training_settings(run).items()
        if name not in ("learning_rate", *LIMITS)
    }
    data = {
        name: value for name, value in run.info["method"]["hyperparameters"].items() if name in OF_THE_DATA
    }
    return settings | data | {"rewards": reward_of(run)}


def _changes(arm: Arm) -> set[str]:
    method = arm.runs[0].info["method"]
    own = method["hyperparameters"]
    return {f"{name}={own[name]}" for name, default in method["defaults"].items() if own[name] != default}
