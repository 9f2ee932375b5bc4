"""Execute one job in the foreground, with its progress on this terminal."""

import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.progress import PROGRESS
from workbench.runs.run import Run, load_run
from workbench.sweeps.jobs import Job
from workbench.sweeps.orders import Attempt


def execute(job: Job) -> Run:
    """Returns the notebook's primary run: the first that it trains."""
    order = job.order()._replace(terminal=sys.stderr.isatty())
    with ExitStack() as held:
        attempt, progress = Attempt(order, {}), None
        held.callback(attempt.wait)
        held.callback(attempt.stop)
        while True:
            result = attempt.poll()
            with suppress(FileNotFoundError):
                progress = progress or held.enter_context(
                    Path(order.relay, PROGRESS).open(encoding="utf-8", errors="replace", newline="")
                )
                print(progress.read(), end="", file=sys.stderr, flush=True)
            if result is not None:
                break
            time.sleep(0.1)
    if result.state != "finished" or result.folder is None:
        raise WorkbenchError(f"{job.notebook.name} failed: {result.explanation}")
    return load_run(result.folder)
