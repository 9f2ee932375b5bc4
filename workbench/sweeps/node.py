"""What a Ray node does for a sweep. It imports little, since every job starts with it."""

import signal
import tempfile
from pathlib import Path

from workbench.core.files import digest_files, is_locked, source_digest
from workbench.sweeps.orders import Attempt, Order, Result

PROBE = "lock"
_SHARE = "Every node must have it at that path, as on one NFS mount"


def work(order: Order, environment: dict[str, str]) -> Result:
    # Ray cancels a task through this signal, which a node that was started in the background ignores.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    attempt = Attempt(order, environment)
    try:
        return attempt.wait()
    finally:
        attempt.stop()
        attempt.wait()


def inspect_node(source: str, files: dict[str, str | None], probes: list[str]) -> str | None:
    """What is wrong here, if anything. Each probe is a new folder, with a lock that the sweep holds."""
    if source_digest("") != source:
        return "has another version of the workbench. Install the same one everywhere"
    for probe in map(Path, probes):
        if not probe.is_dir():
            return f"does not share {probe.parent}. {_SHARE}"
        try:
            tempfile.TemporaryFile(dir=probe).close()
        except OSError as error:
            return f"cannot write to {probe.parent} ({error.strerror})"
        if not is_locked(probe / PROBE):
            return f"does not see this machine's file locks in {probe.parent}. Mount it with locking on"
    for name, contents in files.items():
        if not Path(name).exists() or (contents and digest_files([Path(name)]) != contents):
            return f"does not share {name}. {_SHARE}"
    return None
