"""Start, reuse and continue runs."""

from pathlib import Path
from typing import Any

from workbench.api.plan import Plan, make_plan, now
from workbench.api.request import as_method, resolve
from workbench.errors import WorkbenchError
from workbench.files import digest, locked
from workbench.models.policy import Policy
from workbench.progress import announce_run, say
from workbench.runs import store
from workbench.runs.run import LOCK, Run, RunLike, checkpoints, last_step, load_run, read_manifest
from workbench.runs.settings import BUILT_MODELS, INCIDENTAL
from workbench.runs.writer import RunWriter
from workbench.training import loop
from workbench.training.method import Method

# A checkpoint means nothing under other values of these.
_FIXED_AT_START = ("preset", "lora_rank", "lora_alpha")


def train(method: str | Method = "grpo", *, fresh: bool = False, **parameters: Any) -> Run:
    """Train a method. `parameters` are settings and the method's hyperparameters.

    The same request again loads the finished run, or resumes an unfinished one, unless `fresh` is set.
    """
    plan = make_plan(*resolve(method, parameters))
    runs_dir = Path(plan.settings.runs_dir).expanduser()
    with locked(runs_dir / ".locks" / plan.identity, "training this run"):
        folder = None if fresh else store.find(runs_dir, plan.identity)
        if folder is None or Run(folder).status != "finished":
            policy = _load_policy(plan)
            if folder is not None:
                say(f"Resuming {folder}.")
            folder = folder or store.create(runs_dir, plan.manifest())
            with locked(folder / LOCK, "training this run"):
                _train_in(
                    folder, read_manifest(folder) | {"settings": plan.settings.model_dump()}, plan, policy
                )
        else:
            say(f"Loaded the finished run {folder}. Pass fresh=True to train again.")
    announce_run(folder)
    return Run(folder, plan.method.name)


def resume(run: RunLike, *, step: int | None = None, method: Method | None = None, **changes: Any) -> Run:
    """Continue a run from its last checkpoint, whatever has changed since, and record the changes.

    With `step`, branch from that checkpoint into a new run. A method of your own must be passed again.
    """
    origin = load_run(run).path
    identity = read_manifest(origin)["identity"]
    with locked(origin.parent / ".locks" / identity, "training this run"):
        before = read_manifest(origin)
        plan = _replan(before, method, changes)
        policy = _load_policy(plan)
        start = max(map(last_step, checkpoints(origin)), default=0) if step is None else step
        manifest = _continued(before, plan.manifest(), start, parent=None if step is None else origin.name)
        folder = origin
        if step is not None:
            runs_dir = Path(changes.get("runs_dir") or origin.parent).expanduser()
            folder = store.create(runs_dir, manifest, store.history_up_to(origin, step))
        with locked(folder / LOCK, "training this run"):
            _train_in(folder, manifest, plan, policy)
    announce_run(folder)
    return Run(folder)


def _load_policy(plan: Plan) -> Policy:
    return Policy(plan.source, plan.settings, plan.task.instruction)


def _train_in(folder: Path, manifest: dict[str, Any], plan: Plan, policy: Policy) -> None:
    writer = RunWriter(folder, manifest)
    with writer.running():
        loop.train(plan.method, plan.settings, plan.task, policy, writer)


def _replan(before: dict[str, Any], method: Method | None, changes: dict[str, Any]) -> Plan:
    stored, settings = before["method"], dict(before["settings"])
    if method is None:
        if not stored["built_in"]:
            raise WorkbenchError(
                f"{stored['name']} is your own method. Pass it again: wb.resume(run, method=...)."
            )
        method = as_method(stored["name"]).configure(**stored["hyperparameters"])
    # A model or a file may be named anew when it has moved. A built-in model belongs to its task.
    for name in _FIXED_AT_START + (("model", "task") if settings["model"] in BUILT_MODELS else ()):
        if changes.get(name, settings[name]) != settings[name]:
            raise WorkbenchError(f"{name} cannot change when a run resumes. Start a new run with wb.train.")
    # A new limit takes the place of the old one, which has usually been reached.
    if changes.keys() & {"steps", "token_budget"}:
        settings |= {"steps": None, "token_budget": None}
    return make_plan(*resolve(method, settings | changes))


def _continued(
    before: dict[str, Any], after: dict[str, Any], step: int, parent: str | None
) -> dict[str, Any]:
    """The manifest of a resumed run. Any real change gives it a new identity, so no request mistakes it."""

    def facts(manifest: dict[str, Any]) -> dict[str, Any]:
        settings = {name: value for name, value in manifest["settings"].items() if name not in INCIDENTAL}
        hashes = {f"{name}_hash": value for name, value in manifest["determinants"].items()}
        return settings | manifest["method"]["hyperparameters"] | hashes

    old, new = facts(before), facts(after)
    changed = {name: [old.get(name), new.get(name)] for name in old | new if old.get(name) != new.get(name)}
    if not changed and parent is None:
        return before | {"settings": after["settings"]}
    if after["settings"]["steps"] is not None and step > after["settings"]["steps"]:
        raise WorkbenchError(f"The run is already at step {step}, beyond steps={after['settings']['steps']}.")
    if "model" in changed and "model_hash" in changed:
        raise WorkbenchError("That model's weights are not those that the run began with. Start a new run.")
    say(f"Continuing from step {step}, with changes to: {', '.join(changed) or 'nothing'}.")
    return after | {
        "identity": digest([before["identity"], step, after["identity"]]),
        "created": before["created"] if parent is None else after["created"],
        "warnings": before["warnings"],
        "history": [*before["history"], {"time": now(), "step": step, "parent": parent, "changes": changed}],
    }
