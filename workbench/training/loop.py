"""The one loop: step, log, evaluate and checkpoint until the steps or the tokens run out."""

import functools
import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.batch import Batch
from workbench.core.errors import BadStepError
from workbench.core.method import Method
from workbench.core.progress import bar, say
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.models.named import Models
from workbench.rollout.rewards import Rewards
from workbench.runs.run import Run
from workbench.runs.writer import RunWriter, Save
from workbench.training import incidents, records
from workbench.training.checkpoints import Checkpoint, encode_memory, load_checkpoint
from workbench.training.context import Context
from workbench.training.evaluation import held_out_tables, in_brief
from workbench.training.idle_parts import IdleParts
from workbench.training.preflight import (
    check_labels,
    check_needs,
    check_pools,
    cut_responses,
    warnings_about,
    without_overlong,
)
from workbench.training.step import train_step
from workbench.training.validation import Curve, best_step, is_out_of_patience, validate


@dataclass
class Counters:
    step: int = 0
    generated_tokens: int = 0
    groups_made: int = 0
    logged_tokens: int = 0
    had_signal: bool = False
    recent_norms: list[float] = field(default_factory=list)
    validation: Curve = field(default_factory=list)

    def progress(self, settings: Settings) -> float:
        return settings.share_done(self.step, self.generated_tokens)


