"""What this machine has, what `auto` will choose on it, and what to install."""

import os
import platform
import subprocess
from collections.abc import Iterator
from importlib import metadata

import torch
from packaging.requirements import Requirement

from workbench.core.errors import WorkbenchError
from workbench.launch import memory
from workbench.launch.request import as_method
from workbench.launch.settings import resolve_settings
from workbench.models.fast.cpu.compiler import has_compiler
from workbench.models.hardware import INSTALL, has_bf16, installed, resolve_hardware
from workbench.tasks.code.sandbox import Sandbox

_CORE = ("rl-workbench", "torch", "transformers", "peft", "huggingface-hub")
_OPTIONAL = {
    "unsloth": "backend unsloth",
    "vllm": "sampler vllm",
    "bitsandbytes": "load_in_4bit and adamw_8bit",
}
# By CUDA's major version.
_OLDEST_DRIVERS = {"12": 525, "13": 580}


def examine() -> Iterator[tuple[str, str]]:
    """Pairs of subject and finding. No back end is imported."""
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    if os.name != "posix":
        yield (
            "system",
            "not supported: sweeps and symbolic answers need Linux or macOS. On Windows, use WSL 2",
        )
    for package in _CORE:
        yield package, metadata.version(package)
    yield from _devices()
    yield "C compiler", "found" if has_compiler() else "none with OpenMP, so sampling on the CPU is slower"
    yield "code sandbox", _sandbox()
    for package, purpose in _OPTIONAL.items():
        try:
            yield package, "; ".join([metadata.version(package), *_conflicts(package)])
        except metadata.PackageNotFoundError:
            yield package, f"not installed. For {purpose}: {INSTALL[package]}"
    chosen = resolve_hardware(resolve_settings({"preset": "small"}))
    names = ("device", "precision", "backend", "sampler")
    yield "auto, with LoRA", ", ".join(f"{name} {getattr(chosen, name)}" for name in names)
    sampler = "vllm" if installed("vllm") else "builtin"
    preset = resolve_settings({"preset": "gpu", "device": "cuda", "sampler": sampler})
    yield "gpu preset", f"grpo takes {memory.described(as_method('grpo'), preset)}"
    yield "", f"any method takes {memory.described(None, preset)}"


def _sandbox() -> str:
    try:
        Sandbox().check()
    except WorkbenchError as error:
        return str(error)
    return "bubblewrap works"


def _devices() -> Iterator[tuple[str, str]]:
    bf16 = "with" if has_bf16("cpu") else "no"
    yield "cpu", f"{os.cpu_count()} cores, {torch.get_num_threads()} threads in use, {bf16} bf16"
    if torch.backends.mps.is_available():
        yield "mps", "available"
    for index in range(torch.cuda.device_count()):
        try:
            gpu = torch.cuda.get_device_properties(index)
        except RuntimeError as error:  # Counting GPUs works under any driver, and using them does not.
            yield "cuda", _unusable(error)
            return
        yield (
            f"cuda:{index}",
            f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, capability {gpu.major}.{gpu.minor}",
        )
    if not torch.cuda.device_count():
        built = (
            "no GPU is visible" if torch.version.cuda else "this torch has no CUDA. For a GPU: make setup-gpu"
        )
        yield "cuda", built


def _unusable(error: RuntimeError) -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        found = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30
        ).stdout.split()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        found = "unknown"
    cuda = torch.version.cuda or ""
    needed = _OLDEST_DRIVERS.get(cuda.partition(".")[0])
    need = f" This torch is built for CUDA {cuda}, which needs driver {needed} or later." if needed else ""
    return f"a GPU is present, but torch cannot use it. The driver is {found}.{need} Torch says: {error}"


def _conflicts(package: str) -> Iterator[str]:
    for requirement in map(Requirement, metadata.requires(package) or ()):
        name = requirement.name.replace("_", "-")
        applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if applies and name in _CORE and not requirement.specifier.contains(metadata.version(name), True):
            yield f"it needs {name}{requirement.specifier}: make setup-gpu"
