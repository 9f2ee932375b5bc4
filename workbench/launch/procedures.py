"""Carry out a procedure, and join its parts into a run that reads like any other."""

import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from safetensors.torch import save_file

from workbench.components.procedure import UNDER_WAY, Outcome, ProcedureRunner
from workbench.core.files import atomic, remove
from workbench.core.progress import announce_run
from workbench.interop.mirror import MIRRORS
from workbench.launch.plan import Plan
from workbench.launch.request import as_method
from workbench.launch.restore import training_turn
from workbench.launch.reuse import record_behaviour
from workbench.runs.parts import TABLES, columns_of, table_parts
from workbench.runs.run import Run, checkpoints
from workbench.runs.writer import RunWriter, write_rows
from workbench.training.evaluation import evaluate


def carry_out(plan: Plan, folder: Path, manifest: dict[str, Any], train: Callable[..., Run]) -> None:
    announce_run(folder)
    manifest = plan.settle_in(folder, manifest)
    kept = {name: manifest["settings"][name] for name in ("model", "reference", "teacher", "rewards")}
    runner = ProcedureRunner(
        plan.settings.model_copy(update=kept), plan.task, plan.source, folder, as_method("grpo"), train
    )
    writer = RunWriter(folder, manifest, MIRRORS.get(plan.settings.mirror or ""))
    with training_turn(), writer.running():
        outcome: Outcome = plan.method.parts[0].stage(runner)
        for name in (*TABLES, "checkpoints"):
            if (folder / name).exists():  # From an attempt that was cut short here.
                remove(folder / name)
        last, ends = _join(runner, outcome)
        samples = _evaluations(runner, outcome, ends, last)
        for name, values in ({} if outcome.measures is None else outcome.measures).items():
            samples[name] = samples.problem_id.map(values).where(samples.step == last)
        write_rows(folder, "evaluations", samples)
        for table, rows in (("results", outcome.results), ("trees", outcome.trees)):
            if rows is not None:
                write_rows(folder, table, rows.assign(step=last))
        _keep_model(outcome, folder / "checkpoints" / f"{last:06d}", plan.task.instruction)
        told = [warning for part in runner.parts.values() for warning in part.info["warnings"]]
        manifest["warnings"] = list(dict.fromkeys([*told, *outcome.warnings]))
        manifest["engine"] = next((part.info["engine"] for part in runner.parts.values()), {})
        manifest["parts"] = {name: part.path.name for name, part in runner.parts.items()}
        manifest["merged"] = outcome.weights is not None
    if (folder / UNDER_WAY).exists():
        remove(folder / UNDER_WAY)
    record_behaviour(plan, folder)


def _join(runner: ProcedureRunner, outcome: Outcome) -> tuple[int, dict[Path, int]]:
    """Write the parts' steps one after another. Returns the last step, and that at which each part ends."""
    ends, steps, tokens, metrics = {}, 0, 0, []
    for name, part in runner.parts.items():
        for table in ("episodes", "turns", "tokens"):
            for file in table_parts(part.path, table):
                rows = columns_of(file, None).to_pandas()
                write_rows(runner.folder, table, rows.assign(step=rows.step + steps))
        if len(own := part.metrics):
            metrics.append(
                own.assign(step=own.step + steps, generated_tokens=own.generated_tokens + tokens, part=name)
            )
            steps, tokens = steps + len(own), tokens + int(own.generated_tokens.iloc[-1])
        ends[part.path] = steps
    if not metrics and outcome.part is None:
        # Step 0 is the starting model, so a result that took no training stands at step 1.
        blank = dict.fromkeys(TABLES["metrics"]["float"].split(), math.nan)
        steps, metrics = 1, [pd.DataFrame([blank | {"step": 1, "generated_tokens": 0, "time_step": 0.0}])]
    if metrics:
        joined = pd.concat(metrics, ignore_index=True)
        joined.loc[joined.index[-1], "generated_tokens"] += outcome.tokens
        write_rows(runner.folder, "metrics", joined)
    return steps, ends


def _evaluations(runner: ProcedureRunner, outcome: Outcome, ends: dict[Path, int], last: int) -> pd.DataFrame:
    if (part := outcome.part) is not None:
        own, before = part.evaluations, ends[part.path] - part.last_step
        return own.assign(
            step=own.step.map(lambda step: last if step == part.last_step else step and step + before)
        )
    assert outcome.evaluation is not None
    with runner.at_the_start(whole=outcome.weights is not None) as context:
        return pd.concat([evaluate(context), outcome.evaluation.assign(step=last)], ignore_index=True)


def _keep_model(outcome: Outcome, checkpoint: Path, instruction: str) -> None:
    if outcome.part is not None:
        with atomic(checkpoint) as scratch:
            shutil.copytree(checkpoints(outcome.part.path)[-1], scratch)
    elif outcome.weights is not None:
        with atomic(checkpoint) as scratch:
            scratch.mkdir()
            weights = {name: weight.cpu().contiguous() for name, weight in outcome.weights.items()}
            save_file(weights, scratch / "weights.safetensors", {"instruction": instruction})
            save_file({}, scratch / "state.safetensors")
            (scratch / "state.json").write_text(json.dumps({}), encoding="utf-8")
