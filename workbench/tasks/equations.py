"""Tasks whose solutions are chains of equations, from which exact hints, critiques and variants follow."""

import functools
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from workbench.core.problem import Problem
from workbench.tasks.checked import CheckedTask
from workbench.tasks.guidance import mending

_EQUATION = re.compile(r"(\d+)([-+*/])(\d+)=(\d+)")
_VERBS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


class Equation(NamedTuple):
    left: int
    symbol: str
    right: int
    result: int

    def __str__(self) -> str:
        return f"{self.left}{self.symbol}{self.right}={self.result}"


def chain_of(solution: str) -> list[Equation]:
    return [Equation(int(a), symbol, int(b), int(c)) for a, symbol, b, c in _EQUATION.findall(solution)]


def hints_of(solution: str) -> dict[str, tuple[str, ...]]:
    """For each step: its operation; its operands too; its result too."""
    chain = chain_of(solution)
    return {
        "knowledge": tuple(_VERBS[step.symbol] for step in chain),
        "planning": tuple(str(step).partition("=")[0] for step in chain),
        "solution": tuple(map(str, chain)),
    }


class Equations(CheckedTask):
    def critique(self, problem: Problem, response: str) -> str:
        """The worked solution, up to the first of its steps that the response lacks."""
        steps, written = chain_of(problem.solution), chain_of(response.replace(" ", ""))
        lacking = next((place for place, step in enumerate(steps) if step not in written), len(steps) - 1)
        return mending(list(map(str, steps[: lacking + 1])))

    def easier(self, problem: Problem) -> list[Problem]:
        return [one for one in self.simplified(problem) if not self.is_held_out(one)]

    def is_held_out(self, problem: Problem) -> bool:
        return self.essence(problem) in self._held_out

    def simplified(self, problem: Problem) -> Iterable[Problem]:
        raise NotImplementedError

    def essence(self, problem: Problem) -> Hashable:
        """Equal for two problems that differ only in the order of their numbers."""
        raise NotImplementedError

    @functools.cached_property
    def _held_out(self) -> set[Hashable]:
        return set(map(self.essence, self.validation + self.test))
