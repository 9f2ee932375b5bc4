"""Several tasks as one. Each problem is prompted and judged by the task that it came from."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest
from typing import Any

from workbench.core.chats import History
from workbench.core.environment import Environment
from workbench.core.problem import Problem
from workbench.core.task import POOLS, Script, Task
from workbench.tasks.checked import CheckedTask


@dataclass(frozen=True)
class Mixture(CheckedTask):
    members: Mapping[str, Task] = field(default_factory=dict)

    def check(self, problem: Problem, response: str) -> bool:
        return self.members[problem.source].check(problem, response)

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        return self.members[problem.source].score(problem, response, correct)

    def check_machine(self) -> None:
        for task in self.members.values():
            task.check_machine()

    def prefetch_verdicts(self, attempts: Iterable[tuple[Problem, str]]) -> None:
        listed = list(attempts)
        for name, task in self.members.items():
            task.prefetch_verdicts(attempt for attempt in listed if attempt[0].source == name)

    def answer(self, problem: Problem, response: str) -> str:
        return self.members[problem.source].answer(problem, response)

    def solutions(self, problem: Problem) -> list[str]:
        return self.members[problem.source].solutions(problem)

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        return self.members[problem.source].check_steps(problem, response)

    @property
    def checks_steps(self) -> bool:
        return all(task.checks_steps for task in self.members.values() if task.train)

    def critique(self, problem: Problem, response: str) -> str:
        return self.members[problem.source].critique(problem, response)

    def easier(self, problem: Problem) -> list[Problem]:
        return [replace(one, source=problem.source) for one in self.members[problem.source].easier(problem)]

    def worded(self, problem: Problem) -> Problem:
        return self.members[problem.source].worded(problem)

    @property
    def needs_answers(self) -> bool:
        return any(task.needs_answers for task in self.members.values() if task.train)

    @property
    def teaches_guidance(self) -> bool:
        return any(task.teaches_guidance for task in self.members.values() if task.train)

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        trained = [task for task in self.members.values() if task.train]
        return [pair for task in trained for pair in task.demonstrations(most // len(trained))]

    def environment(self, problem: Problem) -> Environment | None:
        return self.members[problem.source].environment(problem)

    @functools.cached_property
    def interactive(self) -> bool:
        return any(task.interactive for task in self.members.values())

    def history(self, problem: Problem) -> History:
        own, instruction = problem.history or (), self.members[problem.source].instruction
        has_system = bool(own) and own[0][0] == "system"
        return (("system", instruction), *own) if instruction and not has_system else own

    @functools.cached_property
    def is_binary(self) -> bool:
        return all(task.is_binary for task in self.members.values())

    @property
    def rules(self) -> Any:
        return [[task.instruction, task.rules] for task in self.members.values()]


def mixed(tasks: Sequence[Task]) -> Task:
    """Each problem's id gains its task's name, and so does its category where a pool has several tasks."""
    if len(tasks) == 1:
        return tasks[0]
    members, seen = {}, Counter[str]()
    for task in tasks:
        seen[task.name] += 1
        members[task.name if seen[task.name] == 1 else f"{task.name} #{seen[task.name]}"] = task
    pools: dict[str, Any] = {}
    for pool in POOLS:
        present = {name: getattr(task, pool) for name, task in members.items() if getattr(task, pool)}
        marked = [[_from(name, one, len(present) > 1) for one in own] for name, own in present.items()]
        pools[pool] = tuple(filter(None, chain.from_iterable(zip_longest(*marked))))
    notes = tuple(note for task in tasks for note in task.notes)
    return Mixture("+".join(members), **pools, notes=notes, members=members)


def _from(name: str, problem: Problem, among_others: bool) -> Problem:
    category = ": ".join(filter(None, [name * among_others, problem.category]))
    return replace(problem, id=f"{name}/{problem.id}", category=category, source=name)
