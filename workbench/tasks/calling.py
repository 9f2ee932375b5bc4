"""Call a user's function of one response with whatever its parameters name."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.tasks.data.cells import Structured
from workbench.tasks.datafiles.table import Written, as_text

# `solution_str` and `ground_truth` are verl's names.
RESPONSE = ("response", "completion", "solution_str")
_GOLD = ("answer", "gold", "ground_truth")
_NUMBERS = (int, float, Written)


class Signature:
    def __init__(self, function: Callable[..., Any], label: str) -> None:
        self.label = label
        parameters = inspect.signature(function).parameters.values()
        named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self.names = [one.name for one in named]
        self.required = [one.name for one in named if one.default is one.empty]
        self.takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters)

    @property
    def is_of_one_response(self) -> bool:
        """Beside TRL's `completions`, `response` is a column."""
        return "completions" not in self.names and any(name in RESPONSE for name in self.names)

    def check(self, offered: Mapping[str, Any]) -> None:
        for name in self.required:
            if name not in offered:
                raise WorkbenchError(
                    f"{self.label} takes {name!r}, which is not among those that can be given: "
                    f"{', '.join(offered):.400}."
                )

    def taken(self, offered: Mapping[str, Any]) -> Mapping[str, Any]:
        return offered if self.takes_all else {name: offered[name] for name in self.names if name in offered}


class Numeral(str):
    """A gold answer that its table holds as a number. It is text, which also equals that number."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return float(self) == other if isinstance(other, int | float) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def columns_for(problem: Problem, columns: Sequence[str]) -> dict[str, Any]:
    """What a name gives, in either kind of function: the column's cell, if the table has such a column.

    `columns` are those of every problem, so that a row without one gives None.
    """
    usual = {"question": problem.prompt, "solution": problem.solution, "category": problem.category}
    usual |= dict.fromkeys(_GOLD, gold_of(problem))
    given = usual | {name: problem.data.get(name, usual.get(name)) for name in columns}
    return given | {name: Numeral(as_text(given[name])) for name in _GOLD if type(given[name]) in _NUMBERS}


def offered_for(problem: Problem, response: str, columns: Sequence[str]) -> dict[str, Any]:
    return columns_for(problem, columns) | {"prompt": problem.prompt} | dict.fromkeys(RESPONSE, response)


def names_read_by(function: Callable[..., Any]) -> set[str]:
    """Its parameters, and where it takes `**kwargs`, the texts by which it may look into those."""
    signature, code = Signature(function, ""), getattr(inspect.unwrap(function), "__code__", None)
    texts = _texts_in(code) if code and signature.takes_all else ()
    return {*signature.names, *texts}


def _texts_in(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        yield from (
            _texts_in(constant) if isinstance(constant, CodeType) else [constant] * isinstance(constant, str)
        )


def gold_of(problem: Problem) -> Any:
    """Text, unless the data holds a list or a mapping."""
    return problem.answer.value if isinstance(problem.answer, Structured) else problem.answer


def as_number(value: Any) -> float:
    """NaN for None. An exception that `awaited` has returned is raised."""
    if isinstance(value, BaseException):
        raise value
    value = value["score"] if isinstance(value, Mapping) and "score" in value else value
    if value is None:
        return math.nan
    if isinstance(value, str | bytes) or not hasattr(value, "__float__") or math.isinf(float(value)):
        raise TypeError(f"it returned {value!r:.60}, which is neither a finite number nor None")
    return float(value)
