"""Progress bars and messages, in a terminal, in a notebook, or relayed out of a batch notebook."""

import functools
import os
import sys
from pathlib import Path
from typing import Any, TextIO

# A folder shared with the command that executes this notebook. The command copies the file
# PROGRESS to its terminal, which also keeps a long run from swelling the notebook.
RELAY = "WORKBENCH_RELAY"
PROGRESS, TERMINAL, RUNS = "progress", "terminal", "runs"


def bar(description: str, total: int, *, unit: str = "step", initial: int = 0, show: bool = True) -> Any:
    from tqdm import auto, std

    options = {"desc": description, "total": total, "unit": unit, "initial": initial, "disable": not show}
    relay = os.environ.get(RELAY)
    if not relay and "ipykernel" in sys.modules:
        return auto.tqdm(**options)
    watched = Path(relay, TERMINAL).exists() if relay else sys.stderr.isatty()
    interval = 0.2 if watched else 30
    return std.tqdm(**options, file=_stream(), mininterval=interval, maxinterval=60, ncols=100)


def say(message: str) -> None:
    # JupyterLab paints stderr red, which reads as a failure.
    live = "ipykernel" in sys.modules and RELAY not in os.environ
    print(message, file=sys.stdout if live else _stream(), flush=True)


def announce_run(folder: Path) -> None:
    """Tell the command that executes this notebook, if any, which run it has produced."""
    if relay := os.environ.get(RELAY):
        with Path(relay, RUNS).open("a", encoding="utf-8") as file:
            print(folder.resolve(), file=file)


def _stream() -> TextIO:
    relay = os.environ.get(RELAY)
    return _relay_file(relay) if relay else sys.stderr


@functools.cache
def _relay_file(relay: str) -> TextIO:
    return Path(relay, PROGRESS).open("a", encoding="utf-8")
