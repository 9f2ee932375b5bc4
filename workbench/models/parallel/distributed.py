"""Data parallelism. Every device runs each of a host's operations together, on its share of the rows.

Only the first process runs the method's stages, rewards and environments. Those may be written in a notebook,
keep state or cost money, so they are neither copied nor repeated. It announces each operation to the others.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from workbench.core.episode import Sample
from workbench.core.errors import WorkbenchError
from workbench.core.settings import Settings
from workbench.models.builtin.reader import Scores
from workbench.models.hardware import memory_for
from workbench.models.host import Host
from workbench.models.parallel.devices import Devices
from workbench.models.protocols import Backward, MicroBatches, Request
from workbench.models.sources import Source

T = TypeVar("T")
_SECONDS_TO_LEAVE = 5


class DistributedHost(Host):
    """Every operation begins by sharing the weights that are in the network, so no device can be stale."""

    devices: Devices
    # Tells the other devices to make the same call. It does nothing on those.
    announce: Callable[..., AbstractContextManager[None]]

    def freeze(self, names: Sequence[str]) -> None:
        with self.announce("freeze", names):
            super().freeze(names)

    def remember(self, on: bool) -> None:
        with self.announce("remember", on):
            super().remember(on)

    def sample(self, request: Request, stops: Sequence[str]) -> list[Sample]:
        with self.announce("sample", request, stops):
            self._share_weights()
            own = request.part(self.devices.share_of(len(request.prompts)))
            return list(chain.from_iterable(on_each(self.devices, partial(super().sample, own, stops))))

    def logprobs(self, micro_batches: MicroBatches, temperature: float, mean: bool, adapted: bool) -> Tensor:
        with self.announce("logprobs", micro_batches, temperature, mean, adapted):
            self._share_weights()
            own = micro_batches[self.devices.share_of(len(micro_batches))]
            return torch.cat(
                on_each(self.devices, partial(super().logprobs, own, temperature, mean, adapted))
            )

    def backpropagate(self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool) -> None:
        """Take the loss on the first device, between a forward and a backward pass on all of them."""
        for start in range(0, len(micro_batches), self.devices.size):
            gradients = []
            passes = self.forward(micro_batches[start : start + self.devices.size], entropy, start == 0)
            for index, outputs in enumerate(passes, start):
                leaves = [output.requires_grad_() for output in outputs[:2]]
                backward(index, Scores(*outputs))
                gradients.append(
                    [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
                )
            self.backward(gradients)
        self.sum_gradients()

    def forward(self, micro_batches: MicroBatches, entropy: bool, is_first: bool) -> list[Sequence[Tensor]]:
        """Give each device one of the micro-batches. It keeps the graph for `backward`."""
        self._outputs: list[Tensor] = []

        def own_pass() -> list[Tensor]:
            for rows in micro_batches[self.devices.rank :][:1]:
                scores = self.scores(rows, self.settings.temperature, entropy=entropy)
                self._outputs = [part for part in scores if part is not None]
            return [output.detach() for output in self._outputs]

        with self.announce("forward", micro_batches, entropy, is_first):
            if is_first:
                self._share_weights()
            return list(on_each(self.devices, own_pass)[: len(micro_batches)])

    def backward(self, gradients: Sequence[Sequence[Tensor]]) -> None:
        def own_pass() -> None:
            for own in gradients[self.devices.rank :][:1]:
                torch.autograd.backward(self._outputs[:2], own)

        with self.announce("backward", gradients):
            on_each(self.devices, own_pass)

    def sum_gradients(self) -> None:
        with self.announce("sum_gradients"):
            self.devices.sum_gradients(list(self.weights.values()))

    def _share_weights(self) -> None:
        if not self.is_frozen:
            self.devices.share_weights(list(self.weights.values()))


def on_each(devices: Devices, work: Callable[[], T]) -> list[T]:
    """Do each device's `work`, and gather the results. If any fails, all do, so that none is left waiting."""
    result, failure = None, None
    try:
        with memory_for("training"):
            result = work()
    except Exception as error:
        failure = error
    said = failure and (str(failure) if isinstance(failure, WorkbenchError) else repr(failure))
    outcomes = devices.gather((said, result))
    if failure:
        raise failure
    for rank, (said, _) in enumerate(outcomes):
        if said:
            raise WorkbenchError(f"On device {rank}: {said}")
    return [result for _, result in outcomes]


