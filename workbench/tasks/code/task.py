"""The task that a table of programming problems makes, and the reward that runs its tests."""

import functools
import math
import os
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.rollout.rewards import Answered, RewardPart
from workbench.tasks.code.running import Runner, code_in
from workbench.tasks.code.sandbox import Sandbox
from workbench.tasks.code.suites import CODE, SUITE
from workbench.tasks.graded.graded import Grade, GradedTask
from workbench.tasks.rewards.reward import Reward


@dataclass(frozen=True)
class UnitTests(Reward):
    """As one of a run's rewards, it is also how the task runs code, so that each program runs once."""

    name: str = "unit_tests"
    sandbox: Sandbox = field(default_factory=Sandbox)
    partial: bool = False

    def grade(self, runner: Runner, problem: Problem, response: str) -> Grade:
        suite = problem.data[SUITE]
        passed = runner.passes(suite, code_in(response, suite["names"]), every_test=self.partial)
        hidden = [verdict for verdict, test in zip(passed, suite["tests"], strict=True) if not test["shown"]]
        return Grade(all(passed), sum(hidden) / len(hidden) if self.partial else float(all(passed)))

    def for_task(self, task: Task) -> RewardPart:
        if SUITE not in task.columns:
            raise WorkbenchError(
                f"{self.name} needs a table with tests, and no checker: `test_list` as in MBPP, `test` and "
                "`entry_point` as in HumanEval, or `input_output` as in APPS."
            )

        def score(sample: Answered) -> float | None:
            if SUITE not in sample.problem.data:
                return math.nan
            if sample.error:
                return None
            return task.score(sample.problem, sample.reply if sample.judged else "", sample.correct)

        def scores(samples: Sequence[Answered], state: SimpleNamespace) -> list[float | None]:
            return list(map(score, samples))

        return scores


@dataclass(frozen=True)
class CodeTask(GradedTask):
    tests: UnitTests = field(default_factory=UnitTests)
    kind = CODE
    asks = "Answer with the whole Python code, in one fenced block."

    def grade(self, problem: Problem, response: str) -> Grade:
        if (grade := self._prefetched.get((problem, response))) is not None:
            return grade
        with closing(Runner(self.tests.sandbox)) as runner:
            return self.tests.grade(runner, problem, response)

    @functools.cached_property
    def _prefetched(self) -> dict[tuple[Problem, str], Grade]:
        return {}

    def check_machine(self) -> None:
        self.tests.sandbox.check()

    def prefetch_verdicts(self, attempts: Iterable[tuple[Problem, str]]) -> None:
        # A None tells one of the workers to stop.
        cores = _cores()
        waiting = deque([*dict.fromkeys(attempts), *[None] * cores])
        self._prefetched.clear()

        def work() -> None:
            with closing(Runner(self.tests.sandbox)) as runner:
                for attempt in iter(waiting.popleft, None):
                    with suppress(WorkbenchError):  # `check` will meet it again, and record it.
                        self._prefetched[attempt] = self.tests.grade(runner, *attempt)

        with ThreadPoolExecutor(cores) as pool:
            try:
                for worker in [pool.submit(work) for _ in range(cores)]:
                    worker.result()
            finally:
                waiting.extendleft([None] * cores)  # After an interrupt.

    def answer(self, problem: Problem, response: str) -> str:
        return " ".join(code_in(response, problem.data[SUITE]["names"]).split())

    @functools.cached_property
    def is_binary(self) -> bool:
        return not self.tests.partial


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
