"""Processes forked from one that has done the imports, which would take most of a short command's time.

Each is still a new process. Tests of what a process imports, and of how kernels start, ask for cold ones.
"""

import atexit
import functools
import gc
import importlib
import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

_ROOT = Path(__file__).parent.parent
_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["tests.warm_imports"])
# Libraries have read any others on import.
_MAY_DIFFER = ("WORKBENCH_", "PYTEST_", "JUPYTER", "IPYTHON")
_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}


def can_serve(arguments, environment):
    changed = {name for name, _ in environment.items() ^ _ENVIRONMENT.items()}
    set_by_libraries = {name for name in changed if name.startswith(("KMP_", "TORCHINDUCTOR_"))}
    is_usual = all(name.startswith(_MAY_DIFFER) for name in changed - set_by_libraries)
    return is_usual and sys.platform == "linux" and arguments[0] != "-X"


def run(arguments, cwd, environment, timeout):
    """As `subprocess.run` of Python with these arguments."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("stdout", "stderr")]
        given = arguments, cwd or Path.cwd(), environment, streams, kernels()
        process = _FORKING.Process(target=_be_python, args=given)
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, process.exitcode, *map(Path.read_text, streams))


def _be_python(arguments, cwd, environment, streams, address):
    for target, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), target)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, str(cwd))
    use_kernels_of(address)
    try:
        match arguments:
            case ["-m", module, *rest]:
                sys.argv[1:] = rest
                runpy.run_module(module, run_name="__main__", alter_sys=True)
            case ["-c", code, *rest]:
                (script := streams[0].with_name("script.py")).write_text(code)
                sys.argv[1:] = rest
                runpy.run_path(str(script), run_name="__main__")
            case [script, *rest]:
                sys.argv[1:] = rest
                runpy.run_path(script, run_name="__main__")
    finally:
        atexit._run_exitfuncs()


@functools.cache
def kernels():
    """The address of a kernel server that lasts as long as this process."""
    address = str(Path(tempfile.mkdtemp(), "kernels"))
    its_end, ours = _FORKING.Pipe(duplex=False)
    atexit.register(ours.close)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        chdir(_ROOT),
        patch.dict(os.environ, _ENVIRONMENT, clear=True),
    ):
        listener.bind(address)
        listener.listen()
        _FORKING.Process(target=_serve_kernels, args=(listener, its_end), daemon=True).start()
    return address


def _serve_kernels(listener, stdin):
    gc.freeze()
    sys.stdin = os.fdopen(os.dup2(stdin.fileno(), 0))
    importlib.import_module("workbench.sweeps.warm")._serve(listener)


def use_kernels_of(address):
    """Have this process's commands take their kernels from that server, and start none of their own."""
    from workbench.sweeps import execution, machine, orders, warm

    machine.KernelServer = lambda environment: SimpleNamespace(address=address, close=lambda: None)
    execution.Attempt = lambda order, environment: orders.Attempt(order, {warm.ADDRESS: address})


if __name__ == "__main__":
    importlib.import_module("workbench.sweeps").skip_unused_grammar()
    use_kernels_of(sys.argv.pop(1))
    runpy.run_module("workbench", run_name="__main__")
