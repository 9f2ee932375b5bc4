"""Problems, and the task that holds them in three pools."""

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.files import digest
from workbench.tasks.answers import check_answer, final_answer


@dataclass(frozen=True)
class Problem:
    """One question. Its `id` is stable across runs, seeds and machines."""

    id: str
    prompt: str
    answer: str
    category: str = ""
    solution: str = ""
    data: Mapping[str, Any] = field(default_factory=dict, hash=False)


def stable_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Task:
    """Problems for training, for tuning (`validation`) and for verdicts (`test`), and how to judge them."""

    name: str
    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    test: tuple[Problem, ...]
    instruction: str = ""

    def check(self, problem: Problem, response: str) -> bool:
        return check_answer(response, problem.answer)

    def judge(self, problem: Problem, response: str) -> tuple[bool, str]:
        """The verdict, and the error if `check` raised one. One odd response must not end a run."""
        try:
            return self.check(problem, response), ""
        except Exception as error:
            return False, f"{type(error).__name__}: {error}"[:200]

    def answer(self, problem: Problem, response: str) -> str:
        """What the response commits to, spelt alike where two agree, for a vote. Empty for nothing."""
        return final_answer(response, problem.answer)

    def solutions(self, problem: Problem) -> list[str]:
        """Every worked solution that the task knows."""
        return [problem.solution or f"Answer: {problem.answer}"]

    def steps(self, response: str) -> list[tuple[int, int]]:
        """The character span of each step: one per line that is not blank, with the breaks after it."""
        return [match.span() for match in re.finditer(r"\s*\S[^\n]*\s*", response)]

    @functools.cached_property
    def digest(self) -> str:
        pools = (self.train, self.validation, self.test)
        rows = [[(p.id, p.prompt, p.answer, p.category, p.solution, p.data) for p in pool] for pool in pools]
        return digest([self.instruction, rows])


class ProceduralTask(Task):
    """A generated task, which can also judge each step exactly."""

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        """For each of `steps(response)`: is it right, and can it still lead to the answer?"""
        raise NotImplementedError


def split(problems: Iterable[Problem], held_out: int) -> dict[str, tuple[Problem, ...]]:
    """Three disjoint pools. The order is a hash of the ids, so no seed or file order moves a problem."""
    ordered = tuple(sorted(problems, key=lambda problem: stable_id(problem.id)))
    return {
        "test": ordered[:held_out],
        "validation": ordered[held_out : 2 * held_out],
        "train": ordered[2 * held_out :],
    }
