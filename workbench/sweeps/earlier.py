"""What the runs already on disk say about a job: whether it is done, and what it will cost."""

import statistics
from contextlib import suppress
from importlib.metadata import PackageNotFoundError
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from workbench.components.rewards import check_rewards
from workbench.core.errors import OfflineError, WorkbenchError
from workbench.core.files import size_of
from workbench.core.settings import BY_CONTENTS, INCIDENTAL, LIMITS, OF_THE_ADAPTER, Settings
from workbench.core.task import Task
from workbench.launch.plan import plan_for
from workbench.launch.starting_model import source_at_hand
from workbench.models.sources import Source
from workbench.runs.damage import check_run
from workbench.runs.run import Run, is_procedure, runs_in
from workbench.sweeps.jobs import Job
from workbench.tasks.inputs import task_key, task_of
from workbench.training.preflight import check_pools

# Runs that agree in these cost about the same for each token.
_ALIKE = ("model", "task", "lora_rank", "max_new_tokens", "devices")
_MOST_CONSULTED = 5


class Cost(NamedTuple):
    seconds: float
    size: float


class _Measured(NamedTuple):
    episodes: int
    tokens: int
    # What grows with a run's length, and what does not.
    growing: Cost
    fixed: Cost


class Earlier:
    def __init__(self, jobs: list[Job]) -> None:
        """Loads each task and finds each model at hand, so that a fault in one shows before anything runs."""
        self._runs: dict[Path, Run] = {}
        self._measured: dict[Path, _Measured | None] = {}
        # Many jobs of a sweep are of one kind, and there may be thousands of runs to look through.
        self._consulted: dict[tuple[object, ...], list[_Measured]] = {}
        self._inputs: dict[tuple[str, str, int], tuple[Task | None, Source | None]] = {}
        for job in jobs:
            if task := self._inputs_for(job)[0]:
                check_rewards(job.settings, task)
        for runs_dir in {job.runs_dir for job in jobs}:
            for folder in runs_in(runs_dir):
                self.add(folder)

    def add(self, folder: Path) -> None:
        with suppress(WorkbenchError):
            if (run := Run(folder)).origin == "trained":
                self._runs[run.path] = run
                self._forget_estimates(run)

    def _forget_estimates(self, run: Run) -> None:
        """Drop those that a new run betters: its own method's, and any that had nothing to go by."""
        alike = tuple(run.info["settings"].get(name) for name in _ALIKE)
        for kind, measured in list(self._consulted.items()):
            if kind[1:] == alike and (kind[0] == run.name or not measured):
                del self._consulted[kind]

    def run_of(self, job: Job) -> Run | None:
        """The newest whole run that the job made or began. For a user's notebook, that it made last time."""
        own = job.method.hyperparameters if job.method else {}
        numbers = {name: value for name, value in own.items() if isinstance(value, int | float)}.items()
        runs_dir = job.runs_dir
        for run in self._newest_first():
            # Most of a large sweep's runs fail this, which costs far less than working out an identity.
            may_match = numbers <= run.info["method"]["hyperparameters"].items()
            if may_match and run.path.parent == runs_dir and self._answers(run, job):
                with suppress(WorkbenchError):
                    check_run(run)
                    return run
        return None

    def is_done(self, job: Job, run: Run) -> bool:
        """A user's notebook may import anything, so only executing it again can tell."""
        before = run.job.get("parameters", {})
        # A run that was asked for in bf16 is not what `auto` would give.
        left_alike = all(
            before.get(name) in (None, "auto") for name, value in job.settings if value == "auto"
        )
        return bool(
            job.method and left_alike and run.status == "finished" and run.job.get("code") == job.code
        )

    def cost_of(self, job: Job) -> Cost | None:
        kind = (job.name, *(getattr(job.settings, name) for name in _ALIKE))
        if kind not in self._consulted:
            self._consulted[kind] = self._most_like(job)
        costs = [_scaled(measured, job.settings) for measured in self._consulted[kind]]
        return Cost(*map(statistics.median, zip(*costs, strict=True))) if costs else None

    def _most_like(self, job: Job) -> list[_Measured]:
        method, asked = job.name, {name: getattr(job.settings, name) for name in _ALIKE}.items()
        finished = (run for run in self._newest_first() if run.info["status"] == "finished")
        alike = [run for run in finished if asked <= run.info["settings"].items()]
        # What a procedure costs says nothing about another method.
        consulted = [run for run in alike if run.name == method] or filterfalse(is_procedure, alike)
        return [measured for run in islice(consulted, _MOST_CONSULTED) if (measured := self._measure(run))]

    def _inputs_for(self, job: Job) -> tuple[Task | None, Source | None]:
        key = task_key(job.settings), job.settings.model, job.settings.build_seed
        if key not in self._inputs:
            self._inputs[key] = _inputs_of(job)
        return self._inputs[key]

    def _newest_first(self) -> list[Run]:
        return sorted(self._runs.values(), key=lambda run: run.info["created"], reverse=True)

    def _answers(self, run: Run, job: Job) -> bool:
        if run.info["settings"].get("seed") != job.settings.seed and job.method is not None:
            return False
        if job.method is None:
            record = run.job
            return (record.get("code"), record.get("parameters")) == (job.code, job.parameters)
        task, source = self._inputs_for(job)
        # The task decides what `epochs` come to, and an adapter that is continued its own shape.
        decided = {*LIMITS, *(OF_THE_ADAPTER if job.settings.continue_adapter else ())}
        asked = job.settings.model_dump(exclude={*BY_CONTENTS, *INCIDENTAL, *decided})
        # `auto` is settled where the run is made, which may be another machine.
        if (
            task is None
            or source is None
            or any(value not in ("auto", getattr(run.settings, name)) for name, value in asked.items())
        ):
            return False
        settings = run.settings.model_copy(
            update={name: getattr(job.settings, name) for name in (*BY_CONTENTS, *LIMITS)}
        )
        try:
            plan = plan_for(job.method, settings, task, source)
        except (PackageNotFoundError, OfflineError):
            return False
        # Only the job itself can replay code that is in doubt.
        return plan.identity == run.info["identity"] and not plan.doubts

    def _measure(self, run: Run) -> _Measured | None:
        if run.path not in self._measured:
            self._measured[run.path] = None
            with suppress(WorkbenchError, OSError):
                if len(metrics := run.metrics):
                    growing = Cost(float(metrics.time_step.sum()), size_of(run.path / "episodes"))
                    seconds = max(0.0, run.job.get("seconds", 0.0) - growing.seconds)
                    self._measured[run.path] = _Measured(
                        _episodes(run.settings, len(metrics)),
                        int(metrics.generated_tokens.max()),
                        growing,
                        Cost(seconds, size_of(run.path) - growing.size),
                    )
        return self._measured[run.path]


