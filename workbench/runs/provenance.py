"""The software and hardware that a run was made with."""

import functools
import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from workbench.core.files import PACKAGE
from workbench.core.settings import Settings


def numerical_packages(settings: Settings) -> list[str]:
    """Name the packages whose version can change a run's result."""
    optional = {
        "unsloth": settings.backend == "unsloth",
        "vllm": settings.sampler == "vllm",
        "bitsandbytes": settings.load_in_4bit,
    }
    return ["torch", "transformers", "peft", "numpy", *(name for name, used in optional.items() if used)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def versions(*packages: str) -> dict[str, str]:
    return {package: _version(package) for package in packages}


# What this process imported stays as it is, whatever is installed later.
_version = functools.cache(metadata.version)


def environment(settings: Settings) -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "packages": versions("rl-workbench", *numerical_packages(settings), "pandas", "pyarrow"),
        "git_commit": _git_commit(),
        "hardware": {"system": platform.system(), "machine": platform.machine(), "cpus": os.cpu_count()},
    }


@functools.cache
def _git_commit() -> str | None:
    if not (PACKAGE.parent / ".git").exists():
        return None
    command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
