"""Everything that determines a run's result, gathered before it starts, and the identity that follows."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from workbench.components.rewards import local_judges, with_judges
from workbench.core.behaviour import BEHAVIOUR, VERSIONED
from workbench.core.errors import OfflineError, WorkbenchError
from workbench.core.files import digest, source_digest
from workbench.core.fingerprint import Fingerprint, fingerprint
from workbench.core.method import Method, Part
from workbench.core.privacy import without_texts
from workbench.core.progress import say
from workbench.core.settings import OF_ANY_TASK, OF_THE_TASK, Settings
from workbench.core.stages import definition, hyperparameters_of, name_of
from workbench.core.task import Task
from workbench.launch import trained_on
from workbench.launch.keeping import with_inputs_kept
from workbench.launch.tiny import tiny_folder, tiny_model
from workbench.methods import catalog
from workbench.models.backends.adapters import shape_of_adapter
from workbench.models.backends.stock import load_tokenizer
from workbench.models.backends.unsloth import import_unsloth
from workbench.models.hardware import resolve_hardware
from workbench.models.named import Models, text_for
from workbench.models.sources import Source, allow_code, locate, refuse_merging_4bit
from workbench.runs.lineage import is_run, recipe_of, root_of, run_and_step
from workbench.runs.provenance import environment, now, numerical_packages, versions
from workbench.runs.run import FORMAT_VERSION, Run
from workbench.tasks.functions import function_named, identity_of, label_of
from workbench.tasks.inputs import judging_code, task_of
from workbench.tasks.names import CHECKERS, is_function
from workbench.tasks.presets import departures
from workbench.training.preflight import check_pools

# Stands for the stages and the loop among a plan's doubts.
METHOD = "method"


@dataclass(frozen=True)
class Plan:
    method: Method
    settings: Settings
    task: Task
    source: Source
    determinants: dict[str, str]
    # Empty unless other runs serve this one.
    lineage: dict[str, Any]
    # Hashes of the problems that its models could train on before.
    inherited: set[int]
    # By its name in the settings, why a piece of code may do otherwise today than it did before.
    doubts: dict[str, str]

    @property
    def identity(self) -> str:
        return digest([self.settings.decisive(), self.determinants])

    def manifest(self, engine: dict[str, Any]) -> dict[str, Any]:
        machine = environment(self.settings)
        machine["source"] = source_digest(*VERSIONED)
        machine["hardware"]["threads"] = torch.get_num_threads()
        if self.settings.device.startswith("cuda"):
            machine["hardware"]["gpu"] = torch.cuda.get_device_name(self.settings.device)
        return {
            "format_version": FORMAT_VERSION,
            "status": "running",
            "identity": self.identity,
            "created": now(),
            "settings": self.settings.model_dump(),
            "method": _describe(self.method),
            "determinants": self.determinants,
            "environment": machine,
            "engine": engine,
            "warnings": [],
            "incidents": [],
            "history": [],
            "unverified": sorted({METHOD if name == METHOD else "rewards" for name in self.doubts}),
        } | ({"lineage": self.lineage} if self.lineage else {})

    def load_models(self, *, trains: bool = True) -> Models:
        return Models(
            self.source,
            self.settings,
            self.task.instruction,
            trains=trains,
            takes_turns=self.task.interactive,
            own_optimizer=_own_optimizer(self.settings),
        )

    def settle_in(self, folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
        """Give the run's folder all that it needs of other runs. Returns the manifest that names those."""
        trained_on.write_hashes(
            folder, self.inherited | trained_on.of_task(self.task) | trained_on.hashes_in(folder)
        )
        return with_inputs_kept(folder, manifest, self.source.folder if self.settings.builds_model else None)


