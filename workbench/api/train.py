"""Start, reuse and continue runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from workbench.api.plan import Plan, make_plan
from workbench.api.procedures import carry_out
from workbench.api.request import resolve, stored_method
from workbench.api.restore import trained_here, training_turn
from workbench.errors import WorkbenchError
from workbench.files import RUN_LOCK, digest, locked
from workbench.models.parallel import ParallelPolicy
from workbench.models.policy import Policy
from workbench.progress import announce_run, has_live_front_end, say
from workbench.runs import store
from workbench.runs.provenance import now
from workbench.runs.run import Run, RunLike, checkpoints, load_run, read_manifest
from workbench.runs.settings import BUILT_MODELS, EVALUATION, FIXED_AT_START, INCIDENTAL, Settings
from workbench.runs.writer import RunWriter
from workbench.training.loop import Trainer
from workbench.training.method import PROCEDURE, Method
from workbench.training.replay import ReplayBuffer

_BUSY = "training this run"
_OTHER_TASK = "The task changed when this run resumed, so its earlier evaluations may be of other problems."


def train(method: str | Method = "grpo", *, fresh: bool = False, **parameters: Any) -> Run:
    """Train a method. `parameters` are settings and the method's hyperparameters.

    The same request again loads the finished run, or resumes an unfinished one, unless `fresh` is set.
    """
    plan = make_plan(*resolve(method, parameters))
    runs_dir = Path(plan.settings.runs_dir).expanduser()
    with locked(runs_dir / ".locks" / plan.identity, _BUSY), ExitStack() as held:
        folder = None if fresh else store.find(runs_dir, plan.identity)
        if folder is not None:
            held.enter_context(locked(folder / RUN_LOCK, _BUSY))
        # While we waited, a resume may have made that folder into another run.
        if folder is None or (manifest := read_manifest(folder))["identity"] != plan.identity:
            engine, work = held.enter_context(_ready(plan))
            folder = store.create(runs_dir, manifest := plan.manifest(engine))
            held.enter_context(locked(folder / RUN_LOCK, _BUSY))
            work(folder, manifest)
        elif manifest["status"] == "finished":
            say(f"Loaded the finished run {folder}. Pass fresh=True to train again.")
            announce_run(folder)
        else:
            say(f"Resuming {folder}.")
            engine, work = held.enter_context(_ready(plan, *checkpoints(folder)[-1:]))
            work(folder, manifest | {"settings": plan.settings.model_dump(), "engine": engine})
    return Run(folder, plan.method.name)


def resume(run: RunLike, *, step: int | None = None, method: Method | None = None, **changes: Any) -> Run:
    """Continue a run from its last checkpoint, whatever has changed since, and record the changes.

    With `step`, branch from that checkpoint into a new run. A method of your own must be passed again.
    """
    folder = trained_here(stored := load_run(run)).path
    if stored.info["method"]["stages"][0]["role"] == PROCEDURE:
        return _resume_procedure(stored, step, method, changes)
    with ExitStack() as held, ExitStack() as model:
        held.enter_context(locked(folder / RUN_LOCK, _BUSY))
        before = read_manifest(folder)
        inherited = checkpoints(folder)[-1:] if step is None else store.history_up_to(folder, step)
        if step is None and not inherited and before["status"] == "finished":
            raise WorkbenchError(f"{folder} is finished and has no checkpoint to go on from.")
        plan = _replan(before, method, changes)
        # Everything that can refuse comes before the first write.
        trainer = model.enter_context(_trainer(plan, *inherited[:1]))
        parent = None if step is None else folder.name
        after = plan.manifest(trainer.context.policy.engine())
        rewarded_by = [one["determinants"].get("rewards") for one in (before, after)]
        if rewarded_by[0] != rewarded_by[1] and _replays(trainer):
            trainer.warnings.append("The replay buffer keeps the rewards that its episodes got before.")
        manifest = _continued(before, after, trainer.counters.step, parent)
        if step is not None:
            folder = store.create(
                Path(changes.get("runs_dir") or folder.parent).expanduser(), manifest, inherited
            )
            held.close()
            held.enter_context(locked(folder / RUN_LOCK, _BUSY))
        _run(trainer, folder, manifest)
    return Run(folder)


def _resume_procedure(run: Run, step: int | None, method: Method | None, changes: dict[str, Any]) -> Run:
    if step is not None or method is not None or changes:
        raise WorkbenchError(
            f"{run.name} is a procedure, which goes on only as it began. To train its result further, "
            "give this run as the model of another."
        )
    with locked(run.path / RUN_LOCK, _BUSY):
        if (manifest := read_manifest(run.path))["status"] != "finished":
            if (plan := _replan(manifest, None, {})).identity != manifest["identity"]:
                raise WorkbenchError(f"Code or data has changed since {run.path.name} began. Use wb.train.")
            carry_out(plan, run.path, manifest, train)
    return Run(run.path)


def _replays(trainer: Trainer) -> bool:
    memories = (getattr(part.stage, "__dict__", {}) for part in trainer.context.method.parts)
    return any(
        isinstance(held, ReplayBuffer) and len(held) for memory in memories for held in memory.values()
    )


def _run(trainer: Trainer, folder: Path, manifest: dict[str, Any]) -> None:
    writer = RunWriter(folder, manifest)
    announce_run(folder)
    with ExitStack() as shown:
        if trainer.context.settings.progress and has_live_front_end():
            from workbench.views.watch import Watch, watching

            writer.on_step = shown.enter_context(watching(Watch(Run(folder), writer.unwritten)))
        trainer.run(writer)


@contextmanager
def _ready(
    plan: Plan, checkpoint: Path | None = None
) -> Iterator[tuple[dict[str, Any], Callable[..., None]]]:
    """What serves the run, and what then makes it, given its folder and its manifest."""
    if plan.method.is_procedure:
        getattr(plan.method.parts[0].stage, "check", lambda *_: None)(plan.settings, plan.task)
        yield {}, partial(carry_out, plan, train=train)
        return
    with _trainer(plan, checkpoint) as trainer:
        yield trainer.context.policy.engine(), partial(_run, trainer)


@contextmanager
def _trainer(plan: Plan, checkpoint: Path | None = None) -> Iterator[Trainer]:
    settings = plan.settings
    kind = ParallelPolicy if settings.devices > 1 else Policy
    with training_turn(), closing(kind(plan.source, settings, plan.task.instruction)) as policy:
        if because := policy.network.ruled_out.get("fast"):
            say(f"{settings.model} takes the slower plain path: {because}.")
        yield Trainer(plan.method, settings, plan.task, policy, checkpoint)


def _replan(before: dict[str, Any], method: Method | None, changes: dict[str, Any]) -> Plan:
    settings, method = (
        Settings.model_construct(**before["settings"]).model_dump(),
        method or stored_method(before),
    )
    if method is None:
        name = before["method"]["name"]
        raise WorkbenchError(f"{name} is your own method. Pass it again: wb.resume(run, method=...).")
    # A new limit takes the place of the old one, which has usually been reached.
    if changes.keys() & {"steps", "token_budget"}:
        settings |= {"steps": None, "token_budget": None}
    # Results are read against step 0, so evaluation stays as it was then.
    limit = settings["eval_max_new_tokens"] or settings["max_new_tokens"]
    if "max_new_tokens" in changes:
        settings["eval_max_new_tokens"] = limit
    request = resolve(method, settings | changes)
    # A model or a file may be named anew when it has moved. A built-in model belongs to its task.
    for name in FIXED_AT_START + (("model", "task") if settings["model"] in BUILT_MODELS else ()):
        if getattr(request.settings, name) != settings[name]:
            raise WorkbenchError(f"{name} cannot change when a run resumes. Start a new run with wb.train.")
    moved = [name for name in EVALUATION if getattr(request.settings, name) != settings[name]]
    if request.settings.eval_token_limit != limit:
        moved.append("eval_max_new_tokens")
    if moved:
        raise WorkbenchError(f"{moved[0]} cannot change when a run resumes: step 0 was evaluated without it.")
    return make_plan(*request)


def _continued(
    before: dict[str, Any], after: dict[str, Any], step: int, parent: str | None
) -> dict[str, Any]:
    """The manifest of a resumed run. Any real change gives it a new identity, so no request mistakes it."""

    def facts(manifest: dict[str, Any]) -> dict[str, Any]:
        settings = Settings.model_construct(**manifest["settings"]).model_dump(exclude={*INCIDENTAL})
        hashes = {f"{name}_hash": value for name, value in manifest["determinants"].items()}
        return settings | manifest["method"]["hyperparameters"] | hashes

    old, new = facts(before), facts(after)
    changed = {name: [old.get(name), new.get(name)] for name in old | new if old.get(name) != new.get(name)}
    if not changed and parent is None:
        return before | {"settings": after["settings"], "engine": after["engine"]}
    if after["settings"]["steps"] is not None and step > after["settings"]["steps"]:
        raise WorkbenchError(f"The run is already at step {step}, beyond steps={after['settings']['steps']}.")
    if "model_hash" in changed and (
        "model" in changed or (after["settings"]["model"] in BUILT_MODELS and "task_hash" in changed)
    ):
        raise WorkbenchError("That model's weights are not those that the run began with. Start a new run.")
    if "reference_hash" in changed:
        raise WorkbenchError(
            "The reference cannot change when a run resumes. Give this run as the model of another."
        )
    say(f"Continuing from step {step}, with changes to: {', '.join(changed) or 'nothing'}.")
    return after | {
        "identity": digest([before["identity"], step, after["identity"]]),
        "created": before["created"] if parent is None else after["created"],
        "warnings": before["warnings"] + [_OTHER_TASK] * ("task_hash" in changed),
        "incidents": before["incidents"],
        "history": [*before["history"], {"time": now(), "step": step, "parent": parent, "changes": changed}],
    }
