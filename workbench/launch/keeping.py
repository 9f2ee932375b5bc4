"""A run keeps what it needs of other runs, so that extending, moving or deleting those cannot harm it."""

from pathlib import Path
from typing import Any

from workbench.core.files import atomic, digest, share
from workbench.launch import trained_on
from workbench.runs.lineage import REWARD_FILE, is_run, run_and_step
from workbench.runs.places import INPUTS
from workbench.runs.run import FORMAT_VERSION
from workbench.runs.store import checkpoint_at
from workbench.runs.writer import write_manifest
from workbench.tasks.names import names_in


def with_inputs_kept(folder: Path, manifest: dict[str, Any], built: Path | None = None) -> dict[str, Any]:
    """Copy the run's inputs into its folder, and return a manifest that names the copies.

    `built` is its built-in model, if any.
    """
    inputs, settings = folder.resolve() / INPUTS, dict(manifest["settings"])

    def kept(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(kept, name))
        return _kept_run(inputs, name) if isinstance(name, str) and is_run(name) else name

    if built:
        _kept_file(built, inputs / settings["model"])
    settings |= {name: kept(settings.get(name)) for name in ("model", "reference", "teacher", "rewards")}
    method = manifest["method"] | {
        "hyperparameters": {
            name: kept(value) for name, value in manifest["method"]["hyperparameters"].items()
        }
    }
    changes = {"settings": with_tables_kept(folder, settings), "method": method}
    if lineage := manifest.get("lineage"):
        changes["lineage"] = lineage | {
            "runs": {role: kept(names) for role, names in lineage["runs"].items()}
        }
    return manifest | changes


def with_tables_kept(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Copy tables that were given in memory into the run's folder, and return settings that name them."""

    def kept(name: str) -> str:
        path = Path(name)
        is_a_copy = path.parent.name == ".tasks" or (
            path.parent.name == INPUTS and is_run(str(path.parent.parent))
        )
        return str(_kept_file(path, folder.resolve() / INPUTS / path.name)) if is_a_copy else name

    named = (name for name in ("task", "eval_task") if settings[name])
    return settings | {name: "+".join(map(kept, names_in(settings[name]))) for name in named}


def _kept_file(source: Path, target: Path) -> Path:
    if not target.exists():
        with atomic(target) as scratch:
            share(source, scratch)
    return target


def _kept_run(inputs: Path, name: str) -> str:
    """Make a run folder that holds only one checkpoint's weights, and what those apply to."""
    run, step = run_and_step(name)
    copy = inputs / digest([run.info["identity"], run.info["created"], step])[:10] / run.path.name
    if not copy.exists():
        with atomic(copy) as scratch:
            scratch.mkdir()
            checkpoint = checkpoint_at(run.path, step)
            for file in (checkpoint / own for own in ("weights.safetensors", REWARD_FILE) if checkpoint):
                if file.exists():
                    share(file, scratch / file.relative_to(run.path))
            trained_on.write_hashes(scratch, trained_on.of_run(run))
            settings = dict(run.info["settings"])
            if is_run(settings["model"]):
                settings["model"] = _kept_run(scratch.resolve() / INPUTS, settings["model"])
            elif (built := run.path / INPUTS / settings["model"]).is_dir() and run.settings.builds_model:
                share(built, scratch / INPUTS / settings["model"])
            facts = {"format_version": FORMAT_VERSION, "last_step": run.last_step, "settings": settings}
            write_manifest(scratch, run.info | facts)
    is_the_end = (
        step == run.result_step and run.info["status"] == "finished" and not name.endswith(f"#{step}")
    )
    return str(copy) if is_the_end else f"{copy}#{step}"
