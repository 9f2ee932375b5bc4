"""An export's README: how the model was trained, and what that did on held-out problems."""

import re
from pathlib import Path
from typing import Any

import yaml

from workbench.analysis.arms import Arm
from workbench.analysis.comparison import leading_metric, metric_name
from workbench.analysis.estimators import by_problem
from workbench.analysis.findings import span, unit_of
from workbench.analysis.history import held_out_gain
from workbench.analysis.reward_parts import judges_in_words
from workbench.core.settings import BUILT_MODELS, BY_CONTENTS, Settings
from workbench.models.sources import name_and_revision
from workbench.runs.lineage import root_of
from workbench.runs.run import Run
from workbench.tasks.functions import label_of
from workbench.tasks.names import title_of

_LOADERS = {
    "adapter": ("peft", "AutoPeftModelForCausalLM", "text-generation"),
    "model": ("transformers", "AutoModelForCausalLM", "text-generation"),
    "reward model": ("transformers", "AutoModelForSequenceClassification", "text-classification"),
}
_TEXTS = {"system_prompt", "prompt_template", "stop", "chat_template_kwargs", "task_columns"}


def model_card(run: Run, step: int, kind: str) -> str:
    """Write it in Markdown. Whatever a user typed stands in a block of YAML, and holds no path."""
    library, loader, pipeline = _LOADERS[kind]
    base = hub_name_of(root_of(run)["name"])
    header: dict[str, Any] = {"library_name": library, "pipeline_tag": pipeline, "tags": ["rl-workbench"]}
    header |= {"base_model": name_and_revision(base)[0]} if base else {}
    method, packages = run.info["method"], run.info["environment"].get("packages", {})
    facts: dict[str, Any] = {"method": method["name"]} | (
        {"paper": method["card"]["link"]} if (method["card"] or {}).get("link") else {}
    )
    facts |= {
        "hyperparameters": _without_paths(method["hyperparameters"]),
        "settings": _settings(run.settings),
    }
    if resumed := [
        {"step": event["step"], "changed": list(event["changes"])} for event in run.info["history"]
    ]:
        facts["resumed"] = resumed
    facts |= {"versions": packages}
    notes = [*map(_without_folders, run.info["warnings"]), *judges_in_words([run])]
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A post-trained {kind}",
        f"This is step {step} of a run of the RL workbench that took {run.last_step}.",
        f"```python\nfrom {library} import {loader}\n\n"
        f'model = {loader}.from_pretrained("NAME_OR_FOLDER")\n```',
        "## Results",
        *_results(run, step),
        "## Training",
        _block(facts),
        *(["## Notes", _block(notes)] if notes else []),
    ]
    return "\n\n".join(sections) + "\n"


def hub_name_of(model: str) -> str | None:
    is_local = model in BUILT_MODELS or model.startswith(("/", ".", "~")) or Path(model).exists()
    return None if is_local else model


def _results(run: Run, step: int) -> list[str]:
    if not step or step not in run.steps("evaluations"):
        return ["This step was not evaluated after training."]
    before, after, settings = run.at("evaluations", 0), run.at("evaluations", step), run.settings
    rows = ["| | Before | After |", "|---|---|---|"]
    metric, shares = leading_metric([Arm(run.name, [run])]), {}
    if metric == "pass@1":
        for name in ("pass@1", "pass@k"):
            title = metric_name(name, settings.eval_samples)
            shares[title] = [by_problem(name, table).mean() for table in (before, after)]
    shares["Cut off"] = [table.truncated.mean() for table in (before, after)]
    rows += [f"| {name} | {start:.1%} | {end:.1%} |" for name, (start, end) in shares.items()]
    for name in after.filter(["score", "pair_accuracy", "length"]).dropna(axis=1, how="all"):
        ends = (f"{table[name].mean():.3g}" if name in table else "" for table in (before, after))
        rows.append(f"| {name.replace('_', ' ').capitalize()} | {' | '.join(ends)} |")
    scope = (
        f"On {after.problem_id.nunique()} {settings.eval_split} problems that it never trained on, with "
        f"{settings.eval_samples} samples each at temperature {settings.eval_temperature:g}."
    )
    spread = ""
    if metric and (change := span(*held_out_gain(before, after, metric)[1:], metric, signed=True)):
        spread = f" The change in {metric} is {change}{unit_of(metric)} (95% interval over problems)."
    chosen = " Validation problems chose this step." * (step == run.best_step)
    return ["\n".join(rows), f"{scope}{spread}{chosen} It is one seed, and another may differ by more."]


def _settings(settings: Settings) -> dict[str, Any]:
    """Give every setting that decides a result, unless it is at a default that no preset changes."""
    given = {name: getattr(settings, name) for name in ("model", "task", "seed")} | settings.decisive()
    given |= settings.model_dump(include=set(BY_CONTENTS), exclude_defaults=True)
    typed = {name: given.pop(name) for name in given.keys() & _TEXTS}
    named: dict[str, Any] = {name: title_of(given[name]) for name in ("task", "eval_task") if given.get(name)}
    named |= {name: list(map(label_of, given[name])) for name in ("rewards", "tools") if given.get(name)}
    named |= {name: label_of(given[name]) for name in ("checker", "optimizer") if given.get(name)}
    return dict(_without_paths(given | named)) | typed


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return value if not isinstance(value, str) or hub_name_of(value) else Path(value).name


def _without_folders(sentence: str) -> str:
    return re.sub(r"(?<!\S)(?:[~.]*(?:/[^\s/]+)+/|\S+/(?=[^\s/]+\.[a-z]))", "", sentence)


def _block(value: Any) -> str:
    text = yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}yaml\n{text}{fence}"
