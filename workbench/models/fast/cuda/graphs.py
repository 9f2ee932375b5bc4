"""Run a step as one CUDA graph. Launching its thousand kernels one by one takes the host several times as
long as the GPU takes to run them."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from workbench.models.builtin.reader import UnsupportedError

# It reads and writes only tensors that outlive it.
Step = Callable[[], None]


class Graphs:
    """One network's graphs. They run one at a time, so they share the memory for their temporaries."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _capturing_stream(device)
        # Torch keeps that memory only as long as a graph that uses it.
        self._latest: torch.cuda.CUDAGraph | None = None

    def warm_up(self, step: Step) -> None:
        """Run the step, so that its kernels are compiled and their workspaces made before any capture."""
        # Until one capture has worked, make sure that it can: a failed one leaves the allocator in disorder.
        with self._on_own_stream(), _refusing_syncs(self._latest is None):
            step()

    def capture(self, step: Step) -> Step:
        """Record the step without running it. Returns what replays it."""
        graph = torch.cuda.CUDAGraph()
        with self._on_own_stream():
            graph.capture_begin(
                self._latest.pool() if self._latest else None, capture_error_mode="thread_local"
            )
            try:
                step()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph.replay

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        usual = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)


@functools.cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot capture, and cuBLAS keeps a workspace for every other that it has met."""
    return torch.cuda.Stream(device)


@contextmanager
def _refusing_syncs(refusing: bool) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error" if refusing else before)
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise UnsupportedError("its forward pass waits for the GPU, which a CUDA graph cannot") from error
    finally:
        torch.cuda.set_sync_debug_mode(before)
