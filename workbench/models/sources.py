"""Find a model on disk, on the Hub or in a run, and say exactly which weights it holds."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.core.errors import OfflineError, WorkbenchError
from workbench.core.files import cache_dir, digest, digest_files
from workbench.runs.lineage import REWARD_FILE, is_run, recipe_of, run_and_step
from workbench.runs.places import INPUTS
from workbench.runs.run import TRAINED_ON, Run
from workbench.runs.store import checkpoint_at

# No pickled weights, and Python only if it is asked for: neither is safe to load.
_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_HUB_SECONDS = 20
BRINGS_CODE = "brings Python code of its own, which would run with all of your rights."


@dataclass(frozen=True)
class Source:
    """A folder of weights. An adapter, or a run's checkpoint, names the `base` that it applies to.

    Only a checkpoint has a `recipe`, which is alike for every seed of its run.
    """

    folder: Path
    identity: str
    base: "Source | None" = None
    recipe: str | None = None
    # Whether code that comes with it, or with its base, may run.
    is_trusted: bool = False

    @property
    def run(self) -> Run | None:
        return Run(self.folder.parent.parent) if self.recipe else None

    @property
    def holds_a_reward_model(self) -> bool:
        return (self.folder / REWARD_FILE).exists()


def locate(model: str, *, download: bool = True, trust: bool = False) -> Source:
    """Find a model. With `trust`, any code that it brings may run, provided that `allow_code` has seen it."""
    source = _located(model, download, trust)
    if source.is_trusted and not _permit_for(source).exists():
        raise WorkbenchError(
            f"{model} {BRINGS_CODE} A stored run asks for that, but nobody has on this machine. If you trust "
            f"it, run this once: workbench evaluate {shlex.quote(model)} -p trust_remote_code true"
        )
    return source


def allow_code(model: str) -> None:
    """Note that the user trusts this model's code. A run's word is not enough: runs are passed on."""
    if (source := _located(model, True, True)).is_trusted:
        _permit_for(source).parent.mkdir(parents=True, exist_ok=True)
        _permit_for(source).touch()


def _permit_for(source: Source) -> Path:
    return (
        _permit_for(source.base) if source.run and source.base else cache_dir() / "trusted" / source.identity
    )


def _brings_code(folder: Path) -> bool:
    configs = filter(Path.exists, (folder / "config.json", folder / "tokenizer_config.json"))
    return any(b'"auto_map"' in config.read_bytes() for config in configs)


def _located(model: str, download: bool, trust: bool) -> Source:
    if is_run(model):
        return checkpoint_of(*run_and_step(model), download=download)
    folder, patterns = Path(model).expanduser(), _PATTERNS + ["*.py"] * trust
    if folder.is_dir():
        patterns = patterns if _brings_code(folder) else _PATTERNS
        identity = digest_files(file for pattern in patterns for file in folder.glob(pattern))
    else:
        folder = _from_hub(model, download, patterns)
        identity = folder.name  # A snapshot is named after its commit.
    if not _is_complete(folder):
        raise WorkbenchError(f"{model} holds no complete model or adapter in safetensors format.")
    adapter = folder / "adapter_config.json"
    if not adapter.exists():
        return Source(folder, identity, is_trusted=trust and _brings_code(folder))
    try:
        config = json.loads(adapter.read_bytes())
        name = config["base_model_name_or_path"]
        is_pinned = config.get("revision") and not Path(name).expanduser().is_dir()
        base = _located(f"{name}@{config['revision']}" if is_pinned else name, download, trust)
    except (KeyError, TypeError, json.JSONDecodeError):
        raise WorkbenchError(f"{adapter} must name its base model in base_model_name_or_path.") from None
    return Source(folder, digest([identity, base.identity]), base, is_trusted=base.is_trusted)


def checkpoint_of(run: Run, step: int, start: Source | None = None, *, download: bool = True) -> Source:
    """Locate a run's weights at a step. `start` is the model that the run began with, if that is known."""
    start = start or start_of(run, download)
    if (folder := checkpoint_at(run.path, step)) is None:
        return start
    weights = digest_files(filter(Path.exists, (folder / "weights.safetensors", folder / REWARD_FILE)))
    scale = [run.weights_settings.resolved_lora_alpha, *["rslora"] * run.weights_settings.use_rslora]
    return Source(
        folder, digest([weights, start.identity, *scale]), start, recipe_of(run, step), start.is_trusted
    )