def load_on_each(
    devices: Devices, source: Source, settings: Settings, options: Mapping[str, bool]
) -> DistributedHost:
    hosts = []
    on_each(devices, lambda: hosts.append(DistributedHost(source, settings, **options)))
    hosts[0].devices, hosts[0].announce = devices, lambda *call: nullcontext()
    return hosts[0]


class Replicas:
    """The first process's hold on the others."""

    def __init__(self, settings: Settings) -> None:
        self._hosts_made, self._processes = 0, list[subprocess.Popen[bytes]]()
        # An interrupt leaves the others in the middle of an operation, where they hear nothing more.
        self._are_in_step = True
        with ExitStack() as held:
            meeting = str(Path(held.enter_context(tempfile.TemporaryDirectory()), "meeting"))
            held.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(1, torch.get_num_threads() // settings.devices))
            held.callback(self._stop)
            self._processes += (_started(meeting, rank, settings) for rank in range(1, settings.devices))
            store = torch.distributed.FileStore(meeting, settings.devices)
            # Joining would wait for ever for one that could not start.
            while not store.check([f"started {rank}" for rank in range(1, settings.devices)]):
                self._check_alive(0.05)
            self._devices = Devices(store, 0, settings.devices)
            self._held = held.pop_all()

    def load(self, source: Source, settings: Settings, options: Mapping[str, bool]) -> DistributedHost:
        # Each of the others sees only its own GPU.
        theirs = settings.model_copy(update={"device": settings.device.partition(":")[0]})
        described = json.dumps([asdict(source), theirs.model_dump(), options], default=os.fspath)
        with self._announce(None, "load", described):
            host = load_on_each(self._devices, source, settings, options)
        host.announce = partial(self._announce, self._hosts_made)
        self._hosts_made += 1
        return host

    @contextmanager
    def _announce(self, *call: Any) -> Iterator[None]:
        try:
            if self._are_in_step:
                self._devices.broadcast(call)
            yield
        except KeyboardInterrupt:
            self._are_in_step = False
            raise
        except RuntimeError:
            self._check_alive(_SECONDS_TO_LEAVE)
            raise

    def _check_alive(self, seconds: float) -> None:
        for rank, process in enumerate(self._processes, start=1):
            with suppress(subprocess.TimeoutExpired):
                raise WorkbenchError(
                    f"The process for device {rank} ended with code {process.wait(seconds)}. "
                    "If the system stopped it for want of memory, lower devices or micro_batch_tokens."
                )

    def _stop(self) -> None:
        """Close each process's stdin, which makes it leave, as it also would if this process were killed."""
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=_SECONDS_TO_LEAVE)
            process.kill()
            process.wait()

    def close(self) -> None:
        self._held.close()


def _started(meeting: str, rank: int, settings: Settings) -> "subprocess.Popen[bytes]":
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    kind, _, first = settings.device.partition(":")
    if kind == "cuda":
        # Each sees one GPU, because Unsloth and vLLM take the first that they see.
        visible: Sequence[Any] = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
        visible = visible if visible[0] else range(torch.cuda.device_count())
        environment["CUDA_VISIBLE_DEVICES"] = str(visible[int(first or 0) + rank])
    command = [
        sys.executable,
        "-P",
        "-m",
        "workbench.models.parallel.replica",
        meeting,
        str(rank),
        str(settings.devices),
    ]
    # Back ends print, and a command's stdout is its result.
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=environment)