def make_plan(
    method: Method,
    settings: Settings,
    source: Source | None = None,
    *,
    rewarded: bool = True,
    of: Run | None = None,
) -> Plan:
    """Plan a run. A plan that is not `rewarded` does not look for the reward functions until they are called.

    `of` is the stored run that it goes on with, or probes.
    """
    if "stock_model" in method.needs:
        if settings.backend == "unsloth":
            raise WorkbenchError(
                f"{method.name} needs transformers' own model. Use backend transformers or auto."
            )
        settings = settings.model_copy(update={"backend": "transformers"})
    if method.is_procedure and settings.best_metric:
        raise WorkbenchError(
            f"{method.name} is a procedure, whose parts run to their end. Leave best_metric out."
        )
    if (
        of is None
        and is_run(settings.model)
        and (start := run_and_step(settings.model))[0].best_step == start[1] == 0
    ):
        say(f"The best step of {start[0].path.name} was 0, so this begins from the model that it began from.")
    if settings.trust_remote_code and of is None:
        allow_named_code(settings)
    if settings.continue_adapter:
        settings = _with_its_adapter(settings, source or source_for(settings))
    settings = resolve_hardware(settings)
    if settings.backend == "unsloth":
        import_unsloth(settings)
    settled = of is not None and all(
        getattr(of.settings, name) == getattr(settings, name) for name in OF_THE_TASK
    )
    task = with_judges(task_of(settings, settled=settled or not rewarded), settings)
    return plan_for(method, settings, task, source or source_for(settings, task), rewarded=rewarded, of=of)


def allow_named_code(settings: Settings) -> None:
    for model in filter(
        None, [None if settings.builds_model else settings.model, settings.reference, settings.teacher]
    ):
        allow_code(model)


def _with_its_adapter(settings: Settings, source: Source) -> Settings:
    """Give the settings the shape of the adapter that they go on with."""
    shape, asked = shape_of_adapter(source), departures(settings)
    for name in asked.keys() & shape.keys():
        if asked[name] != shape[name]:
            raise WorkbenchError(
                f"The adapter to continue has {name} {shape[name]}, not {asked[name]}. Leave it out."
            )
    if (run := source.run) and run.settings.load_in_4bit and not settings.load_in_4bit:
        refuse_merging_4bit(run)
    return settings.model_copy(update=shape)


def _problems_that_fit(task: Task, source: Source, settings: Settings) -> int:
    if settings.max_prompt_tokens is None:
        return len(task.train)
    text = text_for(source, load_tokenizer(source), settings, task.instruction)
    return sum(
        text.fits(
            [(problem.prompt, task.history(problem)) for problem in task.train], settings.max_prompt_tokens
        )
    )


def _own_optimizer(settings: Settings) -> Any:
    return function_named(settings.optimizer) if is_function(settings.optimizer) else None


def source_for(settings: Settings, task: Task | None = None) -> Source:
    if not settings.builds_model:
        return locate(settings.model, trust=settings.trust_remote_code)
    task = task or task_of(settings, judges=False)
    check_pools(task, settings, "train")
    return locate(str(tiny_model(settings.model, task, progress=settings.progress)))


def plan_for(
    method: Method,
    settings: Settings,
    task: Task,
    source: Source,
    *,
    rewarded: bool = True,
    of: Run | None = None,
) -> Plan:
    """Plan a run whose task and model have been found, and whose `settings` hold no `auto`."""
    if settings.epochs:
        settings = settings.with_steps_for(_problems_that_fit(task, source, settings))

    @functools.cache
    def find(name: str) -> Source:
        trust = settings.trust_remote_code and name in (settings.reference, settings.teacher)
        return locate(
            name if is_run(name) else name.partition("#")[0], trust=trust
        )  # Less a classifier's label.

    helpers, optimizer = method.other_models, _own_optimizer(settings)
    others = {role: [name] if (name := getattr(settings, role)) else [] for role in ("reference", "teacher")}
    others |= {
        "helpers": helpers,
        "judges": [*task.judge_models, *local_judges(settings.rewards or () if rewarded else ())],
    }
    judging = [*(settings.rewards or ()), *judging_code(settings)] if rewarded else []
    code = {name: identity_of(function_named(name)) for name in filter(is_function, judging)}

    def hashes_by(hash_of: Callable[[Source], str]) -> dict[str, str]:
        hashes = {role: digest([hash_of(find(name)) for name in own]) for role, own in others.items() if own}
        if judging:
            hashes["rewards"] = digest(list(_rewards(judging, code, lambda name: hash_of(find(name)))))
        renamed = _renamed(method, {name: hash_of(find(name)) for name in helpers})
        return {"method": _fingerprint(renamed, optimizer).digest, "model": hash_of(source)} | hashes

    named = {"start": [settings.model], "reward": settings.rewards if rewarded else ()} | others
    served = {role: runs for role, own in named.items() if (runs := list(filter(is_run, own or ())))}
    models = {
        source,
        *(
            find(name)
            for own in (*served.values(), helpers, others["reference"], others["teacher"])
            for name in own
        ),
    }
    inherited = set[int]().union(*map(trained_on.of_source, models), trained_on.of_run(of) if of else ())
    task = trained_on.held_out_from(task, inherited)

    doubts = {
        name: hashed.doubt
        for name, hashed in (code | {METHOD: _fingerprint(method, optimizer)}).items()
        if hashed.doubt
    }
    packages = digest(versions(*numerical_packages(settings)))
    determinants = {"task": task.digest, "training_code": f"behaviour {BEHAVIOUR}", "packages": packages}
    lineage: dict[str, Any] = {}
    if served:
        lineage = {"runs": served, "determinants": hashes_by(lambda model: model.recipe or model.identity)}
        if "start" in served:
            lineage["root"] = root_of(run_and_step(settings.model)[0])
    determinants |= hashes_by(lambda model: model.identity)
    return Plan(method, settings, task, source, determinants, lineage, inherited, doubts)


