"""Bring a stored run's model back at a checkpoint, for the probes that sample from it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from workbench.components.rewards import load_rewards
from workbench.core.errors import BusyError, WorkbenchError
from workbench.core.hooks import hooks_of
from workbench.core.method import Method
from workbench.core.progress import say
from workbench.core.settings import PLAIN_ADAPTER, Settings
from workbench.core.stages import hyperparameters_of
from workbench.launch.plan import Plan, make_plan
from workbench.launch.request import as_method
from workbench.launch.starting_model import source_for
from workbench.methods.catalog import catalog
from workbench.models.hardware import resolve_hardware
from workbench.models.named import Models
from workbench.models.sources import Source, start_of
from workbench.rollout.generate import PROBES
from workbench.runs.run import Run, checkpoints
from workbench.runs.store import checkpoint_at
from workbench.training.checkpoints import instruction_in, load_weights
from workbench.training.context import Context
from workbench.training.preflight import without_overlong

# A probe may run on another machine than its run did. vLLM would take longer to start than it saves.
HERE: dict[str, Any] = {
    "device": "auto",
    "precision": "auto",
    "backend": "auto",
    "sampler": "builtin",
    "devices": 1,
}
# It needs no reference or teacher, which may have been deleted since.
HERE |= {"reference": None, "teacher": None}
# Nor does it train, so it needs no optimiser that the user wrote or that is not installed.
HERE |= {"optimizer": "adamw", "momentum": None}
# JupyterLab answers a view's questions on a thread of their own, even while a cell trains.
_TURN = threading.RLock()
# The last model is kept, so that a second click does not load it again.
_kept: dict[Any, tuple[Any, Models]] = {}


def trained_here(run: Run) -> Run:
    if run.origin != "trained":
        raise WorkbenchError(f"{run.path.name} was {run.origin}. This needs a run that was trained here.")
    return run


def checkpoint_or_last(run: Run, asked: int | None) -> int:
    """Return the step that was asked for, or else the best or the last checkpoint's.

    The starting model never passes for a trained one.
    """
    if asked is not None:
        return asked
    if run.best_step is not None:
        say(f"Using step {run.best_step} of {run.last_step}, where {run.settings.best_metric} was best.")
        return run.best_step
    if (step := trained_here(run).checkpoint_steps[-1]) == 0 and run.last_step:
        raise WorkbenchError(f"{run.path.name} has no checkpoint of its trained model.")
    if step < run.last_step or run.status != "finished":
        say(f"{run.path.name} is {run.status}. Its last checkpoint is from step {step}.")
    return step


@contextmanager
def training_turn() -> Iterator[None]:
    """Wait for any probe to end and free its model, and keep others out meanwhile."""
    with _TURN:
        _forget()
        yield


@contextmanager
def probing_turn() -> Iterator[None]:
    """Keep training out while a probe runs, since that reseeds the global generators."""
    if not _TURN.acquire(timeout=1):
        raise BusyError("This kernel is busy with a model. Try again when its cell has finished.")
    try:
        yield
    finally:
        _TURN.release()


@contextmanager
def restored(run: Run, checkpoint: int, *stream: int, step: int | None = None) -> Iterator[Context]:
    """Give a context with the checkpoint's weights, and the settings that it, or else `step`, was trained
    with.

    Its random numbers depend on `stream`, and on no run's.
    """
    folder, settings = (
        checkpoint_at(trained_here(run).path, checkpoint),
        run.settings_at(step or checkpoint or 1),
    )
    with probing_turn():
        key = run.path, checkpoint, folder and folder.stat().st_mtime_ns, repr(settings)
        if key not in _kept:
            _forget()
            check_task_of(run, plan := _plan_here(run, settings, source_of(run)))
            models = plan.load_models()
            if folder is not None:
                load_weights(models.policy, folder)
            _kept[key] = plan, models
        yield _context(*_kept[key], checkpoint, *stream)


@contextmanager
def models_at(run: Run, checkpoint: int) -> Iterator[Models]:
    """Give a run's models with the checkpoint's weights. Neither its task nor its rewards need be at hand."""
    folder = checkpoint_at(trained_here(run).path, checkpoint)
    with probing_turn():
        if (key := (run.path, checkpoint, folder and folder.stat().st_mtime_ns)) not in _kept:
            _forget()
            settings = resolve_hardware(run.weights_settings.model_copy(update=here(run)))
            saved = folder or next(iter(checkpoints(run.path)), None)
            models = Models(source_of(run), settings, instruction_in(saved) if saved else "")
            if folder is not None:
                load_weights(models.policy, folder)
            _kept[key] = None, models
        yield _kept[key][1]


@contextmanager
def in_place_of(run: Run, model: str) -> Iterator[Context]:
    """Give a context with the run's task and settings, but another model."""
    with probing_turn():
        _forget()
        plan = _plan_here(
            run, trained_here(run).settings, model=model, trust_remote_code=False, **PLAIN_ADAPTER
        )
        with closing(plan.load_models()) as models:
            yield _context(plan, models, 0)


def _context(plan: Plan, models: Models, step: int, *stream: int) -> Context:
    task, _ = without_overlong(plan.task, models, plan.settings)
    context = Context(plan.method, plan.settings, task, models, load_rewards)
    context.begin(step)
    models.policy.version = step
    context.rollouts.rng = np.random.default_rng([plan.settings.seed, PROBES, step, *stream])
    return context


def acting_method(run: Run) -> Method:
    """Return GRPO with the run's own way of managing context, where a built-in rollout has one."""
    owner = next((stage["from"] for stage in run.info["method"]["stages"] if stage["role"] == "rollout"), "")
    usual, stored = as_method("grpo"), run.info["method"]["hyperparameters"]
    stage = next(iter(as_method(owner).stages("rollout")), None) if owner in catalog() else None
    if stage is None or not hooks_of(stage).manage_context:
        return usual
    return usual.replace(name="grpo", rollout=stage).configure(
        **{name: stored[name] for name in hyperparameters_of(stage).keys() & stored.keys()}
    )


def here(run: Run) -> dict[str, Any]:
    """Return the settings that load a run on this machine.

    Unsloth is not imported for a run that did not use it.
    """
    is_stock = run.settings.backend == "transformers" and "unsloth" not in sys.modules
    return HERE | ({"backend": "transformers"} if is_stock else {})


def _plan_here(run: Run, settings: Settings, source: Source | None = None, **changes: Any) -> Plan:
    return make_plan(
        acting_method(run),
        settings.model_copy(update=here(run) | changes),
        source,
        rewarded=False,
        of=run,
    )


def source_of(run: Run) -> Source:
    """Return the model that the run began with.

    A built-in one that format 1 left in a cache is built again.
    """
    try:
        return start_of(run)
    except WorkbenchError:
        if not run.settings.builds_model:
            raise
    source_for(run.settings)
    return start_of(run)


def check_task_of(run: Run, plan: Plan) -> None:
    if plan.determinants["task"] == run.info["determinants"]["task"]:
        return
    # Format 1 dropped parts of some questions, so its task's hash may differ for the same table.
    held_out = {problem.id for problem in getattr(plan.task, run.settings.eval_split)}
    evaluated = set(run.read("evaluations", ["problem_id"]).problem_id)
    if run.info["format_version"] > 1 or run.settings.split_version > 1 or not evaluated <= held_out:
        raise WorkbenchError(
            f"The task {run.settings.task} here is not the one that {run.path.name} used. "
            "Put it back, or train a run on it as it is."
        )


def _forget() -> None:
    while _kept:
        _kept.popitem()[1][1].close()
