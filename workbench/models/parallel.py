"""Data parallelism: one run's model work, shared among this process and a replica on each further device.

Only this process runs the method, so stages written in a notebook need not travel. Replicas sample, and
run forward and backward passes. Token ids and log-probs go through pipes; weights and gradients through
torch.distributed.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.collective import Collective
from workbench.models.policy import Backward, MicroBatches, Policy
from workbench.models.reader import Scores
from workbench.models.sampling import Request, Sample
from workbench.models.sources import Source
from workbench.runs.settings import Settings


class ParallelPolicy(Policy):
    """Every operation begins by sending the weights, so that no replica can be stale."""

    def __init__(self, source: Source, settings: Settings, instruction: str = "") -> None:
        with ExitStack() as held:
            meeting = str(Path(held.enter_context(tempfile.TemporaryDirectory()), "meeting"))
            threads = max(1, torch.get_num_threads() // settings.devices)
            held.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            self._replicas = []
            for rank in range(1, settings.devices):
                self._replicas.append(replica := _Replica(rank, settings, threads))
                held.callback(replica.stop)
                own = settings.model_dump() | {"device": settings.device.partition(":")[0]}
                replica.send("load", source=asdict(source), settings=own)
            super().__init__(source, settings, instruction)
            for replica in self._replicas:
                replica.receive()
                replica.send("join", meeting=meeting, rank=replica.rank)
            self._collective = Collective(meeting, 0, settings.devices, list(self.trainable().values()))
            self._wait()
            self._held = held.pop_all()

    def remember(self, on: bool) -> None:
        for replica in self._replicas:
            replica.send("remember", on=on)
        super().remember(on)

    def sample(self, request: Request) -> list[Sample]:
        if not request.prompts or self._blend:
            return super().sample(request)
        self._together("share_weights")
        *others, own = map(request.part, self._shares(len(request.prompts)))
        for replica, part in zip(self._replicas, others, strict=True):
            draws = {"draws": base64.b64encode(part.draws.tobytes()).decode(), "limit": part.draws.shape[1]}
            replica.send("sample", **part._asdict() | draws)
        last = super().sample(own)
        drawn = [one for replica in self._replicas for one in replica.receive()]
        return [Sample._make(tuple(x) if isinstance(x, list) else x for x in one) for one in drawn] + last

    def logprobs(self, micro_batches: MicroBatches, *, reference: bool = False, mean: bool = False) -> Tensor:
        self._together("share_weights")
        *others, own = (micro_batches[share] for share in self._shares(len(micro_batches)))
        for replica, part in zip(self._replicas, others, strict=True):
            replica.send("logprobs", micro_batches=part, reference=reference, mean=mean)
        last = super().logprobs(own, reference=reference, mean=mean)
        return torch.cat([*(torch.tensor(replica.receive()) for replica in self._replicas), last])

    def backpropagate(self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool) -> None:
        self._together("share_weights")
        for start in range(0, len(micro_batches), self.settings.devices):
            *others, own = range(len(micro_batches))[start : start + self.settings.devices]
            jobs = list(zip(self._replicas, others, strict=False))
            for replica, index in jobs:
                replica.send("forward", rows=micro_batches[index], entropy=entropy)
            scores = self.scores(micro_batches[own], entropy=entropy)
            replies = [replica.receive() for replica, _ in jobs]
            for (replica, index), reply in zip(jobs, replies, strict=True):
                scores_there = [torch.tensor(values) for values in reply]
                leaves = [part.requires_grad_() for part in scores_there[:2]]
                backward(index, Scores(*scores_there))
                gradients = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
                replica.send("backward", gradients=[gradient.tolist() for gradient in gradients])
            backward(own, scores)
        self._together("sum_gradients")

    def close(self) -> None:
        del self._collective
        self._held.close()
        super().close()

    def _together(self, operation: str) -> None:
        # A replica that has failed must be heard now, or the collective would wait for it.
        self._wait()
        for replica in self._replicas:
            replica.send(operation)
        try:
            getattr(self._collective, operation)()
        except RuntimeError:
            # One that has left knows the cause. The others are waiting for this process, and say nothing.
            for replica in filter(_Replica.has_left, self._replicas):
                replica.receive()
            raise
        self._wait()

    def _wait(self) -> None:
        for replica in self._replicas:
            replica.receive()

    def _shares(self, count: int) -> Iterator[slice]:
        parts = self.settings.devices
        return (slice(count * part // parts, count * (part + 1) // parts) for part in range(parts))


class _Replica:
    def __init__(self, rank: int, settings: Settings, threads: int) -> None:
        self.rank, self._unanswered = rank, 0
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        kind, _, first = settings.device.partition(":")
        if kind == "cuda":
            # Each sees one GPU, because Unsloth and vLLM take the first that they see.
            visible: Sequence[Any] = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
            visible = visible if visible[0] else range(torch.cuda.device_count())
            environment["CUDA_VISIBLE_DEVICES"] = str(visible[int(first or 0) + rank])
        command = [sys.executable, "-P", "-m", "workbench.models.replica"]
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True)

    def send(self, operation: str, **arguments: Any) -> None:
        try:
            print(json.dumps([operation, arguments], default=os.fspath), file=self._process.stdin, flush=True)
        except BrokenPipeError:
            self._unanswered += 1
            self.receive()
        self._unanswered += 1

    def receive(self) -> Any:
        """The reply to the last message."""
        reply = None
        while self._unanswered:
            self._unanswered -= 1
            if not (line := self._process.stdout.readline()):
                raise WorkbenchError(
                    f"The process for device {self.rank} ended with code {self._process.wait()}. "
                    "If the system stopped it for want of memory, lower devices or micro_batch_tokens."
                )
            error, reply = json.loads(line)
            if error:
                raise WorkbenchError(f"On device {self.rank}: {error}")
        return reply

    def has_left(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return self._process.poll() is not None

    def stop(self) -> None:
        """It leaves by itself when its pipe closes, as it also does if this process is killed."""
        with suppress(OSError):
            self._process.stdin.close()
        self._process.stdout.close()
        if not self.has_left():
            self._process.kill()
            self._process.wait()
