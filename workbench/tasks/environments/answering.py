"""Any single-turn task as an environment: with tools, with several attempts, or with neither."""

import copy
import math
from collections.abc import Sequence
from typing import Self

from workbench.core.environment import Environment, Info, Step
from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.tasks.environments.tools import MalformedError, Tool, call_in


class Answering(Environment):
    """A reply calls a tool, or else is an answer. With `attempts`, the prompt says how many it may take."""

    # Whether a reply in which the task finds no answer is malformed, and not just wrong.
    insists = False

    def __init__(
        self, task: Task, problem: Problem, tools: Sequence[Tool] = (), attempts: int | None = None
    ) -> None:
        self.task, self.problem, self.tools, self.attempts = task, problem, tools, attempts
        self.stops = tuple(f"</{tool.name}>" for tool in tools)
        self.failures = 0

    def reset(self, *, seed: int = 0) -> tuple[str, Info]:
        self.failures = 0
        return with_allowance(self.problem.prompt, self.attempts), {}

    def step(self, action: str) -> Step:
        try:
            if called := call_in(action, self.tools):
                tool, call = called
                return f"<result>{self.seen(call())}</result>", 0, False, False, {"tool": tool.name}
        except MalformedError as error:
            return str(error), 0, False, False, {"valid": False}
        correct = self.task.check(self.problem, action)
        valid = correct or bool(self.task.answer(self.problem, action))
        if self.insists and not valid:
            return "Call a tool, or answer.", 0, False, False, {"valid": False}
        self.failures += not correct
        info: Info = {"valid": valid, "success": correct}
        if self.attempts:
            info["measures"] = {"retry_gain": float(correct and self.failures > 0)}
        if not correct and (left := (self.attempts or 1) - self.failures):
            return feedback(left), 0, False, False, info
        if math.isnan(score := self.task.score(self.problem, action, correct)):
            score = 0  # The user's own rewards judge such a problem.
        return "", score, True, False, info

    def seen(self, result: str) -> str:
        """A tool's result passes through here, where an expert can take note of it."""
        return result

    def clone(self) -> Self:
        """The task and the tools are shared."""
        twin = copy.copy(self)
        twin.rng = copy.deepcopy(self.rng)
        return twin


def with_allowance(prompt: str, attempts: int | None) -> str:
    return prompt if attempts is None else f"{prompt}\nAttempts: {attempts}"


def feedback(left: int) -> str:
    return f"Wrong. Attempts: {left}"
