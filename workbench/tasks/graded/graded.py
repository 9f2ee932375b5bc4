"""What the tasks with partial credit share."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from workbench.core.problem import Problem
from workbench.core.task import Script
from workbench.tasks.checked import CheckedTask
from workbench.tasks.data.layouts import Kind


class Grade(NamedTuple):
    correct: bool
    score: float


class GradedTask(CheckedTask):
    """`kind` reads a user's table, and `asks` is the instruction."""

    kind: ClassVar[Kind]
    asks: ClassVar[str]

    def grade(self, problem: Problem, response: str) -> Grade:
        raise NotImplementedError

    @functools.cached_property
    def _graded(self) -> Callable[[Problem, str], Grade]:
        """A batch is checked first and scored afterwards."""
        return functools.lru_cache(2**13)(self.grade)

    def check(self, problem: Problem, response: str) -> bool:
        return self._graded(problem, response).correct

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        return self._graded(problem, response).score

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        """A generated problem's near misses are shown too, or the tiny model would have nothing to learn."""
        if self.train and "near_misses" not in self.train[0].data:
            return super().demonstrations(min(most, math.ceil(len(self.train) / 2)))
        return [(one, [*self.solutions(one), *one.data["near_misses"]]) for one in self.train[:most]]
