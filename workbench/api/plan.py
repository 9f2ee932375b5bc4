"""Everything that determines a run's result, gathered before it starts, and the identity that follows."""

import copy
import dataclasses
import functools
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from workbench.api.tiny import tiny_folder, tiny_model
from workbench.errors import OfflineError, WorkbenchError
from workbench.files import digest, source_digest
from workbench.methods import catalog
from workbench.models.backends.unsloth import import_unsloth
from workbench.models.hardware import resolve_hardware
from workbench.models.sources import Source, locate
from workbench.progress import say
from workbench.runs.fingerprint import TRAINING_CODE, UNKNOWN, UnfingerprintableError, fingerprint
from workbench.runs.functions import function_named, identity_of, label_of
from workbench.runs.given import OF_ANY_TASK
from workbench.runs.inputs import judging_code, task_of
from workbench.runs.lineage import is_run, recipe_of, root_of, run_and_step
from workbench.runs.provenance import environment, now, numerical_packages, versions
from workbench.runs.run import FORMAT_VERSION
from workbench.runs.settings import BY_CONTENTS, INCIDENTAL, Settings
from workbench.tasks.names import CHECKERS, is_function
from workbench.tasks.task import Task
from workbench.training.method import Method
from workbench.training.preflight import check_pools
from workbench.training.rewards import with_judges
from workbench.training.stages import hyperparameters_of, name_of, needs_of

_CODE_AT_IMPORT = source_digest(*TRAINING_CODE)


@dataclass(frozen=True)
class Plan:
    method: Method
    settings: Settings
    task: Task
    source: Source
    determinants: dict[str, str]
    # Empty unless other runs serve this one.
    lineage: dict[str, Any]

    @property
    def identity(self) -> str:
        return digest([self.settings.model_dump(exclude={*BY_CONTENTS, *INCIDENTAL}), self.determinants])

    def manifest(self, engine: dict[str, Any]) -> dict[str, Any]:
        machine = environment(self.settings)
        machine["hardware"]["threads"] = torch.get_num_threads()
        if self.settings.device.startswith("cuda"):
            machine["hardware"]["gpu"] = torch.cuda.get_device_name(self.settings.device)
        return {
            "format_version": FORMAT_VERSION,
            "status": "running",
            "identity": self.identity,
            "created": now(),
            "settings": self.settings.model_dump(),
            "method": _describe(self.method, self.determinants["method"]),
            "determinants": self.determinants,
            "environment": machine,
            "engine": engine,
            "warnings": [],
            "incidents": [],
            "history": [],
        } | ({"lineage": self.lineage} if self.lineage else {})


def make_plan(
    method: Method, settings: Settings, source: Source | None = None, *, rewarded: bool = True
) -> Plan:
    """A plan that is not `rewarded` does not look for the reward functions until they are called."""
    if any("stock_model" in needs_of(part.stage) for part in method.parts):
        if settings.backend == "unsloth":
            raise WorkbenchError(
                f"{method.name} needs transformers' own model. Use backend transformers or auto."
            )
        settings = settings.model_copy(update={"backend": "transformers"})
    settings = resolve_hardware(settings)
    if settings.backend == "unsloth":
        import_unsloth(settings)
    task = with_judges(task_of(settings), settings)
    return plan_for(method, settings, task, source or source_for(settings, task), rewarded=rewarded)


def source_for(settings: Settings, task: Task | None = None) -> Source:
    if not settings.builds_model:
        return locate(settings.model)
    task = task or task_of(settings, judges=False)
    check_pools(task, settings, "train")
    return locate(str(tiny_model(settings.model, task, progress=settings.progress)))


