"""Paths in a manifest. On disk they name no home folder, and follow the run when it is moved or copied."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.core.privacy import replace_folder, shortened, without_home

# In a run's folder: what it needs of other runs, and its copy of a table that was given in memory.
INPUTS = "inputs"
_OWN_FOLDER = "$RUN"
# Text of the user's, which is no path and must come back as it is.
_VERBATIM = {"system_prompt", "prompt_template", "stop", "chat_template_kwargs", "task_columns", "source"}
# These are only read by people.
_TOLD = {"warnings", "error", "origin", "recomputed", "runs_dir", "root"}


def for_disk(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    beside = re.compile(rf"{re.escape(str(folder.parent))}(?=/[^/]+/{INPUTS}/)")

    def portable(text: str, is_told: bool) -> str:
        if is_told:
            return shortened(text)
        text = replace_folder(text, folder / INPUTS, f"{_OWN_FOLDER}/{INPUTS}")
        return without_home(beside.sub(f"{_OWN_FOLDER}/..", text))

    return dict(_mapped(manifest, portable))


def from_disk(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    def whole(text: str, _: bool) -> str:
        return text.replace(f"{_OWN_FOLDER}/../", f"{folder.parent}/").replace(
            f"{_OWN_FOLDER}/", f"{folder}/"
        )

    return dict(_mapped(manifest, whole))


def _mapped(value: Any, change: Callable[[str, bool], str], is_told: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key in _VERBATIM else _mapped(item, change, is_told or key in _TOLD)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_mapped(item, change, is_told) for item in value]
    return change(value, is_told) if isinstance(value, str) and "/" in value else value
