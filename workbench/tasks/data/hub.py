"""Data sets in the Hub's layout, from the Hub or from a folder, through `datasets`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.errors import OfflineError, WorkbenchError, unknown
from workbench.core.files import atomic, cache_dir, digest, file_name, locked
from workbench.core.progress import say
from workbench.tasks.datafiles import table as limits
from workbench.tasks.datafiles.binary import read_parquet, rows_of
from workbench.tasks.datafiles.table import Table, beyond

_HUB_SECONDS = 20
# Each split's usual names. The first that a source has is used.
_SPLITS = {"train": "train training", "validation": "validation valid val dev eval", "test": "test"}
_ADDRESS = re.compile(r"([^:]+)(?::([^:]*)(?::([^:]+))?)?")


class NamedSet(NamedTuple):
    """A `benchmark` is for evaluation alone, whatever its one split is called."""

    description: str
    address: str
    question: str
    answer: str | None
    benchmark: bool = False


NAMED = {
    "gsm8k": NamedSet("grade-school word problems", "openai/gsm8k:main", "question", "answer"),
    "math": NamedSet(
        "competition mathematics", "DigitalLearningGmbH/MATH-lighteval:default", "problem", None
    ),
    "dapo_math": NamedSet(
        "competition problems with whole answers", "open-r1/DAPO-Math-17k-Processed:en", "prompt", "solution"
    ),
    "math500": NamedSet("500 of MATH's test problems", "HuggingFaceH4/MATH-500", "problem", "answer", True),
    "aime24": NamedSet("the 30 problems of AIME 2024", "HuggingFaceH4/aime_2024", "problem", "answer", True),
    "amc23": NamedSet("40 problems of AMC 2023", "math-ai/amc23", "question", "answer", True),
}


def parts_of(address: str) -> tuple[str, str, str]:
    """Of `repository:configuration:split`, where the last two may be empty."""
    parts = _ADDRESS.fullmatch(address)
    return (parts[1], parts[2] or "", parts[3] or "") if parts else (address, "", "")


def usual_splits(names: Collection[str]) -> dict[str, str]:
    """By our name for it, each split that has a usual name."""
    found = {ours: [one for one in usual.split() if one in names] for ours, usual in _SPLITS.items()}
    return {ours: theirs[0] for ours, theirs in found.items() if theirs}


def splits_of(address: str) -> tuple[dict[str, Table], list[str]]:
    """The splits in use, and the names of the rest.

    A cached copy is used as it is, so that a run needs no network and its data does not move.
    """
    repository, configuration, split = parts_of(address)
    if (local := Path(repository).expanduser()).is_dir():
        loaded = _load(str(local), configuration)
        wanted, unused = _wanted(address, split, list(loaded))
        return {ours: _table(address, name, loaded[name]) for ours, name in wanted.items()}, unused
    folder = cache_dir() / "datasets" / f"{file_name(repository)}-{digest([repository, configuration])[:8]}"
    with locked(folder.with_suffix(".lock"), f"downloading {repository}"):
        if not folder.exists():
            _check_reachable(repository)
            say(f"Downloading {repository} (once).")
            with atomic(folder) as scratch:
                scratch.mkdir()
                for name, rows in _load(repository, configuration).items():
                    rows.to_parquet(scratch / f"{name}.parquet")
    tables = {}
    wanted, unused = _wanted(address, split, sorted(file.stem for file in folder.glob("*.parquet")))
    for ours, name in wanted.items():
        tables[ours] = read_parquet(folder / f"{name}.parquet")
        tables[ours].name = f"{repository}, split {name}"
    return tables, unused


def _wanted(address: str, split: str, names: list[str]) -> tuple[dict[str, str], list[str]]:
    if split and split not in names:
        raise WorkbenchError(f"{address}: {unknown('split', split, names)}")
    usual = usual_splits(names)
    if not split and not usual and len(names) != 1:
        repository, configuration, _ = parts_of(address)
        raise WorkbenchError(
            f"{address} has the splits {names}. Name one: {repository}:{configuration}:SPLIT"
        )
    if split or not usual:
        return {"": split or names[0]}, []
    return usual, [name for name in names if name not in usual.values()]


def _table(address: str, split: str, rows: Any) -> Table:
    if len(rows) > limits.MOST_ROWS:
        raise beyond(address, limits.MOST_ROWS, "rows")
    cells = rows_of(rows.with_format("arrow")[:])
    return Table(f"{parts_of(address)[0]}, split {split}", "row", cells, [*range(1, len(rows) + 1)])


def _check_reachable(repository: str) -> None:
    """Asked first, because `datasets` retries for minutes."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        hub.dataset_info(repository, timeout=_HUB_SECONDS)
    except errors.OfflineModeIsEnabled:
        pass  # `datasets` may have it in its own cache, and says at once if not.
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise WorkbenchError(
            f"{repository} is no file or folder in {Path.cwd()}, and the Hub has no data set of that name "
            "that you may read."
        ) from None
    except Exception as error:  # The Hub client lets its HTTP library's own errors through.
        raise _unreachable(repository, error) from None


def _load(repository: str, configuration: str) -> Any:
    import datasets

    bars_were_on = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        if any(Path(repository, mark).exists() for mark in ("dataset_dict.json", "state.json")):
            saved = datasets.load_from_disk(repository)
            return saved if isinstance(saved, dict) else {"train": saved}
        return datasets.load_dataset(repository, configuration or None)
    except ConnectionError as error:
        raise _unreachable(repository, error) from None
    except Exception as error:  # `datasets` raises all kinds for a layout that it cannot read.
        cause = " ".join(str(error.__cause__ or error).partition("Example of usage")[0].split())
        raise WorkbenchError(
            f"Cannot load {repository}: {cause:.300}"
            + f" Name one as in {repository}:NAME" * ("available configs" in cause or "Available:" in cause)
        ) from None
    finally:
        if bars_were_on:
            datasets.enable_progress_bars()


def _unreachable(repository: str, error: Exception) -> OfflineError:
    return OfflineError(
        f"The data set {repository} is not cached and the Hugging Face Hub cannot be reached "
        f"({type(error).__name__}). Connect, or give a local file as the task."
    )