def plan_for(
    method: Method, settings: Settings, task: Task, source: Source, *, rewarded: bool = True
) -> Plan:
    """`settings` hold no `auto`."""
    try:
        method_code = _fingerprint(method)
    except UnfingerprintableError as reason:
        say(f"{method.name} cannot be fingerprinted, so it trains afresh each time: {reason}.")
        method_code = f"{UNKNOWN}{uuid.uuid4().hex}"
    training_code = source_digest(*TRAINING_CODE)
    if training_code != _CODE_AT_IMPORT:
        # Which of the two versions is running depends on what has been reloaded.
        say("The workbench's code changed after it was imported. Until a restart, runs train afresh.")
        training_code = f"{UNKNOWN}{uuid.uuid4().hex}"
    determinants = {
        "method": method_code,
        "task": task.digest,
        "training_code": training_code,
        "packages": digest(versions(*numerical_packages(settings))),
    }
    # A classifier is named with its label.
    find = functools.cache(lambda name: locate(name if is_run(name) else name.partition("#")[0]))
    helpers = [name for names in method.hooks("other_models") for name in names]
    others = {"reference": [settings.reference] if settings.reference else [], "helpers": helpers}
    others["judges"] = task.judge_models

    def of_models(hash_of: Callable[[Source], str]) -> dict[str, str]:
        hashes = {role: digest([hash_of(find(name)) for name in own]) for role, own in others.items() if own}
        if rewarded and (settings.rewards or judging_code(settings)):
            hashes["rewards"] = _rewards_identity(settings, lambda name: hash_of(find(name)))
        return {"model": hash_of(source)} | hashes

    determinants |= of_models(lambda one: one.identity)
    named = {"start": [settings.model], "reward": settings.rewards if rewarded else ()} | others
    served = {role: runs for role, own in named.items() if (runs := list(filter(is_run, own or ())))}
    lineage: dict[str, Any] = {}
    if served:
        lineage = {"runs": served, "determinants": of_models(lambda one: one.recipe or one.identity)}
        with suppress(UnfingerprintableError):
            recipes = {name: find(name).recipe for name in served.get("helpers", ())}
            lineage["determinants"]["method"] = _fingerprint(_renamed(method, recipes))
        if "start" in served:
            lineage["root"] = root_of(run_and_step(settings.model)[0])
    return Plan(method, settings, task, source, determinants, lineage)


def _renamed(method: Method, names: dict[str, Any]) -> Method:
    """The method with other values for the hyperparameters that have one of these. It is never run."""
    parts = []
    for part in method.parts:
        stage = copy.copy(part.stage)
        for field in hyperparameters_of(stage):
            if isinstance(value := getattr(stage, field), str) and value in names:
                object.__setattr__(stage, field, names[value])
        parts.append(dataclasses.replace(part, stage=stage))
    return dataclasses.replace(method, parts=tuple(parts))


def _rewards_identity(settings: Settings, hash_of: Callable[[str], str]) -> str:
    """All code that judges is here, since only a determinant that is unknown makes a run train afresh."""
    parts = []
    for name in [*(settings.rewards or ()), *judging_code(settings)]:
        if is_function(name):
            try:
                parts.append([label_of(name), identity_of(function_named(name))])
            except UnfingerprintableError as reason:
                say(
                    f"{label_of(name)} cannot be fingerprinted, so its runs train afresh each time: {reason}."
                )
                return f"{UNKNOWN}{uuid.uuid4().hex}"
        elif name in (*OF_ANY_TASK, *CHECKERS):
            parts.append([name])
        elif is_run(name):
            # Its settings say how it is prompted.
            parts.append([hash_of(name), recipe_of(*run_and_step(name))])
        else:
            parts.append([hash_of(name), name.partition("#")[2]])
    return digest(parts)


def source_at_hand(settings: Settings, task: Task) -> Source | None:
    """The model, unless it has yet to be built or downloaded."""
    if settings.builds_model:
        folder = tiny_folder(settings.model, task)
        return locate(str(folder)) if folder.exists() else None
    try:
        return locate(settings.model, download=False)
    except OfflineError:
        return None


def _fingerprint(method: Method) -> str:
    return fingerprint((method.label_free, tuple((part.role, part.stage) for part in method.parts)))


def _describe(method: Method, method_code: str) -> dict[str, Any]:
    try:
        defaults = catalog.method(method.name).hyperparameters
        built_in = _fingerprint(catalog.method(method.name, **method.hyperparameters)) == method_code
    except (WorkbenchError, UnfingerprintableError):
        defaults, built_in = {}, False
    return {
        "name": method.name,
        "built_in": built_in,
        "hyperparameters": method.hyperparameters,
        "defaults": defaults,
        "card": method.card and dataclasses.asdict(method.card),
        "manages_context": bool(method.hooks("manage_context")),
        "stages": [
            {
                "role": part.role,
                "name": name_of(part.stage),
                "from": part.owner,
                "source": part.source,
            }
            for part in method.parts
        ],
    }
