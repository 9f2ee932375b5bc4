"""Countdown in levels, from problems that a built-in model nearly always solves to some it never does."""

import functools
import random
from dataclasses import replace
from typing import NamedTuple

from workbench.core.problem import Problem
from workbench.tasks import guidance
from workbench.tasks.countdown import INSTRUCTION, Countdown, puzzle, steps_from
from workbench.tasks.equations import Equation
from workbench.tasks.pools import split_by_level

_HELD_OUT_PER_LEVEL, _TRAINED_PER_LEVEL, _TRIES_PER_LEVEL = 40, 80, 1500
_VARIANT_CHANCE = 0.5


class Level(NamedTuple):
    """No step's result exceeds the largest target. `shown` weighs the level in the warm-up."""

    numbers: int
    symbols: str
    largest_number: int
    targets: range
    shown: int


LEVELS = (
    Level(2, "+", 20, range(1, 31), 4),
    Level(3, "+-", 12, range(1, 31), 4),
    Level(4, "+-*/", 12, range(1, 31), 2),
    Level(5, "+-*/", 12, range(41, 100), 1),
)


class Cliff(Countdown):
    @property
    def teaches_guidance(self) -> bool:
        return True

    def solutions(self, problem: Problem) -> list[str]:
        """Five numbers have too many to list."""
        return [problem.solution]

    def demonstrations(self, most: int) -> list[tuple[Problem, list[str]]]:
        chooser, shown = random.Random(1), list[tuple[Problem, list[str]]]()
        while len(shown) < most:
            (level,) = chooser.choices(LEVELS, [one.shown for one in LEVELS])
            if self.is_held_out(problem := _problem(level, chooser)):
                continue
            shown.append(
                (replace(problem, prompt=_guided(problem, level, chooser).asked), [problem.solution])
            )
            # A variant is easier only for a model that has seen its like, such as two numbers to multiply.
            while chooser.random() < _VARIANT_CHANCE and (easier := self.easier(problem)):
                problem = chooser.choice(easier)
                shown.append((problem, [problem.solution]))
        return shown


def cliff(name: str) -> Cliff:
    chooser = random.Random(0)
    drawn = ([_problem(level, chooser) for _ in range(_TRIES_PER_LEVEL)] for level in LEVELS)
    pools = split_by_level(({one.id: one for one in own}.values() for own in drawn), _HELD_OUT_PER_LEVEL)
    # Few enough to recur within a run, which methods that remember a problem need.
    pools["train"] = pools["train"][: _TRAINED_PER_LEVEL * len(LEVELS)]
    return Cliff(name, **pools, instruction=INSTRUCTION)


def _problem(level: Level, chooser: random.Random) -> Problem:
    """Each step joins one more number to the result so far."""
    while True:
        numbers, chain = [chooser.randint(1, level.largest_number)], list[Equation]()
        while len(numbers) < level.numbers:
            chain.append(chooser.choice(_steps(level, chain[-1].result if chain else numbers[0])))
            numbers.append(chain[-1].right)
        if (target := chain[-1].result) in level.targets:
            chooser.shuffle(numbers)
            return puzzle(numbers, target, "\n".join(map(str, chain)), f"{level.numbers} numbers")


@functools.cache
def _steps(level: Level, left: int) -> list[Equation]:
    steps = (step for right in range(1, level.largest_number + 1) for step in steps_from(left, right))
    return [step for step in steps if step.symbol in level.symbols and step.result <= level.targets[-1]]


def _guided(problem: Problem, level: Level, chooser: random.Random) -> Problem:
    """As it is, or with any of the help that a method gives."""
    lines, kind = problem.solution.splitlines(), chooser.random()
    if kind < 0.35:
        return problem
    if kind < 0.75:
        return guidance.with_hint(problem, chooser.choice(list(guidance.ever_stronger(problem))).text)
    if kind < 0.88:
        return guidance.with_beginning(problem, chooser.choice([0.25, 0.5, 0.75]))
    if (right := chooser.randint(0, len(lines))) == len(lines):
        return guidance.with_critique(problem, problem.solution, guidance.RIGHT)
    attempt = lines[:right] + _problem(level, chooser).solution.splitlines()[right:]
    return guidance.with_critique(problem, "\n".join(attempt), guidance.mending(lines[: right + 1]))
