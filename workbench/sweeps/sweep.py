"""A sweep: methods × seeds from one YAML file, run one at a time, and ending in a report."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workbench.analysis.arms import UNTRAINED
from workbench.errors import ModelUnavailableError, WorkbenchError, unknown
from workbench.models.sources import locate
from workbench.progress import say
from workbench.runs.settings import Whole, invalid
from workbench.sweeps.execution import execute
from workbench.sweeps.jobs import Job, prepare
from workbench.views import report


class Part(BaseModel):
    """Methods × seeds. What a part leaves out, it takes from the top of the file."""

    model_config = ConfigDict(extra="forbid")

    methods: list[str] = []
    seeds: list[Whole] = Field(default=[0], min_length=1)
    settings: dict[str, Any] = {}
    skip_if_offline: bool = False


class Sweep(Part):
    title: str = "Comparison report"
    baseline: str | None = None
    parts: list[Part] = []


@dataclass
class Outcome:
    report: Path | None = None
    failures: list[str] = field(default_factory=list)


def run_sweep(path: Path) -> Outcome:
    """Check the whole file, run every job even if some fail, and write the report beside the file."""
    sweep = read_sweep(path)
    jobs = plan_jobs(sweep, path)
    outcome, runs, notes = Outcome(), [], []
    unavailable: set[str] = set()
    for number, (job, skip_if_offline) in enumerate(jobs, start=1):
        label, model = f"{job.name}, seed {job.settings.seed}", job.settings.model
        say(f"[{number}/{len(jobs)}] {label}, {model}")
        if skip_if_offline and model in unavailable:
            continue
        try:
            if skip_if_offline and not job.settings.builds_model:
                locate(model)
            runs.append(execute(job))
        except ModelUnavailableError as error:
            unavailable.add(model)
            notes.append(f"The runs on {model} are missing. {error}")
            say(notes[-1])
        except WorkbenchError as error:
            outcome.failures.append(f"{label}: {error}")
            say(outcome.failures[-1])
    if runs:
        baseline = sweep.baseline if sweep.baseline in {UNTRAINED, *(run.name for run in runs)} else None
        target = path.with_suffix(".html")
        outcome.report = report(
            runs, target, baseline=baseline, title=sweep.title, notes=notes + outcome.failures
        )
    return outcome


def plan_jobs(sweep: Sweep, path: Path) -> list[tuple[Job, bool]]:
    """Each job, and whether it may be skipped when its model cannot be downloaded."""
    jobs = []
    for given in sweep.parts or [Part()]:
        part = sweep.model_copy(update=given.model_dump(exclude_unset=True))
        settings = sweep.settings | given.settings
        if not part.methods:
            raise WorkbenchError(f"{path} names no methods. Add a line such as 'methods: [grpo]'.")
        for name in settings.keys() & {"seed", "method", "baseline"}:
            raise WorkbenchError(
                f"{path}: {name} does not go under settings. Use seeds, methods and baseline."
            )
        for seed in dict.fromkeys(part.seeds):
            for method in dict.fromkeys(part.methods):
                try:
                    jobs.append(
                        (
                            prepare(method, settings | {"seed": seed}, with_baseline=False),
                            part.skip_if_offline,
                        )
                    )
                except WorkbenchError as error:
                    raise WorkbenchError(f"{path}, {method}: {error}") from None
    names = {UNTRAINED, *(job.name for job, _ in jobs)}
    if sweep.baseline is not None and sweep.baseline not in names:
        raise unknown("baseline", sweep.baseline, names)
    return jobs


def read_sweep(path: Path) -> Sweep:
    try:
        document = yaml.load(path.read_bytes(), _Loader)  # noqa: S506 (a safe loader)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise WorkbenchError(f"{where}: {getattr(error, 'problem', None) or 'not UTF-8 text'}.") from None
    if not isinstance(document, dict):
        raise WorkbenchError(f"{path} must be a YAML mapping, with a line such as 'methods: [grpo]'.")
    try:
        return Sweep.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            known = (Sweep if len(first["loc"]) == 1 else Part).model_fields
            raise WorkbenchError(f"{path}: {unknown('key', str(first['loc'][-1]), known)}") from None
        raise WorkbenchError(f"{path}: {invalid(error)}") from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
