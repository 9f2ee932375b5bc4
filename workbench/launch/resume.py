"""Continue a run, or branch from it, whatever has changed since."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.files import RUN_LOCK, digest, locked
from workbench.core.method import Method
from workbench.core.progress import say
from workbench.core.settings import BUILT_MODELS, EVALUATION, FIXED_AT_START, INCIDENTAL, LIMITS, Settings
from workbench.launch.plan import Plan, make_plan
from workbench.launch.procedures import carry_out
from workbench.launch.request import resolve, stored_method
from workbench.launch.restore import source_of, trained_here
from workbench.launch.starting_model import allow_named_code
from workbench.launch.train import BUSY, run_in, train, trainer_for
from workbench.models.sources import locate
from workbench.runs import store
from workbench.runs.parts import last_step
from workbench.runs.provenance import now
from workbench.runs.run import (
    FORMAT_VERSION,
    Run,
    RunLike,
    checkpoints,
    is_procedure,
    load_run,
    read_manifest,
)
from workbench.tasks.functions import may_be_the_same
from workbench.training.checkpoints import encode_memory
from workbench.training.encoding import holds_episodes

_OTHER_TASK = "The task changed when this run resumed, so its earlier evaluations may be of other problems."


def resume(run: RunLike, *, step: int | None = None, method: Method | None = None, **changes: Any) -> Run:
    """Continue a run from its last checkpoint, whatever has changed since, and record the changes.

    With `step`, branch from that checkpoint into a new run. A method of your own must be passed again.
    """
    folder = trained_here(stored := load_run(run)).path
    if is_procedure(stored):
        return _resume_procedure(stored, step, method, changes)
    with ExitStack() as held, ExitStack() as model:
        held.enter_context(locked(folder / RUN_LOCK, BUSY))
        before = read_manifest(folder)
        inherited = checkpoints(folder)[-1:] if step is None else store.history_up_to(folder, step)
        if step is None and not inherited and before["status"] == "finished":
            raise WorkbenchError(f"{folder} is finished and has no checkpoint to go on from.")
        plan = _replan(Run(folder), method, changes)
        # Everything that can refuse comes before the first write.
        trainer = model.enter_context(trainer_for(plan, *inherited[:1]))
        parent = None if step is None else folder.name
        after = plan.manifest(trainer.context.models.policy.host.engine())
        rewarded_by = [stored["determinants"].get("rewards") for stored in (before, after)]
        if rewarded_by[0] != rewarded_by[1] and holds_episodes(encode_memory(trainer.context, {})):
            trainer.warnings.append("The replay buffer keeps the rewards that its episodes got before.")
        manifest = _continued(before, after, trainer.counters.step, parent)
        if step is not None:
            folder = store.create(
                Path(changes.get("runs_dir") or folder.parent).expanduser(), manifest, inherited
            )
            held.close()
            held.enter_context(locked(folder / RUN_LOCK, BUSY))
        run_in(plan, trainer, folder, manifest)
    return Run(folder)


def _resume_procedure(run: Run, step: int | None, method: Method | None, changes: dict[str, Any]) -> Run:
    if step is not None or method is not None or changes:
        raise WorkbenchError(
            f"{run.name} is a procedure, which goes on only as it began. To train its result further, "
            "give this run as the model of another."
        )
    with locked(run.path / RUN_LOCK, BUSY):
        if (manifest := read_manifest(run.path))["status"] != "finished":
            if (plan := _replan(run, None, {})).determinants["task"] != manifest["determinants"][
                "task"
            ] and manifest["format_version"] > 1:
                raise WorkbenchError(f"The data has changed since {run.path.name} began. Use wb.train.")
            if plan.identity != manifest["identity"]:
                say("Code has changed since it began, so its parts are trained again.")
                manifest = manifest | {
                    "identity": plan.identity,
                    "determinants": plan.determinants,
                    "format_version": FORMAT_VERSION,
                }
            carry_out(plan, run.path, manifest, train)
    return Run(run.path)


def _replan(run: Run, method: Method | None, changes: dict[str, Any]) -> Plan:
    settings, method = run.settings.model_dump(), method or stored_method(run.info)
    if method is None:
        name = run.info["method"]["name"]
        raise WorkbenchError(f"{name} is your own method. Pass it again: wb.resume(run, method=...).")
    # A new limit takes the place of the old one, which has usually been reached.
    if changes.keys() & LIMITS:
        settings |= dict.fromkeys(LIMITS)
    if changes.keys() & {"warmup_steps", "warmup_share"}:
        settings |= {"warmup_steps": 0, "warmup_share": 0}
    # Results are read against step 0, so evaluation stays as it was then.
    limit = settings["eval_max_new_tokens"] or settings["max_new_tokens"]
    if "max_new_tokens" in changes:
        settings["eval_max_new_tokens"] = limit
    if changes.get("trust_remote_code"):
        allow_named_code(run.settings)
    start = None if "model" in changes else source_of(run)
    if start and start.run and locate(settings["model"]).identity != start.identity:
        settings["model"] = f"{start.run.path}#{last_step(start.folder)}"
    request = resolve(method, settings | changes)
    # A model or a file may be named anew when it has moved. A built-in model belongs to its task.
    for name in FIXED_AT_START + (("model", "task") if settings["model"] in BUILT_MODELS else ()):
        old, new = settings[name], getattr(request.settings, name)
        if old != new and not (name == "optimizer" and may_be_the_same(old, new)):
            raise WorkbenchError(f"{name} cannot change when a run resumes. Start a new run with wb.train.")
    moved = [name for name in EVALUATION if getattr(request.settings, name) != settings[name]]
    if request.settings.eval_token_limit != limit:
        moved.append("eval_max_new_tokens")
    if moved:
        raise WorkbenchError(f"{moved[0]} cannot change when a run resumes: step 0 was evaluated without it.")
    plan = make_plan(*request, start, of=run)
    if plan.source.identity != run.info["determinants"]["model"]:
        raise WorkbenchError("That model's weights are not those that the run began with. Start a new run.")
    return plan


def _continued(
    before: dict[str, Any], after: dict[str, Any], step: int, parent: str | None
) -> dict[str, Any]:
    """Make the manifest of a resumed run.

    Any real change gives it a new identity, so no request mistakes it.
    """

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
        **{name: before[name] for name in before.keys() & {"judges"}},
        "history": [*before["history"], {"time": now(), "step": step, "parent": parent, "changes": changed}],
    }
