"""Whether a stored run is what the same request would give today. In any doubt, it is trained again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from workbench.components.reward_functions import RewardFunction
from workbench.core.files import digest
from workbench.core.progress import is_retried, say
from workbench.core.task import POOLS
from workbench.launch.plan import METHOD, Plan
from workbench.rollout.rewards import PREFIX, Answered
from workbench.runs import store
from workbench.runs.run import Run, read_manifest
from workbench.runs.writer import write_manifest
from workbench.tasks.functions import function_named, label_of, labels_of

_PROBED_PROBLEMS = 16


def reusable(plan: Plan, runs_dir: Path, identity: str) -> Path | None:
    """Find the newest whole run with this identity, unless code that cannot be vouched for now does
    otherwise.
    """
    if (folder := store.find(runs_dir, identity)) is None:
        return None
    if is_retried(folder):
        return folder
    for name, doubt in plan.doubts.items():
        label = plan.method.name if name == METHOD else label_of(name)
        if not _can_be_replayed(plan, name):
            say(f"{folder.name} is not reused, since {label} may do otherwise today: {doubt}.")
            if Run(folder).status != "finished":
                say("If nothing that it reads has changed, `workbench resume` goes on with that run.")
            return None
        if not _replays(plan, name, Run(folder)):
            say(f"{folder.name} is not reused, since {label} no longer gives its stored responses the same.")
            return None
    return folder


def is_reusable(plan: Plan) -> bool:
    """Tell whether the same request can find this plan's run again, if nothing changes meanwhile."""
    return all(_can_be_replayed(plan, name) for name in plan.doubts)


def record_behaviour(plan: Plan, folder: Path) -> None:
    """Store a hash of what such code gives some fixed responses. Only runs that agree in it are pooled."""
    if names := [name for name in plan.doubts if _can_be_replayed(plan, name)]:
        first, second = ([_probed(plan, name) for name in names] for _ in range(2))
        # A judge that never answers alike cannot be told from another.
        write_manifest(
            folder, read_manifest(folder) | {"behaviour": digest(first if first == second else None)}
        )


def _can_be_replayed(plan: Plan, name: str) -> bool:
    return name in (plan.settings.rewards or ()) or (
        name == plan.settings.checker and not plan.task.interactive
    )


def _replays(plan: Plan, name: str, run: Run) -> bool:
    """Tell whether the function still gives the stored responses their rewards, whatever it reads."""
    rewards = plan.settings.rewards or []
    column = PREFIX + labels_of(rewards)[rewards.index(name)] if name in rewards else "correct"
    try:
        return all(
            np.allclose(
                _given(plan, name, samples, step), rows[column].astype(float), 1e-5, 1e-7, equal_nan=True
            )
            for step, rows, samples in _stored_steps(plan, run)
        )
    except Exception:  # If it fails in training too, that will say how.
        return False


def _stored_steps(plan: Plan, run: Run) -> Iterator[tuple[int, pd.DataFrame, list[Answered]]]:
    """Yield each stored batch: the steps that were done when it was rewarded, its rows, and its responses."""
    problems = {problem.id: problem for pool in POOLS for problem in getattr(plan.task, pool)}
    for table in ("evaluations", "episodes") if run.origin == "trained" else ("evaluations",):
        trains = table == "episodes"
        for step in run.steps(table):
            rows = run.at(table, step)
            judged = ~rows.truncated | (trains and plan.settings.judges_truncated)
            samples = [
                Answered(
                    replace(problems[row.problem_id], prompt=row.prompt),
                    row.response,
                    (),
                    row.correct,
                    is_judged,
                    "",
                )
                for row, is_judged in zip(rows.itertuples(), judged, strict=True)
            ]
            yield step - trains, rows, samples


def _given(plan: Plan, name: str, samples: list[Answered], step: int) -> list[float]:
    if name not in (plan.settings.rewards or ()):
        return [
            float(sample.judged and plan.task.judge(sample.problem, sample.response)[0]) for sample in samples
        ]
    state = SimpleNamespace(global_step=step, max_steps=plan.settings.steps or 1, held_out=False)
    return RewardFunction(function_named(name), label_of(name), plan.task)(samples, state)


def _probed(plan: Plan, name: str) -> list[str]:
    values = []
    for problem in plan.task.train[:_PROBED_PROBLEMS]:
        responses = (problem.solution or f"Answer: {problem.answer}", "Answer: 0", problem.prompt[:200])
        try:
            values += _given(
                plan, name, [Answered(problem, response, (), False, True, "") for response in responses], 0
            )
        except Exception:  # It has served the whole run, and need not suit these.
            values.append(math.nan)
    return [f"{value:.3g}" for value in values]