class Trainer:
    """Making one checks everything and writes nothing, so a refusal leaves a stored run as it was."""

    def __init__(
        self,
        method: Method,
        settings: Settings,
        task: Task,
        models: Models,
        load_rewards: Callable[[Settings, Task], Rewards],
        checkpoint: Path | None = None,
    ) -> None:
        validated = ["validation"] * bool(settings.best_metric)
        check_pools(task, settings, "train", settings.eval_split, *validated)
        check_labels(method, settings, task)
        task, dropped = without_overlong(task, models, settings, *validated)
        self.warnings = [*task.notes, *dropped, *warnings_about(method, settings, task)]
        self.warnings += cut_responses(method, task, models)
        self.context = context = Context(method, settings, task, models, load_rewards)
        check_needs(context)
        encode_memory(context, {})  # A stage that cannot be checkpointed fails now, not hours in.
        self.counters = Counters()
        if checkpoint:
            counters, unused = load_checkpoint(context, checkpoint)
            self.counters = Counters(**counters)
            self.warnings += unused
        context.rollouts.tokens = self.counters.generated_tokens
        context.rollouts.groups = self.counters.groups_made
        context.begin(self.counters.step)
        self._snapshots = incidents.StepSnapshots(context)
        # What saves the state before the last step, and that step's episodes.
        self._latest: tuple[Save | None, Batch | None] = None, None
        # During a step, the one before it and what saves the state after that.
        self._under_way: tuple[int, Save | None] | None = None

    def run(self, writer: RunWriter) -> None:
        context, counters, settings = self.context, self.counters, self.context.settings
        unit, total = ("token", settings.token_budget) if settings.steps is None else ("step", settings.steps)

        def done() -> int:
            return counters.step if unit == "step" else min(counters.generated_tokens, total or 0)

        first_step, idle_parts = counters.step, IdleParts(context)
        label = f"{context.method.name}, seed {settings.seed}"
        with (
            writer.running(),
            _collecting_only_new_objects(),
            self._keeping_a_ruinous_step(writer),
            bar(label, total or 0, unit=unit, initial=done(), show=settings.progress) as shown,
            self._rewound_and_saved_if_interrupted(writer),
        ):
            for warning in self.warnings:
                writer.warn(warning)
            while True:
                finished = counters.progress(settings) >= 1
                due = finished or counters.step == 0 or _every(settings.eval_every, counters.step)
                samples, is_best = None, False
                if due and not writer.holds("evaluations", counters.step):
                    shown.set_postfix_str("evaluating")
                    samples = self._logged_evaluation(writer)
                    shown.set_postfix_str(in_brief(samples), refresh=False)
                if due and settings.best_metric:
                    if counters.step not in dict(counters.validation):
                        counters.validation.append((counters.step, validate(context, samples)))
                    is_best = 0 < counters.step == best_step(settings, counters.validation)
                    finished |= is_out_of_patience(settings, counters.validation)
                writer.count(context.rewards.take_counts())
                if finished or is_best or _every(settings.checkpoint_every, counters.step):
                    save = Checkpoint(context, asdict(counters)).save
                    writer.checkpoint(counters.step, save, **self._validation_so_far(writer, finished))
                if finished:
                    break
                if not math.isnan(accuracy := self._logged_step(writer)["accuracy"]):
                    shown.set_postfix_str(f"accuracy {accuracy:.2f}", refresh=False)
                idle_parts.after_a_step()
                shown.update(done() - shown.n)
            if counters.step == first_step and counters.progress(settings) < 1:
                say("This run has stopped early. Raise patience to go on with it.")
            if counters.step and Run(writer.folder).best_step == 0:
                writer.warn(
                    f"No step beat the start in {settings.best_metric}, so the result is the starting model."
                )
            if counters.step > first_step and not counters.had_signal:
                writer.warn("Every group had equal rewards and no credit, so the reward taught nothing.")
        for warning in idle_parts.warnings():
            writer.warn(warning)

    def _logged_evaluation(self, writer: RunWriter) -> pd.DataFrame:
        for table, rows in (tables := held_out_tables(self.context)).items():
            writer.add(table, self.counters.step, rows)
        _warn_of_errors(writer, tables["evaluations"].error)
        return tables["evaluations"]

    def _validation_so_far(self, writer: RunWriter, finished: bool) -> dict[str, Any]:
        """Describe it for the manifest. A branch may lack the checkpoint of what was then the best step."""
        settings, counters = self.context.settings, self.counters
        if not settings.best_metric:
            return {}
        saved = [*Run(writer.folder).checkpoint_steps, counters.step]
        return {
            "validation": {
                "curve": counters.validation.copy(),
                "best_step": best_step(settings, counters.validation, saved),
                "stopped_early": finished and counters.progress(settings) < 1,
            }
        }

    def _logged_step(self, writer: RunWriter) -> dict[str, float]:
        context, counters, started = self.context, self.counters, time.perf_counter()
        before = self._snapshots(asdict(counters))
        self._under_way = counters.step, before
        context.begin(counters.step + 1)
        try:
            collected, trained = train_step(context)
        except BadStepError as error:
            if error.batch is not None:
                writer.incident(context.step, before, **error.facts)
                self._log_batch(writer, error.batch, whole=True)
            raise
        counters.step = context.step
        counters.generated_tokens, counters.groups_made = context.rollouts.tokens, context.rollouts.groups
        if not len(trained):
            writer.warn("Some steps trained on nothing: selection kept no episode. See trained_episodes.")

        metrics = records.step_metrics(context, collected, trained)
        writer.count(counts := context.rewards.take_counts())
        metrics |= {f"{label}.{name}": count for label, own in counts.items() for name, count in own.items()}
        if any(own["failures"] for own in counts.values()):
            writer.warn("A judge gave no verdict on some responses, so they got no reward and no credit.")
        idle = not metrics["tied_share"] < 1 and len(trained) > 0 and not trained.credit.any()
        counters.had_signal |= not idle
        if spike := incidents.spike(context, metrics["grad_norm"], counters.recent_norms, writer.incidents):
            writer.incident(context.step, before, kind="spike", detail=spike, grad_norm=metrics["grad_norm"])
        self._latest = before, self._log_batch(writer, trained, whole=bool(spike))
        metrics["time_step"] = time.perf_counter() - started
        writer.add("metrics", context.step, pd.DataFrame([metrics]))
        self._under_way = None
        return metrics

    def _log_batch(self, writer: RunWriter, trained: Batch, *, whole: bool) -> Batch:
        """Log the step's episodes, and return them all.

        `whole` logs their tokens even where the budget has no room.
        """
        context, episodes = self.context, records.all_episodes(self.context, trained)
        writer.add("episodes", context.step, records.episode_table(context.step, episodes, len(trained)))
        _warn_of_errors(writer, (episode.error for episode in episodes.episodes))
        budgeted = _has_room(self.counters, context.settings, tokens := int(episodes.length.sum()))
        self.counters.logged_tokens += tokens * budgeted
        if budgeted or whole:
            writer.add("tokens", context.step, records.token_table(context, episodes))
            if any(episode.was_played for episode in episodes.episodes):
                writer.add("turns", context.step, records.turn_table(context.step, episodes))
            for table, rows in context.record.tables.items():
                writer.add(table, context.step, rows.assign(step=context.step))
        return episodes

    @contextmanager
    def _rewound_and_saved_if_interrupted(self, writer: RunWriter) -> Iterator[None]:
        writer.rewind()
        try:
            yield
        except KeyboardInterrupt:
            step, save = self._under_way or (
                self.counters.step,
                Checkpoint(self.context, asdict(self.counters)).save,
            )
            if step and save:
                writer.checkpoint(step, save)
            raise

    @contextmanager
    def _keeping_a_ruinous_step(self, writer: RunWriter) -> Iterator[None]:
        """Record the last step as an incident, if its update left a model that cannot sample."""
        try:
            yield
        except BadStepError as error:
            if error.batch is None and (step := self.counters.step):
                before, episodes = self._latest
                writer.incident(step, before, **error.facts)
                if episodes is not None and not writer.holds("tokens", step):
                    self.context.begin(step)
                    writer.add("tokens", step, records.token_table(self.context, episodes))
            raise


@contextmanager
def _collecting_only_new_objects() -> Iterator[None]:
    """Freeze old objects: a full collection walks all that torch and transformers define, which takes several
    tiny steps.
    """
    if _program_freezes_its_own():
        yield
        return
    gc.collect()  # An earlier run's model must not be frozen with the rest.
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@functools.cache
def _program_freezes_its_own() -> bool:
    """Tell whether the program had frozen objects before its first run. Counting them walks them all."""
    return gc.get_freeze_count() > 0


def _warn_of_errors(writer: RunWriter, errors: Iterable[str]) -> None:
    if any(errors):
        writer.warn(
            "The checker, a tool or the environment failed on some episodes. Their column `error` says how."
        )


def _has_room(counters: Counters, settings: Settings, tokens: int) -> bool:
    """Spread the logged steps evenly over the run, beginning with the first and leaving room for the last."""
    budget, progress = settings.token_log_budget, counters.progress(settings)
    at_an_end = counters.step == 1 or progress >= 1
    return counters.logged_tokens + tokens <= (budget if at_an_end else (budget - 1.5 * tokens) * progress)


def _every(interval: int, step: int) -> bool:
    return interval > 0 and step > 0 and step % interval == 0
