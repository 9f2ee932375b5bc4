"""Start a run, or find it finished or under way."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from workbench.components.rewards import load_rewards
from workbench.core.behaviour import VERSIONED
from workbench.core.files import RUN_LOCK, locked, source_digest
from workbench.core.method import Method
from workbench.core.progress import announce_run, has_live_front_end, say
from workbench.core.settings import Settings
from workbench.core.stages import hyperparameters_of
from workbench.interop.mirror import MIRRORS
from workbench.launch.method_record import is_ours
from workbench.launch.plan import Plan, make_plan
from workbench.launch.procedures import carry_out
from workbench.launch.request import resolve
from workbench.launch.restore import training_turn
from workbench.launch.reuse import is_reusable, record_behaviour, reusable
from workbench.runs import store
from workbench.runs.run import Run, checkpoints, read_manifest
from workbench.runs.writer import RunWriter
from workbench.training.checkpoints import train_only_what_it_did
from workbench.training.loop import Trainer

BUSY = "training this run"


def train(method: str | Method = "grpo", *, fresh: bool = False, **parameters: Any) -> Run:
    """Train a method. `parameters` are settings and the method's hyperparameters.

    The same request again loads the finished run, or resumes an unfinished one, unless `fresh` is set.
    """
    plan = make_plan(*resolve(method, parameters))
    for part in filter(lambda part: not is_ours(part), plan.method.parts):
        for name in hyperparameters_of(part.stage).keys() & parameters.keys() & Settings.model_fields.keys():
            say(f"{name} is taken as the setting. For your stage's own, write {part.role}.{name}.")
    runs_dir = Path(plan.settings.runs_dir).expanduser()
    with locked(runs_dir / ".locks" / plan.identity, BUSY), ExitStack() as held:
        folder = None if fresh else reusable(plan, runs_dir, plan.identity)
        if folder is not None:
            held.enter_context(locked(folder / RUN_LOCK, BUSY))
        # While we waited, a resume may have made that folder into another run.
        if folder is None or (manifest := read_manifest(folder))["identity"] != plan.identity:
            engine, work = held.enter_context(_ready(plan, fresh=fresh))
            folder = store.create(runs_dir, manifest := plan.manifest(engine))
            held.enter_context(locked(folder / RUN_LOCK, BUSY))
            work(folder, manifest)
        elif manifest["status"] == "finished":
            say(f"Loaded the finished run {folder}. Pass fresh=True to train again.")
            if manifest["environment"].get("source") != source_digest(*VERSIONED):
                say("The workbench's own code has changed since, under the same behaviour version.")
            announce_run(folder)
        else:
            say(f"Resuming {folder}.")
            engine, work = held.enter_context(_ready(plan, *checkpoints(folder)[-1:]))
            work(folder, manifest | {"settings": plan.settings.model_dump(), "engine": engine})
    return Run(folder, plan.method.name)


def run_in(
    plan: Plan, trainer: Trainer, folder: Path, manifest: dict[str, Any], *, reruns: bool = False
) -> None:
    """`reruns` says that the same call again would go on with this run."""
    writer = RunWriter(folder, plan.settle_in(folder, manifest), MIRRORS.get(plan.settings.mirror or ""))
    announce_run(folder)
    with ExitStack() as shown:
        if trainer.context.settings.progress and has_live_front_end():
            from workbench.views.watch import watching

            writer.on_step = shown.enter_context(watching(Run(folder), writer.unwritten, reruns=reruns))
        trainer.run(writer)
    record_behaviour(plan, folder)


@contextmanager
def _ready(
    plan: Plan, checkpoint: Path | None = None, *, fresh: bool = False
) -> Iterator[tuple[dict[str, Any], Callable[..., None]]]:
    """Load all that the run needs.

    Gives its engine's description, and the function that makes the run in a folder.
    """
    if plan.method.is_procedure:
        for hooks in plan.method.hooks:
            hooks.check_request(plan.settings, plan.task)
        yield {}, partial(carry_out, plan, train=train)
        return
    with trainer_for(plan, checkpoint) as trainer:
        reruns = not fresh and is_reusable(plan)
        yield trainer.context.models.policy.host.engine(), partial(run_in, plan, trainer, reruns=reruns)


@contextmanager
def trainer_for(plan: Plan, checkpoint: Path | None = None) -> Iterator[Trainer]:
    settings = plan.settings
    with training_turn(), closing(plan.load_models()) as models:
        if because := models.policy.host.network.ruled_out.get("fast"):
            say(f"{settings.model} takes the slower plain path: {because}.")
        if checkpoint and settings.lora_rank:
            train_only_what_it_did(models.policy, checkpoint)
        yield Trainer(plan.method, settings, plan.task, models, load_rewards, checkpoint)