def began_in_format_1(jobs: list[Job]) -> set[str]:
    """The tasks of those jobs whose runs the first release made, and split in its own way."""
    runs = []
    for folder in (folder for runs_dir in {job.runs_dir for job in jobs} for folder in runs_in(runs_dir)):
        with suppress(WorkbenchError):
            if (run := Run(folder)).settings.split_version == 1 and run.origin == "trained":
                runs.append(run)

    def made(job: Job, run: Run) -> bool:
        asked = job.settings.model_dump(
            exclude={*INCIDENTAL, "split_version", "model", "reference", "teacher", "rewards"}
        )
        is_alike = all(value in ("auto", getattr(run.settings, name)) for name, value in asked.items())
        return is_alike and (job.method is None or job.method.name == run.name)

    return {job.settings.task for job in jobs if any(made(job, run) for run in runs)}


def _inputs_of(job: Job) -> tuple[Task | None, Source | None]:
    try:
        task = task_of(job.settings)
    except OfflineError:  # Its job will say so, and may be one that can be skipped.
        return None, None
    if job.method is not None:
        check_pools(task, job.settings, "train")
    return task, None if job.settings.model[1:] in job.parents else source_at_hand(job.settings, task)


def _scaled(measured: _Measured, settings: Settings) -> Cost:
    by_steps = [] if settings.steps is None else [_episodes(settings, settings.steps) / measured.episodes]
    # A procedure that trains nothing may have generated nothing, and no budget changes its cost.
    by_tokens = [settings.token_budget / measured.tokens] if settings.token_budget and measured.tokens else []
    scale = min(by_steps + by_tokens, default=1.0)
    return Cost(*(scale * part + rest for part, rest in zip(measured.growing, measured.fixed, strict=True)))


def _episodes(settings: Settings, steps: int) -> int:
    return steps * settings.prompts_per_step * settings.samples_per_prompt
