"""Read a run folder. docs/runs.md describes the format."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from workbench.errors import WorkbenchError
from workbench.files import project_path
from workbench.runs.settings import Settings

FORMAT_VERSION = 1
MANIFEST, LOCK = "run.json", ".lock"
# Each table, with the columns that it has even when it is empty, by type.
TABLES = {
    "metrics": {"int": "step", "float": "reward accuracy entropy grad_norm logprob_gap"},
    "episodes": {
        "int": "step group episode length",
        "str": "problem_id category prompt response origin",
        "float": "reward",
        "bool": "correct truncated trained",
    },
    "tokens": {
        "int": "step group episode turn position token_id",
        "str": "token",
        "float": "logprob entropy ref_logprob credit mask push",
    },
    "evaluations": {
        "int": "step sample length",
        "str": "problem_id category prompt response",
        "float": "entropy",
        "bool": "correct truncated",
    },
}


class Run:
    """A stored run. Its tables follow the folder, so a run that is still going can be watched."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path.resolve()
        self.info = read_manifest(self.path)
        self.name: str = name or self.info["method"]["name"]
        self._tables: dict[str, tuple[Any, pd.DataFrame]] = {}

    @property
    def settings(self) -> Settings:
        return Settings.model_construct(**self.info["settings"])

    @property
    def status(self) -> str:
        """`finished`, `running`, `interrupted` or `failed`."""
        alive = _is_locked(self.path / LOCK)
        self.info = read_manifest(self.path)
        # A process that was killed could not say so, but it has let go of its lock.
        return "interrupted" if self.info["status"] == "running" and not alive else str(self.info["status"])

    @property
    def metrics(self) -> pd.DataFrame:
        """One row per step."""
        return self._table("metrics")

    @property
    def episodes(self) -> pd.DataFrame:
        """One row per rewarded episode, trained on or not."""
        return self._table("episodes")

    @property
    def tokens(self) -> pd.DataFrame:
        """One row per sampled token, for as many whole steps as `token_log_budget` allows."""
        return self._table("tokens")

    @property
    def evaluations(self) -> pd.DataFrame:
        """One row per held-out sample."""
        return self._table("evaluations")

    def _table(self, name: str) -> pd.DataFrame:
        parts = table_parts(self.path, name)
        state = [(part, part.stat().st_mtime_ns) for part in parts]
        if name not in self._tables or self._tables[name][0] != state:
            frames = [_read_part(part) for part in parts] or [_empty(name)]
            self._tables[name] = state, pd.concat(frames, ignore_index=True)
        return self._tables[name][1].copy()

    def __repr__(self) -> str:
        return f"Run({self.name}, seed {self.settings.seed}, {self.status}, {self.path.name})"


RunLike = Run | str | os.PathLike[str]
Runs = RunLike | Iterable[RunLike]


def load_run(path: RunLike) -> Run:
    """Open a run folder."""
    return path if isinstance(path, Run) else Run(Path(path).expanduser())


def recorded_run() -> Run:
    """The GRPO run on the tiny model that ships with the project."""
    return Run(project_path("data/recorded/grpo"))


def load_runs(runs: Runs) -> list[Run]:
    """Runs, run folders, or folders of runs, each once."""
    found: dict[Path, Run] = {}
    for item in [runs] if isinstance(runs, Run | str | os.PathLike) else runs:
        inside = [] if isinstance(item, Run) else sorted(Path(item).expanduser().glob(f"[!.]*/{MANIFEST}"))
        for run in [Run(manifest.parent) for manifest in inside] or [load_run(item)]:
            found.setdefault(run.path, run)
    if not found:
        raise WorkbenchError("No runs were given.")
    return list(found.values())


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        raise WorkbenchError(f"{folder} is not a run: it holds no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise WorkbenchError(f"{folder / MANIFEST} is damaged ({error!r}).") from None
    if version > FORMAT_VERSION:
        raise WorkbenchError(f"{folder} has format version {version}. Upgrade the workbench to open it.")
    return dict(manifest)


def table_parts(folder: Path, table: str) -> list[Path]:
    return sorted((folder / table).glob("[0-9]*.parquet"), key=last_step)


def checkpoints(folder: Path) -> list[Path]:
    return sorted((folder / "checkpoints").glob("[0-9]*"), key=last_step)


def last_step(path: Path) -> int:
    """Table parts are named FIRST-LAST.parquet, and checkpoints STEP."""
    return int(path.stem.rpartition("-")[2])


def _empty(table: str) -> pd.DataFrame:
    return pd.DataFrame(
        {name: pd.Series(dtype=kind) for kind, names in TABLES[table].items() for name in names.split()}
    )


def _read_part(part: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(part)
    except (ValueError, OSError) as error:
        raise WorkbenchError(f"{part} is damaged: {str(error).splitlines()[0]}") from None


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # A read-only copy of a run is not running.
        return False
