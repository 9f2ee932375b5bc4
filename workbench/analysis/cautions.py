"""What a reader must know before trusting a comparison, and the commands that would repeat its runs."""

import json
import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

from workbench.analysis.arms import (
    Arm,
    arms,
    conditions,
    differences,
    evaluated_untrained,
    manages_context,
    reward_of,
    scorer_of,
    training_settings,
    unverified,
)
from workbench.analysis.findings import amount, setting_of
from workbench.analysis.reward_parts import judges_in_words
from workbench.analysis.seeds import UNEQUAL_TOKENS, mean_tokens
from workbench.core.privacy import shortened
from workbench.core.settings import Settings
from workbench.runs.run import Run
from workbench.tasks.functions import was_given, without_seed
from workbench.tasks.presets import PRESETS, departures

_UNSET = {"start": "the untrained model", "reference": "its own start", "teacher": "no teacher"}
_READERS = {"method": "stages", "rewards": "rewards"}
_VERSIONED = {"training_code": "the workbench's training code", "packages": "the versions of their packages"}


def cautions(runs: list[Run]) -> list[str]:
    found = arms(runs)
    said = [
        f"{run.path.name} is {status}, and is left out of the results."
        for run in runs
        if (status := run.status) != "finished"
    ]
    said += dict.fromkeys(f"{run.name}: {warning}" for run in runs for warning in run.info["warnings"])
    for arm in found:
        said += _about(arm)
    for name in differences(runs, training_settings):
        sharing = defaultdict(list)
        for arm in found:
            value = training_settings(arm.runs[0]).get(name)
            sharing[_UNSET.get(name, "not set") if value is None else str(value)].append(arm.label)
        values = "; ".join(f"{value} for {', '.join(labels)}" for value, labels in sharing.items())
        said.append(f"These runs differ in {name}: {values}.")
    for name in set(differences(runs, lambda run: run.info["determinants"])) & _VERSIONED.keys():
        said.append(f"These runs differ in {_VERSIONED[name]}.")
    if len(runs) > 1 and any(run.origin == "imported" for run in runs):
        said.append("These runs were imported. That their models and sampling were alike cannot be checked.")
    said += dict.fromkeys(
        f"{run.name}: log-probs and entropy were recomputed under {Path(scorer['model']).name}."
        for run in runs
        if (scorer := run.info.get("recomputed"))
    )
    if len({scorer_of(run) for run in runs}) > 1:
        said.append("Entropy and length are compared only between runs that were scored alike.")
    if len({reward_of(run) for run in runs if run.origin != "imported"}) > 1:
        said.append("These runs have different rewards, so their scores are not compared.")
    return list(map(shortened, said + _unequal_spending(found)))


def why_apart(run: Run, others: list[Run]) -> list[str]:
    """Why a section is not one with the first other that has its heading."""
    heading = setting_of(run, scorer_too=False)
    for other in (other for other in others if setting_of(other, scorer_too=False) == heading):
        ours, theirs = conditions(run), conditions(other)
        ways = [
            f"the {name} has other contents"
            if name in ("model", "task")
            else f"{name} is {ours[name]!r:.60}, not {theirs[name]!r:.60}"
            for name in differences([run, other], conditions)
        ]
        return [
            f"These runs cannot be compared with those of {other.name} in another section: "
            f"here {', and '.join(ways)}."
        ]
    return []


def _about(arm: Arm) -> list[str]:
    info, said = arm.runs[0].info, []
    if arm.is_our_variant:
        said.append(f"{arm.label} is our variant of its paper's method. Its notebook says how it differs.")
    for name, default in info["method"]["defaults"].items():
        if (value := info["method"]["hyperparameters"][name]) != default:
            said.append(
                f"{arm.label} ran with {name} = {without_seed(str(value))}, where its default is {default}."
            )
    if served := info.get("lineage", {}).get("runs"):
        roles = [f"{without_seed(name)} ({role})" for role, names in served.items() for name in names]
        said.append(f"{arm.label} builds on {', '.join(roles)}. What those runs spent is not in its cost.")
    for name in sorted(unverified(arm.runs[0]) & _READERS.keys()) if len(arm.runs) > 1 else ():
        said.append(
            f"The {_READERS[name]} of {arm.label} may read files or servers. "
            "Its seeds are taken to have read the same."
        )
    if all(manages_context(run) and evaluated_untrained(run) for run in arm.runs):
        start = Arm(arm.label, arm.runs, untrained=True).table("pass@1").stack().mean()
        said.append(
            f"{arm.label} manages its context in evaluation too. With that and no training, "
            f"pass@1 is {amount(start, 'pass@1')}%."
        )
    said += [f"{arm.label}: {sentence}" for sentence in judges_in_words(arm.runs)]
    if arm.runs[0].best_step is not None:
        settings = arm.runs[0].settings
        steps = ", ".join(str(run.result_step) for run in arm.runs)
        said.append(
            f"{arm.label} is reported at step {steps}, "
            f"where {settings.best_metric} was best on validation problems."
            + " Those are the reported problems, so its result is too high."
            * (settings.eval_split == "validation")
        )
    if any(event["changes"].keys() & {"steps", "token_budget"} for event in info["history"]):
        said.append(
            f"{arm.label} was given a new end after it began, so its last step was not fixed beforehand."
        )
    return said


def _unequal_spending(found: list[Arm]) -> list[str]:
    spent = {arm.label: mean_tokens(arm) for arm in found}
    ordered = sorted(filter(spent.get, spent), key=spent.__getitem__)
    if not ordered or (ratio := spent[ordered[-1]] / spent[ordered[0]]) < UNEQUAL_TOKENS:
        return []
    return [
        f"{ordered[-1]} generated {ratio:.1f} times as many tokens as {ordered[0]}. "
        "One token_budget for all compares them at equal cost."
    ]


def command_for(run: Run) -> str | None:
    """The command that trains this run again, where one can."""
    method, job = run.info["method"], run.job
    functions = [*(run.settings.rewards or ()), run.settings.checker or ""]
    if run.origin != "trained" or run.info["history"] or (any(map(was_given, functions)) and not job):
        return None
    if method["built_in"] and run.settings.preset in PRESETS and not any(map(was_given, functions)):
        own = {
            name: value
            for name, value in method["hyperparameters"].items()
            if value != method["defaults"][name]
        }
        target, parameters = method["name"], departures(run.settings) | own | {"baseline": None}
    elif {"target", "parameters"} <= job.keys():
        # Free text that is no setting may be a key.
        known = {*Settings.model_fields, "method", "baseline"}
        shown = [value for value in method["hyperparameters"].values() if isinstance(value, str)]
        target, parameters = (
            job["target"],
            {
                name: value
                if name in known or value in shown or isinstance(value, int | float | None)
                else "…"
                for name, value in job["parameters"].items()
            },
        )
    else:
        return None
    words = [word for name, value in parameters.items() for word in ("-p", name, _as_typed(value))]
    return shlex.join(map(shortened, ["workbench", "run", target, *words]))


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else "None" if value is None else json.dumps(value)
