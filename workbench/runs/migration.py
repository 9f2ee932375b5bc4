"""Read what format 1 stored as format 2. Nothing on disk is changed."""

from pathlib import Path
from typing import Any

_TASKS_OF_FORMAT_1 = {"countdown", "countdown_easy", "cliff", "arithmetic", "sums", "sums_confidence"}
_TASKS_OF_FORMAT_1 |= {
    "think2sql",
    "schema_rl",
    "swe_rl",
    "grid",
    "search",
    "calculator",
    "bandit",
    "sentiment",
}
_RENAMED_MEMORY = {"shelves": "stored"}
_RENAMED_KINDS = {"Shelf": "stored_samples"}


def manifest_from_format_1(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Keep the pools that the run had, and find the runs beside it wherever they have moved together."""
    settings, method = dict(manifest["settings"]), manifest["method"]
    tasks = {name: settings[name].split("+") for name in ("task", "eval_task") if settings.get(name)}
    has_a_table = any(part.strip() not in _TASKS_OF_FORMAT_1 for parts in tasks.values() for part in parts)
    if has_a_table and manifest.get("origin", {}).get("kind") != "imported":
        settings["split_version"] = 1
    for name, parts in tasks.items():
        settings[name] = "+".join(_found_again(part, folder) if ".tasks" in part else part for part in parts)
    for name in settings.keys() & {"model", "reference"}:
        settings[name] = _found_again(settings[name], folder)
    if settings.get("rewards"):
        settings["rewards"] = [_found_again(name, folder) for name in settings["rewards"]]
    hyperparameters = {name: _found_again(value, folder) for name, value in method["hyperparameters"].items()}
    return manifest | {"settings": settings, "method": method | {"hyperparameters": hyperparameters}}


def _found_again(name: Any, folder: Path) -> Any:
    """Follow a path to where it has moved with the run.

    Format 1 named other runs and copied tables by full paths.
    """
    if not isinstance(name, str) or not name.startswith("/"):
        return name
    old = Path(name)
    new = folder.parent / ".tasks" / old.name if old.parent.name == ".tasks" else folder.parent / old.name
    was_moved = not Path(name.partition("#")[0]).exists() and Path(str(new).partition("#")[0]).exists()
    return str(new) if was_moved else name


def state_from_format_1(state: dict[str, Any], manifest: dict[str, Any]) -> dict[str, Any]:
    """Convert a checkpoint's state.

    Format 1 filed a stage's memory under its class, and named the step at which the sampler caught up.
    """
    owners = {f"{stage['role']}.{stage['name']}": stage["from"] for stage in manifest["method"]["stages"]}
    stages = [
        {
            "role": key.partition(".")[0],
            "method": owners.get(key.rstrip("'"), ""),
            "memory": {
                _RENAMED_MEMORY.get(name, name) if key.startswith("rollout.") else name: _renamed(value)
                for name, value in memory.items()
            },
        }
        for key, memory in state["stages"].items()
    ]
    return state | {"stages": stages, "sampler_version": state["sampler_synced"] - 1}


def _renamed(encoded: Any) -> Any:
    match encoded:
        case [str(kind), dict() as fields] if kind in _RENAMED_KINDS:
            return [_RENAMED_KINDS[kind], fields]
        case list():
            return list(map(_renamed, encoded))
    return encoded