def _renamed(method: Method, names: dict[str, Any]) -> Method:
    """Replace the values of hyperparameters by the mapping `names`.

    The result is only hashed, and never run.
    """
    parts = []
    for part in method.parts:
        stage = copy.copy(part.stage)
        for field in hyperparameters_of(stage):
            if isinstance(value := getattr(stage, field), str) and value in names:
                object.__setattr__(stage, field, names[value])
        parts.append(dataclasses.replace(part, stage=stage))
    return dataclasses.replace(method, parts=tuple(parts))


def _rewards(
    names: list[str], code: dict[str, Fingerprint], hash_of: Callable[[str], str]
) -> Iterator[list[str]]:
    """Yield what identifies each reward, and each piece of the user's code that has a say in verdicts."""
    for name in names:
        if name in code:
            yield [label_of(name), code[name].digest]
        elif name in (*OF_ANY_TASK, *CHECKERS):
            yield [name]
        elif is_run(name):
            # Its settings say how it is prompted.
            yield [hash_of(name), recipe_of(*run_and_step(name))]
        else:
            yield [hash_of(name), name.partition("#")[2]]


def source_at_hand(settings: Settings, task: Task) -> Source | None:
    """Return the model, unless it has yet to be built or downloaded."""
    if settings.builds_model:
        folder = tiny_folder(settings.model, task)
        return locate(str(folder)) if folder.exists() else None
    try:
        return locate(settings.model, download=False)
    except OfflineError:
        return None


def _fingerprint(method: Method, own_optimizer: Any = None) -> Fingerprint:
    stages = tuple((part.role, part.stage) for part in method.parts)
    return fingerprint((method.label_free, stages, *[own_optimizer] * bool(own_optimizer)))


def _describe(method: Method) -> dict[str, Any]:
    try:
        defaults = catalog.method(method.name).hyperparameters
        built_in = _fingerprint(catalog.method(method.name, **method.hyperparameters)) == _fingerprint(method)
    except WorkbenchError:
        defaults, built_in = {}, False
    shown = [text for part in method.parts for text in _public_values(part)]
    return {
        "name": method.name,
        "built_in": built_in,
        "hyperparameters": {name: _recorded(value, shown) for name, value in method.hyperparameters.items()},
        "defaults": defaults,
        "card": method.card and asdict(method.card),
        "metrics": [asdict(metric) for hooks in method.hooks for metric in hooks.declared_metrics],
        "manages_context": any(hooks.manage_context for hooks in method.hooks),
        "stages": [
            {
                "role": part.role,
                "name": name_of(part.stage),
                "from": part.owner,
                "source": part.source if is_ours(part) else without_texts(part.source or "?"),
            }
            for part in method.parts
        ],
    }


def is_ours(part: Part) -> bool:
    return str(definition(part.stage).__module__).startswith("workbench.")


def _public_values(part: Part) -> Iterator[Any]:
    for field, kind in hyperparameters_of(part.stage).items():
        if is_ours(part) or typing.get_origin(kind) is Literal:
            yield getattr(part.stage, field)


def _recorded(value: Any, public: list[Any]) -> Any:
    """Return what may be stored of a hyperparameter.

    Free text in the user's own stage may be a key, so it is hashed.
    """
    if isinstance(value, list | tuple):
        return [
            _recorded(item, [*public, *value] if any(value is own for own in public) else public)
            for item in value
        ]
    if (
        value is None
        or isinstance(value, int | float)
        or (isinstance(value, str) and any(value is own for own in public))
    ):
        return value
    return value.item() if isinstance(value, np.number) else f"hash {fingerprint(value).digest[:8]}"
