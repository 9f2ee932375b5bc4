"""Run a sweep's jobs on a Ray cluster whose nodes share storage with this machine."""

import logging
import os
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError, installing
from workbench.core.files import cache_dir, digest_files, locked, source_digest
from workbench.core.progress import counted
from workbench.core.settings import Settings, default_runs_dir
from workbench.sweeps.jobs import Job
from workbench.sweeps.machine import (
    Started,
    check_sharing,
    described,
    gpus_wanted,
    thread_limits,
    threads_each,
)
from workbench.sweeps.node import PROBE, inspect_node, work
from workbench.sweeps.orders import Order, Result
from workbench.tasks.inputs import paths_named

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise WorkbenchError(f"--ray needs Ray, which is not installed: {installing('ray')}") from None

_SECONDS_TO_CONNECT, _SECONDS_TO_INSPECT, _SECONDS_WITHOUT_A_NODE = 10, 120, 600


class Cluster:
    def __init__(self, address: str, jobs: int | None, runs_per_gpu: int, planned: list[Job]) -> None:
        _connect(address)
        nodes = _nodes()
        self._gpus = [int(node["Resources"].get("GPU", 0)) for node in nodes]
        self._runs_per_gpu, self._tasks = runs_per_gpu, list[_Task]()
        self.slots = jobs or sum(self._gpus) * runs_per_gpu or len(nodes)
        self._threads = threads_each([int(node["Resources"]["CPU"]) for node in nodes], self.slots)
        # A node's own environment may name other folders.
        self._environment = thread_limits(self._threads) | {
            "WORKBENCH_CACHE": str(cache_dir().resolve()),
            "WORKBENCH_RUNS_DIR": str(Path(default_runs_dir()).expanduser().resolve()),
        }
        _check_nodes(nodes, planned)

    def describe(self) -> str:
        shares = described(self.slots, self._threads, sum(self._gpus), self._runs_per_gpu)
        return f"on {counted(len(self._gpus), 'Ray node')}, {shares}"

    def check(self, settings: Settings) -> None:
        if ":" in settings.device:
            raise WorkbenchError(f"Ray chooses each run's GPU. Use device cuda, not {settings.device}.")
        check_sharing(settings, max(self._gpus), self._runs_per_gpu)

    def start(self, order: Order, settings: Settings) -> Started | None:
        self._tasks = [task for task in self._tasks if task.poll() is None]
        if len(self._tasks) >= self.slots:
            return None
        count = gpus_wanted(settings, max(self._gpus))
        # Rounded down, since Ray counts in ten-thousandths.
        gpus = 10_000 // self._runs_per_gpu / 10_000 if count == 1 else count
        needs = {"CPU": self._threads, "GPU": gpus}
        remote = ray.remote(num_cpus=self._threads, num_gpus=gpus, max_retries=0, max_calls=1)(work)
        self._tasks.append(_Task(remote.remote(order, self._environment), needs))
        return self._tasks[-1]

    def close(self) -> None:
        ray.shutdown()


class _Task:
    def __init__(self, reference: Any, needs: dict[str, float]) -> None:
        self._reference, self._needs = reference, needs
        self._result: Result | None = None
        self._had_a_node = time.monotonic()

    def poll(self) -> Result | None:
        if self._result is None and ray.wait([self._reference], timeout=0)[0]:
            try:
                self._result = ray.get(self._reference)
            except ray.exceptions.RayError as error:
                self._result = Result("lost", cause=f"Ray lost its worker ({type(error).__name__}).")
        elif self._result is None and (waited := time.monotonic() - self._had_a_node) > _SECONDS_TO_CONNECT:
            # Ray would wait for ever for a node that has left.
            if any(all(n["Resources"].get(k, 0) >= v for k, v in self._needs.items()) for n in _nodes()):
                self._had_a_node = time.monotonic()
            elif waited > _SECONDS_WITHOUT_A_NODE:
                self.stop()
                self._result = Result("failed", cause="the cluster has no node left that could run it.")
        return self._result

    def stop(self) -> None:
        ray.cancel(self._reference)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _connect(address: str) -> None:
    if "://" in address or address == "local":
        raise WorkbenchError(
            "--ray takes the head node's HOST:PORT, or auto. Run the sweep on one of its nodes."
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address != "auto":
            # Ray itself would try for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise WorkbenchError(
            f"No Ray cluster answers at {address}, given as HOST:PORT or auto ({cause})."
        ) from None
    if not _nodes():
        raise WorkbenchError(f"The Ray cluster at {address} has no node with a CPU.")


def _check_nodes(nodes: list[dict[str, Any]], jobs: list[Job]) -> None:
    """Each node must see what this machine sees, write where it writes, and honour its locks."""
    inputs = {path.absolute() for job in jobs for path in (job.notebook, *paths_named(job.settings))}
    methods = (job.method for job in jobs if job.method)
    judges = (name for method in methods for name in method.other_models)
    inputs |= {path.absolute() for name in judges if (path := Path(name).expanduser()).exists()}
    files = {str(path): digest_files([path]) if path.is_file() else None for path in (*inputs, Path.cwd())}
    folders = {job.runs_dir for job in jobs}
    folders |= {cache_dir().resolve() for job in jobs if job.settings.builds_model}
    with ExitStack() as held:
        probes = []
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            probes.append(held.enter_context(tempfile.TemporaryDirectory(prefix=".probe", dir=folder)))
            held.enter_context(locked(Path(probes[-1], PROBE), "probing"))
        for node in nodes:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            remote = ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=there)(inspect_node)
            try:
                fault = ray.get(remote.remote(source_digest(""), files, probes), timeout=_SECONDS_TO_INSPECT)
            except ray.exceptions.RayError as error:
                fault = f"cannot run the workbench ({str(error).strip().splitlines()[-1]}). Install it there"
            if fault:
                raise WorkbenchError(
                    f"The Ray node {node['NodeManagerHostname']} ({node['NodeID'][:8]}) {fault}."
                )