def refuse_merging_4bit(run: Run) -> None:
    if run.settings.load_in_4bit:
        raise WorkbenchError(
            f"{run.path.name} was trained on 4-bit weights: merging would change it. "
            "To train it further, set continue_adapter and load_in_4bit."
        )


def start_of(run: Run, download: bool = True) -> Source:
    """Locate the very weights that the run began with."""
    for name in _names_of_the_start(run):
        source = locate(name, download=download, trust=run.settings.trust_remote_code)
        if source.identity == run.info["determinants"]["model"]:
            return source
    raise WorkbenchError(
        f"The model {run.settings.model} here is not the one that {run.path.name} used: its weights differ. "
        + (
            "Built-in models differ from one processor to another."
            if run.settings.builds_model
            else "Put it back."
        )
    )


def _names_of_the_start(run: Run) -> Iterator[str]:
    if run.settings.builds_model:
        yield from map(str, built_models(run))
        return
    yield run.settings.model
    # Format 1 named another run by its folder, and that run may have gone on since.
    if is_run(run.settings.model):
        parent = run_and_step(run.settings.model)[0]
        yield from (f"{parent.path}#{step}" for step in parent.checkpoint_steps)


def _is_complete(folder: Path) -> bool:
    if (folder / "adapter_config.json").exists():
        return (folder / "adapter_model.safetensors").exists()
    index = folder / "model.safetensors.index.json"
    weights = (
        json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    )
    return all((folder / name).exists() for name in {"config.json", *weights})


def _from_hub(model: str, download: bool, patterns: list[str]) -> Path:
    """Download a model, which is `NAME` or `NAME@REVISION`.

    A cached copy is used as it is, so that a run needs no network and its model does not move.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors, utils

    name, revision = name_and_revision(model)
    try:
        utils.validate_repo_id(name)
    except errors.HFValidationError:
        raise WorkbenchError(f"The model {name!r} is neither a folder nor a Hub name.") from None
    files: dict[str, Any] = {
        "allow_patterns": [*patterns, TRAINED_ON],
        "ignore_patterns": ["*/*"],
    }
    try:
        cached = Path(hub.snapshot_download(name, revision=revision, local_files_only=True, **files))
        lacks_code = "*.py" in patterns and download and _brings_code(cached) and not any(cached.glob("*.py"))
        if _is_complete(cached) and any(cached.glob("tokenizer*")) and not lacks_code:
            return cached
    except OSError:
        pass
    if not download:
        raise OfflineError(f"{name} has not been downloaded.")
    try:
        # Asked first because the download itself waits for ever on a network that drops packets.
        info = hub.model_info(name, revision=revision, timeout=_HUB_SECONDS)
        listed = [file.rfilename for file in info.siblings or ()]
        config = next((file for file in listed if file in ("config.json", "adapter_config.json")), None)
        # A mirror's listing can name a later commit than the one whose files it holds.
        commit = (
            Path(hub.hf_hub_download(name, config, revision=revision)).parent.name if config else revision
        )
        return Path(hub.snapshot_download(name, revision=commit, **files))
    except errors.RevisionNotFoundError:
        raise WorkbenchError(f"{name} has no branch, tag or commit {revision!r}.") from None
    except errors.RepositoryNotFoundError:
        raise WorkbenchError(
            f"The model {name!r} is not a folder, and the Hub has none of that name that you may read."
        ) from None
    except Exception as error:  # The Hub client lets its HTTP library's own errors through.
        raise OfflineError(
            f"{name} is not cached and the Hugging Face Hub cannot be reached ({type(error).__name__}). "
            "Connect, or give a local folder as the model."
        ) from None


def name_and_revision(model: str) -> tuple[str, str | None]:
    name, _, revision = model.partition("@")
    return name, revision or None


def built_models(run: Run) -> list[Path]:
    """List where the built-in model that the run began with may be. Format 1 left it in the cache."""
    name = run.settings.model
    return list(filter(Path.is_dir, [run.path / INPUTS / name, *cache_dir().glob(f"{name}-*")]))
