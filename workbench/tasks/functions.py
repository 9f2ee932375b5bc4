"""Users' rewards, checkers, tools and environments. A setting holds only a name for each, to be stored."""

import functools
import importlib
import os
import re
import runpy
import sys
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.core.environment import Environment
from workbench.core.errors import WorkbenchError, unknown
from workbench.core.files import digest_files, file_name
from workbench.core.fingerprint import Fingerprint, fingerprint
from workbench.core.privacy import quoted
from workbench.tasks.names import GIVEN, IN_A_FILE, path_of
from workbench.tasks.rewards.reward import Reward

# The objects that this process was given, by name.
_given: dict[str, Callable[[], Any]] = {}
# The folders of the files that were executed.
_folders: set[Path] = set()


def name_for(function: Any) -> str:
    """The same for the same code, so that a notebook which is run again can probe its earlier runs."""
    inner = function.func if isinstance(function, functools.partial) else function
    known = getattr(inner, "__name__", None) or Path(getattr(inner, "name_or_path", "")).name
    identity = identity_of(function)
    # Two functions that are in doubt may differ in what cannot be seen.
    code = f"unknown-{uuid.uuid4().hex[:12]}" if identity.doubt else identity.digest[:12]
    name = f"{file_name(known or type(inner).__name__).strip('_').replace('+', '_') or 'function'}@{code}"
    # A model that its owner has let go must not stay in memory.
    _given[name] = weakref.ref(function) if is_model(function) else lambda: function
    return name


def was_given(name: str) -> bool:
    return bool(GIVEN.fullmatch(name))


def may_be_the_same(name: str, other: str) -> bool:
    """Tell whether two names may be of one function, whose file has moved or whose code is in doubt."""
    are_uncertain = all(IN_A_FILE.fullmatch(own) or "@unknown-" in own for own in (name, other))
    return are_uncertain and label_of(name) == label_of(other)


def is_at_hand(name: str) -> bool:
    path = file_of(name)
    return path.is_file() if path else not was_given(name) or _given.get(name, lambda: None)() is not None


def file_of(name: str) -> Path | None:
    return (
        (path_of(named[1]) or Path(named[1]).expanduser()) if (named := IN_A_FILE.fullmatch(name)) else None
    )


def label_of(name: str) -> str:
    """What a table calls it."""
    if named := IN_A_FILE.fullmatch(name):
        return named[2] or Path(named[1]).stem
    return given[1] if (given := GIVEN.fullmatch(name)) else file_name(without_seed(Path(name).name))


def labels_of(names: Sequence[str]) -> list[str]:
    """Name each reward's column. Namesakes are numbered."""
    labels, seen = [], Counter[str]()
    for label in map(label_of, names):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}_{seen[label]}")
    return labels


def without_seed(name: str) -> str:
    """The path of a run folder as its method's name. Other text stays as it is."""
    return run[1] if (run := re.fullmatch(r"(?:.*/)?([^/]+)-seed\d+-[0-9a-f]{10}(?:-\d+)?/?", name)) else name


def function_named(name: str) -> Any:
    if (path := file_of(name)) is None:
        if (function := _given.get(name, lambda: None)()) is None:
            raise WorkbenchError(
                f"{label_of(name)} was given as a Python object, and stored code is never run. "
                "Pass it again as rewards=, checker=, tools=, task= or optimizer=, "
                "to wb.train, wb.resume or wb.evaluate."
            )
        return function
    if not path.is_file():
        raise WorkbenchError(f"{path} does not exist (looked from {Path.cwd()}).")
    defined, wanted = _executed(path.resolve(), digest_files([path])), name.rpartition(".py")[2][1:]
    if not callable(defined.get(wanted)) and not isinstance(defined.get(wanted), Environment | Reward):
        own = [key for key, value in defined.items() if callable(value) and not key.startswith("_")]
        raise WorkbenchError(f"{name} must be written FILE.py:FUNCTION. {unknown('function', wanted, own)}")
    return defined[wanted]


def is_model(function: Any) -> bool:
    return hasattr(function, "config") and hasattr(function, "state_dict")


def identity_of(function: Any) -> Fingerprint:
    if is_model(function):
        return fingerprint((function.config.to_json_string(), dict(function.state_dict())))
    return fingerprint(function)


def forget_files() -> None:
    """A file may read data, or import a neighbour, that has changed since it was executed."""
    _executed.cache_clear()


def _make_way_for(folder: Path) -> None:
    """Neighbours are read anew, even if a notebook has imported them. Two folders may share a name."""
    _folders.add(folder)
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        beside = tuple(f"{known / top}{end}" for known in _folders for end in (os.sep, ".py"))
        if file and top != "workbench" and os.path.abspath(file).startswith(beside):  # noqa: PTH100 (faster)
            del sys.modules[name]
            # Python takes stored bytecode for current if the source has its size and was saved in its second.
            with suppress(OSError, AttributeError, TypeError):
                Path(module.__cached__).unlink()
    others = {str(known) for known in _folders} - {str(folder)}
    place = next((index for index, entry in enumerate(sys.path) if entry in others), len(sys.path))
    if str(folder) not in sys.path[:place]:
        sys.path.insert(place, str(folder))
    importlib.invalidate_caches()


@functools.cache
def _executed(path: Path, contents: str) -> dict[str, Any]:
    """As a script can, it may import its neighbours."""
    _make_way_for(path.parent)
    try:
        return runpy.run_path(str(path), run_name="users_file")
    except (Exception, SystemExit) as error:
        raise WorkbenchError(f"{path} cannot be imported: {quoted(error)}") from error
