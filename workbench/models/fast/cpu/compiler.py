"""Compile the kernels for one shape of model and this machine's processor, once."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench.core.files import atomic, cache_dir, digest, digest_files

LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)
_FLAGS = ["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
_FOLDER = Path(__file__).parent


class Variant(NamedTuple):
    """The size of an attention head, the queries that share a key head, and the floats in a vector.

    With `tiles`, products run on Intel's AMX.
    """

    head: int
    group: int
    lanes: int
    bf16: bool = False
    tiles: bool = False


def compiled(variant: Variant) -> Any:
    """The library, or None where there is no C compiler with OpenMP."""
    return _compiled(variant, os.environ.get("CC") or "cc")


def has_compiler() -> bool:
    return compiled(Variant(64, 1, LANES)) is not None


@functools.cache
def _compiled(variant: Variant, compiler: str) -> Any:
    command = [*shlex.split(compiler), *_FLAGS]
    command += [f"-D{name.upper()}={value:d}" for name, value in variant._asdict().items()]
    if variant.lanes == 16 and platform.machine() == "x86_64":
        command.append("-mprefer-vector-width=512")
    try:
        # The macros name each instruction set, so machines that share a cache get libraries of their own.
        macros = _output_of([*command, "-dM", "-E", "-x", "c", os.devnull])
        sources = digest_files(sorted(_FOLDER.glob("*.[ch]")))
        library = cache_dir() / f"kernels-{digest([command, macros, platform.libc_ver(), sources])[:16]}.so"
        if not library.exists():
            with atomic(library) as scratch:
                _output_of([*command, *map(str, sorted(_FOLDER.glob("*.c"))), "-o", str(scratch), "-lm"])
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.SubprocessError):
        return None


def _output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
