"""Kernels forked from a process that has imported the libraries, which takes as long as a tiny run does.

That process runs no notebook, so each kernel is still new, and knows nothing of the last.
Jupyter starts `stand_in.py` in a kernel's place, and the kernel lives for as long as that does.
"""

import atexit
import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

ADDRESS = "WORKBENCH_KERNEL_SERVER"
_LAUNCHER = "ipykernel_launcher"
# Not the workbench's own modules, which their user may be editing.
_LIBRARIES = """
    anywidget ipykernel.kernelapp ipywidgets pandas peft plotly.io pyarrow.parquet pydantic.main scipy.stats
    torch._dynamo transformers.models.llama.modeling_llama
"""


class KernelServer:
    """Libraries read their numbers of threads on import, so its kernels all have this `environment`'s."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.address = str(Path(tempfile.mkdtemp(), "kernels"))
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | environment,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )

    def close(self) -> None:
        """Kernels that are running go on."""
        with self._process:
            self._process.kill()
        shutil.rmtree(Path(self.address).parent, ignore_errors=True)


def through_the_server(command: list[str]) -> list[str]:
    """A kernel's command, unless there is no server, or the kernel is another Python's."""
    if ADDRESS not in os.environ or command[0] != sys.executable or _LAUNCHER not in command:
        return command
    stand_in = Path(__file__).with_name("stand_in.py")
    return [sys.executable, "-I", "-S", str(stand_in), os.environ[ADDRESS], *command]


def _serve(listener: socket.socket) -> None:
    """Until stdin closes, as it does however the sweep ends."""
    try:
        gc.disable()
        for library in _LIBRARIES.split():
            importlib.import_module(library)
        gc.freeze()  # Or each kernel's collector would walk, and so copy, all that they define.
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as stand_in:
                if not os.fork():
                    try:
                        listener.close()
                        _supervise(stand_in)
                    finally:
                        os._exit(0)
    finally:
        shutil.rmtree(Path(listener.getsockname()).parent)


def _supervise(stand_in: socket.socket) -> None:
    """Start a kernel and pass it the stand-in's signals. When either ends, so does the other."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(stand_in, 1, 3)[1]
    request = json.loads(stand_in.makefile("rb").readline())
    if not (kernel := os.fork()):
        stand_in.close()
        _be_a_kernel(streams, **request)
    os.setpgid(kernel, kernel)
    ended = os.pidfd_open(kernel)
    with suppress(OSError):
        stand_in.sendall(b".")
        while ended not in select.select([stand_in.fileno(), ended], [], [])[0] and (
            number := stand_in.recv(1)
        ):
            os.killpg(kernel, number[0])
    os.killpg(kernel, signal.SIGKILL)
    os.waitpid(kernel, 0)


def _be_a_kernel(
    streams: list[int], command: list[str], directory: str, environment: dict[str, str]
) -> NoReturn:
    import numpy as np
    import torch
    from ipykernel.kernelapp import IPKernelApp

    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    os.chdir(directory)
    os.environ.update(environment)
    # Or every kernel would draw the same.
    np.random.seed()
    torch.seed()
    try:
        IPKernelApp.launch_instance(command[command.index(_LAUNCHER) + 1 :])
        # It may still be answering the request to shut down, and would hang once the sockets are closed.
        IPKernelApp.instance().control_thread.join(1)
    finally:
        atexit._run_exitfuncs()
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
