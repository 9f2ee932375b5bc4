"""The base of every task here: it judges by the answer checker unless a subclass knows better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.environment import Environment
from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.tasks.checking.answers import check_answer, final_answer, repeats
from workbench.tasks.checking.confidence import MARKER, stated_confidence, without_confidence
from workbench.tasks.checking.options import are_the_same, picked
from workbench.tasks.environments.answering import Answering


@dataclass(frozen=True)
class CheckedTask(Task):
    def check(self, problem: Problem, response: str) -> bool:
        response = without_confidence(response)
        if problem.choices and (letters := picked(response, problem.choices)):
            return are_the_same(letters, problem.answer, problem.choices)
        golds = problem.aliases if problem.choices else (problem.answer, *problem.aliases)
        return any(
            check_answer(response, gold) and not repeats(response, problem.prompt, gold) for gold in golds
        )

    def answer(self, problem: Problem, response: str) -> str:
        response = without_confidence(response)
        if problem.choices:
            return picked(response, problem.choices)
        return final_answer(response, problem.answer)

    def measures(self, responses: Sequence[str | None], instructions: str) -> dict[str, list[float]]:
        """Keep the stated `confidence` if the instructions ask for one, or most responses give one."""
        stated = [None if response is None else stated_confidence(response) for response in responses]
        if MARKER not in instructions and 2 * stated.count(None) >= len(stated):
            return {}
        return {"confidence": [math.nan if confidence is None else confidence for confidence in stated]}

    def as_environment(self, problem: Problem) -> Environment:
        return self.environment(problem) or Answering(self, problem)
