"""The task that a table of questions makes, judged by `check_answer` or by the user's function."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.task import POOLS, Script
from workbench.tasks.awaiting import awaited
from workbench.tasks.calling import RESPONSE, Signature, as_number, offered_for
from workbench.tasks.checked import CheckedTask

INSTRUCTION = "Solve the problem briefly. End with a line of the form 'Answer: <your answer>'."
FOR_CHOICES = "Choose the right option. End with a line of the form 'Answer: <letter>'."


class Checker(NamedTuple):
    """A user's function of one response, and what identifies its code."""

    function: Callable[..., Any]
    label: str
    identity: str


@dataclass(frozen=True)
class OwnTask(CheckedTask):
    checker: Checker | None = None

    def __post_init__(self) -> None:
        if self.checker and (problems := self.test or self.validation):
            if not self._signature.is_of_one_response:
                raise WorkbenchError(
                    f"{self._signature.label} must take `response`, and return True or False."
                )
            self._signature.check(offered_for(problems[0], "", self.columns))

    @functools.cached_property
    def _signature(self) -> Signature:
        assert self.checker
        return Signature(self.checker.function, f"The checker {self.checker.label}")

    def check(self, problem: Problem, response: str) -> bool:
        if not self.checker:
            return bool(problem.answer) and super().check(problem, response)
        arguments = copy.deepcopy(self._signature.taken(offered_for(problem, response, self.columns)))
        if (verdict := as_number(*awaited([self.checker.function(**arguments)]))) not in (0, 1):
            raise TypeError(
                f"{self.checker.label} returned {verdict}, not True or False. Partial credit goes in rewards."
            )
        return verdict == 1

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        return float(correct) if self.checker or problem.answer else math.nan

    @functools.cached_property
    def is_binary(self) -> bool:
        return bool(self.checker) or all(problem.answer for pool in POOLS for problem in getattr(self, pool))

    @property
    def needs_answers(self) -> bool:
        if not self.checker or self._signature.takes_all:
            return True
        return not set(self._signature.names) <= {*RESPONSE, "prompt", "question"}

    @property
    def rules(self) -> Any:
        return self.checker and self.checker.identity

    def solutions(self, problem: Problem) -> list[str]:
        """The table's own text, with nothing added."""
        return [problem.solution or problem.answer] * bool(problem.solution or problem.answer)

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        """Half of the pool. The model learns those by heart, and they would leave training nothing to do."""
        problems = self.train[: min(most, math.ceil(len(self.train) / 2))]
        return [(problem, [problem.solution or f"Answer: {problem.answer}"]) for problem in problems]
