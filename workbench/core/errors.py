"""Errors that a user can mend. The command line prints these without a traceback."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from workbench.core.other_names import method_advice, parameter_advice

# The likeness of two names that differ by a slip of the fingers.
_A_SLIP = 0.79


class WorkbenchError(ValueError):
    """A mistake in a setting, a file or a stage. The message names the cause and the mend."""


class OfflineError(WorkbenchError):
    """A model or a data set is neither on disk nor to be had from the Hub."""


class DamagedRunError(WorkbenchError):
    """A run's `folder` cannot be read: it is damaged, or of a newer format."""

    def __init__(self, folder: Path, message: str) -> None:
        super().__init__(message)
        self.folder = folder


class BadStepError(WorkbenchError):
    """A step that must not be learnt from. The run keeps its `batch`, and records an incident of `kind`."""

    def __init__(self, message: str, batch: Any = None, kind: str = "not_finite", stage: str = "") -> None:
        super().__init__(message)
        self.batch, self.facts = batch, {"kind": kind, "detail": message, "stage": stage}


class BusyError(WorkbenchError):
    """The same call will work once this process has finished with its model."""


def installing(extra: str) -> str:
    """Return the command that adds an optional part, wherever the package was installed from."""
    return f"pip install 'rl-workbench[{extra}]'"


def unknown(kind: str, name: str, known: Iterable[str]) -> WorkbenchError:
    """Return the error for a name that does not exist, with the nearest one that does."""
    names, typed, is_a_parameter = sorted(known), name.lower(), kind.startswith(("parameter", "setting"))
    advice = (
        parameter_advice(name, names)
        if is_a_parameter
        else method_advice(typed)
        if kind == "method"
        else None
    )
    if advice:
        return WorkbenchError(f"Unknown {kind} {name!r}, which is another trainer's name. {advice}")

    def likeness(candidate: str) -> float:
        # The quick ratio sees through swapped letters.
        in_order = SequenceMatcher(None, typed, candidate.lower())
        return 1 if in_order.quick_ratio() == 1 else (2 * in_order.ratio() + in_order.quick_ratio()) / 3

    nearest = max(names, key=lambda candidate: (candidate.lower() == typed, likeness(candidate)), default="")
    # Among so many, some name is always near, and it would mean something else.
    if is_a_parameter and len(names) > 12 and likeness(nearest) < _A_SLIP:
        return WorkbenchError(f"Unknown {kind} {name!r}. See docs/settings.md and docs/hyperparameters.md.")
    # A short list is more help than a poor guess.
    guess = nearest and (likeness(nearest) >= 0.6 or len(names) > 12)
    mend = f"Did you mean {nearest!r}?" if guess else f"Choose from: {', '.join(names)}."
    return WorkbenchError(f"Unknown {kind} {name!r}. {mend}")
