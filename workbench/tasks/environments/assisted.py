"""The settings `tools` and `attempts`, around a single-turn task."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.core.environment import Environment
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.task import POOLS, Script, Task
from workbench.tasks.checked import CheckedTask
from workbench.tasks.environments.answering import Answering, feedback, with_allowance
from workbench.tasks.environments.tools import Tool, instruction_for

# A built-in model learns to read allowances up to this.
_MOST_SHOWN_ATTEMPTS = 5


@dataclass(frozen=True)
class Assisted(CheckedTask):
    """Another task's problems and verdicts, with the settings `tools` and `attempts`."""

    inner: Task = field(default=None, repr=False)  # type: ignore[assignment]
    tools: tuple[Tool, ...] = ()
    attempts: int | None = None

    def environment(self, problem: Problem) -> Environment:
        return Answering(self.inner, problem, self.tools, self.attempts)

    def check(self, problem: Problem, response: str) -> bool:
        return self.inner.check(problem, response)

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        return self.inner.score(problem, response, correct)

    def check_machine(self) -> None:
        self.inner.check_machine()

    def answer(self, problem: Problem, response: str) -> str:
        return self.inner.answer(problem, response)

    @functools.cached_property
    def is_binary(self) -> bool:
        return self.inner.is_binary

    @property
    def rules(self) -> Any:
        return [self.inner.rules, self.attempts, [[tool.name, tool.identity] for tool in self.tools]]

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        """Where there are attempts, a third follow a wrong one, which is another problem's solution."""
        worked, chooser, shown = self.inner.demonstrations(most), random.Random(0), []
        if self.attempts is None:
            return worked
        for problem, answers in worked:
            solutions = [(str(answer),) for answer in answers]
            allowed = chooser.randint(1, _MOST_SHOWN_ATTEMPTS)
            prompt, wrong = with_allowance(problem.prompt, allowed), chooser.choice(worked)[1][0]
            if allowed > 1 and chooser.random() < 0.4 and not self.inner.judge(problem, str(wrong))[0]:
                history = (*(problem.history or ()), ("user", prompt), ("assistant", str(wrong)))
                shown.append((replace(problem, prompt=feedback(allowed - 1), history=history), solutions))
            else:
                shown.append((replace(problem, prompt=prompt), solutions))
        return shown


def assisted(task: Task, tools: Sequence[Tool], attempts: int | None) -> Task:
    if not tools and attempts is None:
        return task
    if task.interactive:
        setting = "tools" if tools else "attempts"
        raise WorkbenchError(f"{setting} goes around a single-turn task, and {task.name} has its own turns.")
    if len({tool.name for tool in tools}) < len(tools):
        raise WorkbenchError(f"Two tools have one name: {', '.join(tool.name for tool in tools)}.")
    instruction = "\n".join(filter(None, [task.instruction, instruction_for(tools) if tools else ""]))
    pools = {pool: getattr(task, pool) for pool in POOLS}
    return Assisted(
        task.name,
        **pools,
        instruction=instruction,
        notes=task.notes,
        inner=task,
        tools=(*tools,),
        attempts=attempts,
    )
