"""Turn generations made elsewhere into a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from workbench.analysis.arms import UNTRAINED
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, digest, digest_files, locked, source_digest
from workbench.core.progress import counted, say
from workbench.core.settings import Settings, default_runs_dir
from workbench.interop.importing import trainers
from workbench.interop.importing.samples import USUAL, columns_of, samples_of
from workbench.interop.importing.timeline import metrics_of, spikes_in
from workbench.interop.importing.verdicts import judged
from workbench.runs import store
from workbench.runs.provenance import now
from workbench.runs.run import FORMAT_VERSION, Run
from workbench.runs.writer import HELD_OUT, as_episodes, write_manifest, write_rows
from workbench.tasks.datafiles.reading import read_rows


@dataclass(frozen=True)
class Request:
    """`columns` names the column of a role in `samples.USUAL`."""

    path: Path
    name: str | None = None
    model: str | None = None
    seed: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    pass_score: float | None = None
    evaluations: Path | None = None
    metrics: Path | None = None


class _Read(NamedTuple):
    samples: pd.DataFrame
    files: list[Path]
    columns: dict[str, str]
    verdicts: str
    knows_truncation: bool


def import_run(request: Request, runs_dir: Path | None = None) -> Run:
    """The same request on the same files gives the run that it gave before."""
    runs_dir = Path(runs_dir or default_runs_dir()).expanduser()
    if (name := request.name or request.path.resolve().stem).strip() in ("", UNTRAINED):
        raise WorkbenchError(f"A run cannot be named {name!r}. Choose another name with --name.")
    log = request.metrics or trainers.metrics_file(request.path)
    main = _read(request.path, request, log)
    held_out = _read(request.evaluations, request, log) if request.evaluations else main
    logged, evaluated = trainers.logged_metrics(log) if log else (pd.DataFrame(), set())

    episodes = as_episodes(main.samples)
    # Where TRL evaluates, it writes those samples over the step's own.
    trained = (episodes.step > 0) & ~episodes.step.isin(evaluated)
    episodes = episodes.assign(trained=trained, origin=trained.map({True: "fresh", False: HELD_OUT}))
    tables = {
        "episodes": episodes,
        "metrics": metrics_of(episodes, logged, knows_truncation=main.knows_truncation),
    }
    if request.evaluations or main.samples.groupby("step").problem_id.agg(frozenset).nunique() == 1:
        tables["evaluations"] = _as_evaluations(held_out.samples)

    contents = digest([digest_files(files) for files in (main.files, held_out.files, [log] if log else [])])
    choices = [
        name,
        request.model,
        request.seed,
        dict(request.columns),
        request.pass_score,
        bool(request.evaluations),
    ]
    manifest = _manifest(request, name, tables, contents)
    manifest["identity"] = digest([contents, choices, source_digest("interop", "tasks")])
    manifest["origin"] = {
        "kind": "imported",
        "from": str(request.path),
        "columns": main.columns,
        "verdicts": held_out.verdicts,
        "lacks": [] if held_out.knows_truncation else ["truncated"],
    }
    with locked(runs_dir / ".locks" / manifest["identity"], "importing this file"):
        if (folder := store.find(runs_dir, manifest["identity"])) is None:
            with atomic(folder := store.free_folder(runs_dir, manifest)) as scratch:
                write_manifest(scratch, manifest)
                for table, rows in tables.items():
                    write_rows(scratch, table, rows)
    return Run(folder)


def _read(path: Path, request: Request, log: Path | None) -> _Read:
    files, given = trainers.files_in(path.expanduser()), dict(request.columns)
    known = {name.lower() for name in (*given.values(), *USUAL["prompt"], *USUAL["response"])}
    rows = [row for file in files for row in read_rows(file, known.__contains__)]
    if trainers.is_trl(rows):
        rows, given = trainers.with_trl_rewards(rows, given, log)
    columns = columns_of(rows, given)
    if request.pass_score is not None and "correct" not in given and "score" in columns:
        columns.pop("correct", None)
    samples = samples_of(rows, columns, prompt_was_named="prompt" in given)
    table, verdicts = judged(samples, columns, request.pass_score)
    used = ", ".join(f"{role} from {name}" for role, name in columns.items())
    say(f"{path}: {counted(table.problem_id.nunique(), 'problem')}, with {used}. {verdicts}")
    return _Read(table, files, columns, verdicts, "truncated" in samples)


def _as_evaluations(samples: pd.DataFrame) -> pd.DataFrame:
    ordered = samples.drop(columns=["reward", "advantage"], errors="ignore").sort_values(
        "step", kind="stable"
    )
    return ordered.assign(sample=ordered.groupby(["step", "problem_id"]).cumcount())


def _manifest(request: Request, name: str, tables: dict[str, pd.DataFrame], contents: str) -> dict[str, Any]:
    """A setting that the files do not show is None."""
    episodes, metrics, evaluations = tables["episodes"], tables["metrics"], tables.get("evaluations")
    problems = [] if evaluations is None else sorted(set(evaluations.problem_id))
    settings: dict[str, Any] = dict.fromkeys(Settings.model_fields) | {
        "model": request.model,
        "task": f"{len(problems):,} imported problems" if problems else "imported problems",
        "seed": request.seed or 0,
        "steps": int(max([episodes.step.max(), *metrics.step])),
    }
    warnings = []
    if len(metrics):
        settings["samples_per_prompt"] = int(episodes.groupby("group").size().median())
    if "learning_rate" in metrics and (rate := metrics.learning_rate.max()) > 0:
        settings["learning_rate"] = float(rate)
    if evaluations is not None:
        counts = evaluations.groupby(["step", "problem_id"]).size()
        settings |= {"eval_problems": len(problems), "eval_samples": int(counts.min())}
        if len(metrics) and not request.evaluations:
            warnings.append(
                "Every step has the same problems, so its samples serve as the results. "
                "If they were trained on, these are not held-out results."
            )
        if counts.min() < counts.max():
            warnings.append(
                f"Problems have from {counts.min()} to {counts.max()} samples. pass@k stops at the least."
            )
    return {
        "format_version": FORMAT_VERSION,
        "status": "finished",
        "created": now(),
        "settings": settings,
        "method": {
            "name": name,
            "built_in": False,
            "hyperparameters": {},
            "defaults": {},
            "card": None,
            "stages": [],
        },
        "determinants": {
            # Without a seed, two files of one name are two results, and neither replaces the other.
            "method": contents if request.seed is None else digest(name),
            "model": digest(request.model),
            "task": digest(problems),
        },
        "environment": {"git_commit": None},
        "warnings": warnings,
        "incidents": spikes_in(metrics),
        "history": [],
    }
