"""The process on each further device. It makes every call that the first process announces."""

import json
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
import torch

from workbench.core.errors import WorkbenchError
from workbench.core.settings import Settings
from workbench.models.parallel.devices import Devices
from workbench.models.parallel.distributed import DistributedHost, load_on_each
from workbench.models.sources import Source


def serve(meeting: str, rank: int, size: int) -> None:
    store = torch.distributed.FileStore(meeting, size)
    store.set(f"started {rank}", "")
    devices, hosts = Devices(store, rank, size), list[DistributedHost]()
    while True:
        try:
            host, operation, *arguments = devices.broadcast()
        except RuntimeError:  # The first process has gone.
            return
        try:
            if host is None:
                source, settings, options = json.loads(*arguments)
                hosts.append(load_on_each(devices, _source(source), Settings(**settings), options))
            else:
                getattr(hosts[host], operation)(*arguments)
        except WorkbenchError:
            continue  # The first process has heard of it, and reports it.
        except Exception:
            traceback.print_exc()


def _source(fields: dict[str, Any]) -> Source:
    base = fields["base"] and _source(fields["base"])
    return Source(Path(fields["folder"]), fields["identity"], base, fields["recipe"], fields["is_trusted"])


def _leave() -> NoReturn:
    """End at once, even from inside a collective, with any engine that this process has started."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(0)


def _leave_when_stdin_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    _leave()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The first process decides when the run stops.
    threading.Thread(target=_leave_when_stdin_closes, daemon=True).start()
    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    _leave()
