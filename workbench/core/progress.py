"""Progress bars and messages, in a terminal, in a notebook, or relayed out of a batch notebook."""

import functools
import os
import sys
import time
from pathlib import Path
from typing import Any, TextIO

# A folder shared with the command that executes this notebook. The command copies the file
# PROGRESS to its terminal, which also keeps a long run from swelling the notebook.
RELAY = "WORKBENCH_RELAY"
PROGRESS, TERMINAL, RUNS, PRIMARY, RETRIED = "progress", "terminal", "runs", "primary", "retried"


def bar(description: str, total: int, *, unit: str = "step", initial: int = 0, show: bool = True) -> Any:
    from tqdm import std

    options = {"desc": description, "total": total, "unit": unit, "initial": initial, "disable": not show}
    relay = os.environ.get(RELAY)
    if not relay and "ipykernel" in sys.modules:
        # Text, because a widget would read as an error once the notebook is reopened.
        return std.tqdm(**options, file=sys.stdout, ncols=100, mininterval=0.5)
    watched = Path(relay, TERMINAL).exists() if relay else sys.stderr.isatty()
    if watched:
        return std.tqdm(**options, file=_stream(), ncols=100)
    # At any other position, a bar inside another would write the codes that move a cursor.
    line = {"bar_format": "{desc}: {n}/{total} [{elapsed}{postfix}]", "position": 0}
    return std.tqdm(**options, **line, file=_Occasional(_stream()))


class _Occasional:
    """Turns a bar into a plain line every half minute and a last one, for a log file."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._line, self._due = stream, "", 0.0

    def write(self, text: str) -> None:
        self._line = text.strip() or self._line
        if self._line and (text == "\n" or time.monotonic() >= self._due):
            print(self._line, file=self._stream, flush=True)
            self._line, self._due = "", time.monotonic() + 30


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    # JupyterLab paints stderr red, which reads as a failure.
    live = "ipykernel" in sys.modules and RELAY not in os.environ
    print(message, file=sys.stdout if live else _stream(), flush=True)


def has_live_front_end() -> bool:
    """Tell whether a person's browser is attached. Papermill's kernels are the ones that take no input."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    if kernel is None or RELAY in os.environ:
        return False
    return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))


def announce_run(folder: Path) -> None:
    """Tell the command that executes this notebook, if any, which run it is producing."""
    if relay := os.environ.get(RELAY):
        with Path(relay, RUNS).open("a", encoding="utf-8") as file:
            print(folder.resolve(), file=file)


def announce_primary() -> None:
    """Say that the next run is the notebook's own, and that those so far only serve it.

    Only the first call counts.
    """
    if (relay := os.environ.get(RELAY)) and not Path(relay, PRIMARY).exists():
        Path(relay, PRIMARY).touch()
        Path(relay, RUNS).write_text("", encoding="utf-8")


def is_retried(folder: Path) -> bool:
    """Tell whether the command that executes this notebook began that run itself, in an attempt that broke
    off.
    """
    relay = os.environ.get(RELAY)
    return relay is not None and folder.resolve() in announced_runs(Path(relay), RETRIED)


def announced_runs(relay: Path, name: str = RUNS) -> list[Path]:
    try:
        return list(map(Path, (relay / name).read_text(encoding="utf-8").split("\n")[:-1]))
    except OSError:
        return []


def _stream() -> TextIO:
    relay = os.environ.get(RELAY)
    return _relay_file(relay) if relay else sys.stderr


@functools.cache
def _relay_file(relay: str) -> TextIO:
    return Path(relay, PROGRESS).open("a", encoding="utf-8")
