"""Share one machine's CPU threads and GPUs among the jobs that run at once."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

import psutil
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.progress import counted
from workbench.core.settings import Settings
from workbench.models.hardware import resolve_hardware
from workbench.sweeps.orders import Attempt, Order, Result
from workbench.sweeps.warm import ADDRESS, KernelServer


class Started(Protocol):
    def poll(self) -> Result | None: ...

    def stop(self) -> None: ...


class Pool(Protocol):
    """Where jobs run: a `Machine` or a cluster."""

    slots: int

    def describe(self) -> str: ...

    def check(self, settings: Settings) -> None:
        """Refuse a job that could never run here."""

    def start(self, order: Order, settings: Settings) -> Started | None:
        """None while there is no room for it."""

    def close(self) -> None: ...


class Machine:
    def __init__(self, jobs: int | None, runs_per_gpu: int, gpus: Sequence[str] | None = None) -> None:
        self.gpus, self.runs_per_gpu = list(visible_gpus() if gpus is None else gpus), runs_per_gpu
        self.slots = jobs or max(1, len(self.gpus) * runs_per_gpu)
        self.threads = threads_each([_cores()], self.slots)
        self._held: dict[Started, Counter[str]] = {}
        self._kernels: KernelServer | None = None

    def describe(self) -> str:
        return described(self.slots, self.threads, len(self.gpus), self.runs_per_gpu)

    def check(self, settings: Settings) -> None:
        check_sharing(settings, len(self.gpus), self.runs_per_gpu)
        # Asking a GPU about bf16 would hold some of its memory for the whole sweep.
        precision = "bf16" if settings.precision == "auto" else settings.precision
        resolved = resolve_hardware(settings.model_copy(update={"precision": precision}))
        check_sharing(resolved, len(self.gpus), self.runs_per_gpu)  # `auto` may have chosen vLLM.

    def start(self, order: Order, settings: Settings) -> Started | None:
        self._held = {one: gpus for one, gpus in self._held.items() if one.poll() is None}
        if (gpus := self.room_for(settings)) is None:
            return None
        # A lone job is left to choose its own threads.
        environment = thread_limits(self.threads) if self.slots > 1 else {}
        if gpus and ":" not in settings.device:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        # A forked process can use neither CUDA nor macOS's libraries, and Unsloth must be imported first.
        if sys.platform == "linux" and not self.gpus and settings.backend != "unsloth":
            self._kernels = self._kernels or KernelServer(environment)
            environment[ADDRESS] = self._kernels.address
        attempt = Attempt(order, environment)
        self._held[attempt] = gpus
        return attempt

    def room_for(self, settings: Settings) -> Counter[str] | None:
        """The places on each GPU that a job would take. One that spans several has them to itself."""
        used, count = sum(self._held.values(), Counter[str]()), gpus_wanted(settings, len(self.gpus))
        places = 1 if count == 1 else self.runs_per_gpu
        _, _, first = settings.device.partition(":")
        offered = self.gpus[int(first) :][:count] if first else sorted(self.gpus, key=used.__getitem__)
        free = [gpu for gpu in offered if used[gpu] + places <= self.runs_per_gpu][:count]
        fits = len(free) == count and len(self._held) < self.slots
        return Counter(dict.fromkeys(free, places)) if fits else None

    def close(self) -> None:
        if self._kernels:
            self._kernels.close()


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else list(map(str, range(count)))


def gpus_wanted(settings: Settings, present: int) -> int:
    on_gpu = settings.device.startswith("cuda") or (settings.device == "auto" and present > 0)
    return settings.devices * on_gpu


def check_sharing(settings: Settings, gpus: int, runs_per_gpu: int) -> None:
    """`gpus` is the most that one machine has."""
    if (wanted := gpus_wanted(settings, gpus)) > gpus:
        raise WorkbenchError(f"It needs {counted(wanted, 'GPU')} on one machine, and has {gpus}.")
    if wanted == 1 and settings.sampler == "vllm" and runs_per_gpu * settings.vllm_memory_share >= 1:
        raise WorkbenchError(
            f"{runs_per_gpu} runs on a GPU cannot each give vLLM {settings.vllm_memory_share:.0%} of it. "
            "Lower vllm_memory_share."
        )


def threads_each(cores: Sequence[int], slots: int) -> int:
    """The most with which `slots` jobs fit on machines of so many cores."""
    fitting = (one for one in range(1, max(cores) + 1) if sum(count // one for count in cores) >= slots)
    return max(fitting, default=1)


def thread_limits(threads: int) -> dict[str, str]:
    libraries = ("OMP", "MKL", "OPENBLAS", "RAYON")
    return {f"{library}_NUM_THREADS": str(threads) for library in libraries}


def described(slots: int, threads: int, gpus: int, runs_per_gpu: int) -> str:
    words = f"{slots} at a time, with {counted(threads, 'thread')} each"
    if gpus:
        words += f", and at most {runs_per_gpu} on each of {counted(gpus, 'GPU')}"
    return words + " (--runs-per-gpu allows more)" * (0 < gpus * runs_per_gpu < slots)


def _cores() -> int:
    """OMP_NUM_THREADS, where it is set, is the total to share."""
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(given):
        return int(given)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
