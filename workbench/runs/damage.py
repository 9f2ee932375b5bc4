"""Tell a whole run from one that a copy, a disk or a hand has damaged."""

import json

from safetensors import SafetensorError, safe_open

from workbench.core.errors import DamagedRunError, WorkbenchError
from workbench.runs.parts import TABLES, column_names, first_step, last_step, table_parts
from workbench.runs.run import Run, Runs, checkpoints, run_folders


def check_run(run: Run) -> None:
    """Check a run by reading all that results rest on.

    The larger tables' contents are checked as they are read.
    """
    for table, kinds in TABLES.items():
        needed = {name for names in kinds.values() for name in names.split()}
        for part in table_parts(run.path, table):
            if missing := needed - set(column_names(part)):
                raise DamagedRunError(run.path, f"{part} is damaged: it lacks {', '.join(sorted(missing))}.")
    metrics, evaluated = run.metrics, set(run.evaluations.step)
    run.release()
    told = [range(first_step(part), last_step(part) + 1) for part in table_parts(run.path, "episodes")]
    gaps = {"episodes": any(all(step not in held for held in told) for step in _token_ends(run))}
    if run.origin == "trained":
        gaps["metrics"] = metrics.step.tolist() != list(range(1, len(metrics) + 1))
        if run.info["status"] == "finished":
            tokens = metrics.generated_tokens.max() if len(metrics) else 0
            ends_sooner = "parts" in run.info or run.info.get("validation", {}).get("stopped_early", False)
            gaps["metrics"] |= not ends_sooner and run.settings.share_done(len(metrics), tokens) < 1
            gaps["evaluations"] = not {0, len(metrics)} <= evaluated
    elif run.origin == "evaluated":
        gaps["evaluations"] = not evaluated
    for table in filter(gaps.get, gaps):
        raise DamagedRunError(run.path, f"{run.path / table} is damaged: some steps are missing or repeated.")


def check_last_checkpoint(run: Run) -> None:
    for folder in checkpoints(run.path)[-1:]:
        try:
            json.loads((folder / "state.json").read_bytes())
            for name in ("weights", "state"):
                with safe_open(folder / f"{name}.safetensors", "numpy"):
                    pass
        except (OSError, ValueError, SafetensorError) as error:
            raise DamagedRunError(run.path, f"{folder} is damaged: {error}") from None
        if last_step(folder) > run.last_step:
            raise DamagedRunError(run.path, f"{run.path / 'metrics'} is damaged: some steps are missing.")


def whole_runs(runs: Runs) -> tuple[list[Run], list[str]]:
    """Return the runs that open, each once, and why each of the others does not."""
    whole, causes = [], []
    for item in run_folders(runs):
        try:
            check_run(run := item if isinstance(item, Run) else Run(item))
            whole.append(run)
        except DamagedRunError as error:
            causes.append(str(error))
    if not whole:
        raise WorkbenchError(causes[0])
    return whole, causes


def _token_ends(run: Run) -> list[int]:
    return [end(part) for part in table_parts(run.path, "tokens") for end in (first_step, last_step)]
