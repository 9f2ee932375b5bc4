"""What a stage may declare about itself, and how the loop reads that.

A stage is a function, or a dataclass whose fields are its hyperparameters. A dataclass may also have
memory: fields with `init=False`, which each run gets afresh and which are checkpointed; `start(context)`,
called once before any checkpoint is restored; and `observe(batch)`, called after every step.
"""

import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from workbench.errors import unknown

Stage = Callable[..., Any]
S = TypeVar("S")

NEEDS = {
    "ref_logprob": "log-probs under the starting model",
    "old_logprob": "log-probs under the policy as the step began (loss terms always have them)",
    "live_entropy": "entropy with a gradient, in a loss term",
    "correct": "true correctness, which a label-free method hides",
    "several_samples": "more than one sample per prompt; the run warns without",
    "several_updates": "more than one update per batch; the run warns without",
}
PERMITS = {
    "skip": "a loss term that is 0, with no gradient, for an episode without credit",
    "split": "a loss term in which no episode depends on another",
}


def stage(*, needs: Iterable[str] = (), permits: Iterable[str] = ()) -> Callable[[S], S]:
    """Declare what a function or class needs from the loop, and which shortcuts it permits."""

    def declare(target: S) -> S:
        for attribute, names in (("needs", needs), ("permits", permits)):
            setattr(target, attribute, frozenset([names] if isinstance(names, str) else names))
        needs_of(target), permits_of(target)
        return target

    return declare


def needs_of(target: Any) -> frozenset[str]:
    return _declared(target, "needs", NEEDS)


def permits_of(target: Any) -> frozenset[str]:
    return _declared(target, "permits", PERMITS)


def _declared(target: Any, attribute: str, vocabulary: dict[str, str]) -> frozenset[str]:
    names = frozenset(
        getattr(target.func if isinstance(target, functools.partial) else target, attribute, ())
    )
    for name in names - vocabulary.keys():
        raise unknown(f"entry of {attribute}", name, vocabulary)
    return names


def definition(target: Stage) -> Any:
    """The function or class that a stage was written as."""
    if isinstance(target, functools.partial):
        return definition(target.func)
    return target if inspect.isroutine(target) else type(target)


def name_of(target: Stage) -> str:
    return str(definition(target).__name__)


def hyperparameters_of(target: Stage) -> dict[str, Any]:
    """Each hyperparameter's declared type."""
    if not dataclasses.is_dataclass(target):
        return {}
    hints = typing.get_type_hints(type(target), include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(target) if field.init}


def for_one_run(target: Stage) -> Stage:
    """A copy with its own memory, so that no run changes the method that it was given."""
    return copy.deepcopy(target)


def memory_of(target: Stage) -> dict[str, Any]:
    if inspect.isroutine(target) or isinstance(target, functools.partial):
        return {}
    slots = {
        name: getattr(target, name) for name in getattr(target, "__slots__", ()) if hasattr(target, name)
    }
    fixed = {"needs", "permits", *hyperparameters_of(target)}
    return {
        name: value for name, value in (getattr(target, "__dict__", {}) | slots).items() if name not in fixed
    }
