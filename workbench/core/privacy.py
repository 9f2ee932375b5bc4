"""What must stay out of a run's manifest, its tables and its report, which people pass on."""

import ast
import os
import re
import time
import traceback
from pathlib import Path

from workbench.core.files import PACKAGE
from workbench.core.progress import say

# In a message of ours, all that follows this is another program's text, and may hold a key or a password.
QUOTING = " It said: "
_SECONDS_BETWEEN_ALIKE_ERRORS = 60
_last_said: dict[str, float] = {}


def quoted(error: BaseException) -> str:
    return f"{type(error).__name__}.{QUOTING}{error}"


def without_quotes(message: str) -> str:
    return message.partition(QUOTING)[0]


def for_the_record(error: BaseException) -> str:
    """Describe an error for a run's files: by its type, and by its text only if this package raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and Path(frames[-1].f_code.co_filename).is_relative_to(PACKAGE):
        return shortened(without_quotes(f"{type(error).__name__}: {error}"))
    has_a_number = isinstance(error, OSError) and isinstance(error.errno, int)
    return type(error).__name__ + (f": {os.strerror(error.errno)}" if has_a_number else "")  # type: ignore[attr-defined]


def survived(error: BaseException, culprit: str) -> str:
    """Show the whole text of an error that does not end the run, and return only what may be stored of it."""
    if time.monotonic() >= _last_said.get(kind := f"{culprit} raised {type(error).__name__}", 0):
        _last_said[kind] = time.monotonic() + _SECONDS_BETWEEN_ALIKE_ERRORS
        say(f"{kind}: {error!s:.400}")
    return for_the_record(error)[:200]


def replace_folder(text: str, folder: Path, name: str) -> str:
    """Write `name` for the folder wherever a path in the text begins with it."""
    if len(folder.parts) < 2:
        return text
    return re.sub(rf"(?<![\w./~-]){re.escape(str(folder))}(?![\w-]|\.\w)", lambda _: name, text)


def without_home(text: str) -> str:
    for home in dict.fromkeys([Path.home(), Path.home().resolve()]):
        text = replace_folder(text, home, "~")
    return text


def shortened(text: str) -> str:
    """Rewrite the text's paths from the current folder, or else from the home folder."""
    here = replace_folder(text, Path.cwd(), "\0")
    return without_home(here.replace(f"\0{os.sep}", "").replace("\0", "."))


def without_texts(source: str) -> str | None:
    """Strip Python source of comments, and put an ellipsis for each string.

    Gives None if it does not parse.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = "…"
    return ast.unparse(tree)
