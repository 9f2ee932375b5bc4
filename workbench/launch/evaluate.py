"""Held-out samples from any model, adapter or checkpoint, with no training."""

import dataclasses
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.components.ranking import held_out_agreement, rating_by
from workbench.components.rewards import load_rewards
from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, digest, locked
from workbench.core.progress import say
from workbench.core.settings import FIXED_AT_START, OF_THE_TASK
from workbench.core.values import Whole
from workbench.launch.keeping import with_tables_kept
from workbench.launch.plan import Plan, make_plan
from workbench.launch.request import as_method
from workbench.launch.restore import (
    acting_method,
    check_task_of,
    checkpoint_or_last,
    here,
    source_of,
    trained_here,
    training_turn,
)
from workbench.launch.reuse import reusable
from workbench.launch.settings import resolve_settings
from workbench.runs import store
from workbench.runs.lineage import REWARD_FILE
from workbench.runs.run import MANIFEST, Run, RunLike, load_run
from workbench.runs.writer import as_episodes, write_manifest, write_rows
from workbench.tasks.functions import is_at_hand
from workbench.tasks.names import is_generated, names_in, title_of
from workbench.training import evaluation
from workbench.training.checkpoints import load_weights
from workbench.training.context import Context
from workbench.training.preflight import check_pools, without_overlong

_PRESET_OF = {"tiny": "tiny", "micro": "smoke"}
_OFTEN_CUT_OFF = 0.25


@checked
def evaluate(model_or_run: RunLike, *, checkpoint: Whole | None = None, **settings: Any) -> Run:
    """Evaluate a model, an adapter, or a run's checkpoint (its last by default). Returns a run of its own.

    A run keeps its settings but for those given. A model takes the `small` preset's.
    """
    if isinstance(model_or_run, Run) or (Path(model_or_run).expanduser() / MANIFEST).exists():
        parent = trained_here(load_run(model_or_run))
        step = checkpoint_or_last(parent, checkpoint)
        weights, plan = store.checkpoint_at(parent.path, step), _plan_for_run(parent, settings)
        facts = _facts_of_run(parent, plan, step, checkpoint)
    else:
        if checkpoint is not None or "model" in settings:
            raise WorkbenchError(
                f"{model_or_run} is taken as a model, so give no checkpoint and no other model."
            )
        preset = _PRESET_OF.get(str(model_or_run), "small")
        resolved = resolve_settings({"preset": preset, "model": model_or_run} | settings)
        step, weights, plan = 0, None, _of_whole_tables(make_plan(as_method("grpo"), resolved), settings)
        facts = _facts_of_model(plan)
    runs_dir = Path(plan.settings.runs_dir).expanduser()
    with locked(runs_dir / ".locks" / facts["identity"], "making this evaluation"):
        if folder := reusable(plan, runs_dir, facts["identity"]):
            say(f"Loaded the evaluation {folder}.")
        else:
            samples, manifest = _evaluated(plan, weights, step)
            with atomic(folder := store.free_folder(runs_dir, manifest | facts)) as scratch:
                scratch.mkdir()
                manifest["settings"] = with_tables_kept(scratch, manifest["settings"])
                write_manifest(scratch, manifest | facts)
                write_rows(scratch, "evaluations", samples)
                write_rows(scratch, "episodes", as_episodes(samples))
    return Run(folder)


def _plan_for_run(run: Run, changes: dict[str, Any]) -> Plan:
    for name in changes.keys() & {"model", "seed", *FIXED_AT_START}:
        raise WorkbenchError(f"{name} is the run's own, and cannot change.")
    own = run.weights_settings.model_dump() | here(run) | {"runs_dir": run.path.parent, "mirror": None}
    own |= {"eval_max_new_tokens": None} if "max_new_tokens" in changes else {}
    # What describes the run's own task says nothing about another.
    own |= dict.fromkeys([*OF_THE_TASK, "rewards", "reward_weights"]) if "task" in changes else {}
    if own["rewards"] and not all(map(is_at_hand, run.settings.rewards or ())):
        say("The run's reward functions are not at hand, so only correctness is evaluated.")
        own |= {"rewards": None, "reward_weights": None}
    plan = make_plan(acting_method(run), resolve_settings(own | changes), source_of(run), of=run)
    if changes.keys().isdisjoint(OF_THE_TASK):
        check_task_of(run, plan)
    return _of_whole_tables(plan, changes)


def _of_whole_tables(plan: Plan, given: dict[str, Any]) -> Plan:
    """Plan to evaluate all of a table that was given for that, rather than a preset's number of problems."""
    settings = plan.settings
    names = names_in(settings.eval_task or settings.task)
    if (
        given.get("eval_problems")
        or not (given.keys() & {"task", "eval_task"})
        or all(map(is_generated, names))
    ):
        return plan
    sizes = Counter(problem.source for problem in getattr(plan.task, settings.eval_split))
    return dataclasses.replace(
        plan, settings=settings.model_copy(update={"eval_problems": max(sizes.values(), default=1)})
    )


def _facts_of_run(run: Run, plan: Plan, step: int, asked: int | None) -> dict[str, Any]:
    """Describe the evaluated run, such that one method's seeds become seeds of one row in a report."""
    recipe = {"trained_on": title_of(run.settings.task)}
    recipe |= {} if asked is None and run.status == "finished" else {"checkpoint": str(step)}
    return {
        "identity": digest(
            [plan.identity, plan.task.digest, run.info["identity"], run.info["created"], step]
        ),
        "origin": {"kind": "evaluated", "from": run.path.name, "recipe": recipe},
        "method": run.info["method"] | {"card": None},
        "determinants": run.info["determinants"] | {"task": plan.task.digest},
        "history": run.info["history"],
    } | {name: run.info[name] for name in ("behaviour", "unverified") if name in run.info}


def _facts_of_model(plan: Plan) -> dict[str, Any]:
    method = {"built_in": False, "hyperparameters": {}, "defaults": {}, "card": None, "stages": []}
    return {
        "identity": digest([plan.identity, "evaluated"]),
        "origin": {"kind": "evaluated", "from": plan.settings.model},
        "method": method | {"name": Path(plan.settings.model).resolve().name},
    }


def _evaluated(plan: Plan, weights: Path | None, step: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    check_pools(plan.task, plan.settings, plan.settings.eval_split)
    trains = weights is not None  # A checkpoint is held as its run held it.
    with (
        training_turn(),
        closing(plan.load_models(trains=trains)) as models,
    ):
        if weights is not None:
            load_weights(models.policy, weights)
        task, dropped = without_overlong(dataclasses.replace(plan.task, train=()), models, plan.settings)
        warnings = [*task.notes, *dropped]
        context = Context(plan.method, plan.settings, task, models, load_rewards)
        context.begin(step)
        samples, manifest = evaluation.evaluate(context), plan.manifest(models.policy.host.engine())
        if weights is not None and (weights / REWARD_FILE).exists():
            agreed = held_out_agreement(context, rating_by(f"{weights.parent.parent}#{step}", context))
            samples = samples if agreed is None else samples.join(agreed, on="problem_id")
    if (cut_off := samples.truncated.mean()) >= _OFTEN_CUT_OFF:
        limit = plan.settings.eval_token_limit
        warnings.append(f"{cut_off:.0%} of answers hit the limit of {limit} tokens. Raise max_new_tokens.")
    for warning in warnings:
        say(warning)
    return samples, manifest | {"status": "finished", "warnings": warnings}
