"""Errors that a user can mend. The command line prints these without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class WorkbenchError(ValueError):
    """A mistake in a setting, a file or a stage. The message names the cause and the mend."""


class ModelUnavailableError(WorkbenchError):
    """A model is neither on disk nor to be had from the Hub."""


def unknown(kind: str, name: str, known: Iterable[str]) -> WorkbenchError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.6 if len(names) <= 12 else 0)
    mend = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return WorkbenchError(f"Unknown {kind} {name!r}. {mend}")
