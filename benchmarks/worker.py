"""What both sides of the benchmark share: the job, the reward, and the turn-taking with the driver."""

import json
import os
import resource
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    model: str
    task: str
    prompts_per_step: int
    samples_per_prompt: int
    max_new_tokens: int
    lora_rank: int
    steps_per_round: int
    trains: bool
    device: str
    precision: str
    method: str = "grpo"
    rounds: int = 1
    learning_rate: float = 1e-5
    # One side's own settings.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return self.rounds * self.steps_per_round


def untied(correct: list[bool], samples_per_prompt: int) -> list[float]:
    """Rewards that differ within every group, none equal to its mean, so that no episode can be skipped."""
    return [right + 0.5 ** (row % samples_per_prompt + 1) for row, right in enumerate(correct)]


def move_adapter(weights: dict[str, Any]) -> None:
    """The same on both sides. With an adapter of zeros, any code would give a DPO loss of ln 2."""
    import torch

    for name, weight in weights.items():
        generator = torch.Generator().manual_seed(zlib.crc32(name.partition("layers.")[2].encode()))
        weight.data.copy_(0.01 * torch.randn(weight.shape, generator=generator))


class Turns:
    """Reads the job, then reports each round and sleeps until the driver asks for the next."""

    def __init__(self) -> None:
        self._replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries print.
        self.job = Job(**json.loads(sys.stdin.readline()))
        self._steps = self._tokens = 0
        self._started = self.sampling_seconds = 0.0
        # Counted once the round's time has been taken.
        self.operations: list[Callable[[], float]] = []
        self.loss: float | None = None

    def ready(self) -> None:
        self._reply({})

    def step_done(self, tokens: int) -> None:
        import torch

        self._steps, self._tokens = self._steps + 1, self._tokens + tokens
        if self._steps % self.job.steps_per_round:
            return
        if self.job.device.startswith("cuda"):
            torch.cuda.synchronize()
            peak = torch.cuda.max_memory_allocated()
        else:
            peak = peak_resident_bytes()
        seconds = time.perf_counter() - self._started
        self._reply(
            {
                "tokens": self._tokens,
                "seconds": seconds,
                "sampling_seconds": self.sampling_seconds,
                "operations": sum(count() for count in self.operations),
                "peak_bytes": peak,
                "loss": self.loss,
            }
        )

    def _reply(self, values: dict[str, Any]) -> None:
        print(json.dumps(values), file=self._replies, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self.sampling_seconds, self.operations = 0.0, []
        self._tokens, self._started = 0, time.perf_counter()


def peak_resident_bytes() -> int:
    # On Linux, ru_maxrss also counts the parent's size at the fork.
    if sys.platform == "linux":
        with open("/proc/self/status", encoding="utf-8") as status:  # noqa: PTH123
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
