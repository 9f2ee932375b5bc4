"""Sums of two to five numbers, where more terms make a direct answer less sure. Two formats share them."""

import random
import re
from dataclasses import dataclass
from itertools import accumulate, cycle
from typing import ClassVar, Self

from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.tasks.checking.answers import final_answer
from workbench.tasks.checking.confidence import MARKER, without_confidence
from workbench.tasks.equations import Equations, chain_of, hints_of
from workbench.tasks.pools import split, split_by_level

THINK, SHORT = "<think>", "<short>"
_TERMS, _LARGEST_TERM, _LARGEST_TOTAL = (2, 3, 4, 5), 9, 20
_TRIES_PER_LEVEL, _HELD_OUT_PER_LEVEL, _TRAINED_PER_LEVEL = 2000, 32, 256
_EQUATION = re.compile(r"(?<![\d+-])[\d+-]+=-?\d+")


@dataclass(frozen=True)
class _Sums(Equations):
    """There are few short sums and many long ones. The training pool evens that out."""

    # Each level's problems that are not held out, of which the training pool has the first.
    worked: tuple[tuple[Problem, ...], ...] = ()
    # How often a built-in model sees each level.
    shown: ClassVar[tuple[int, ...]] = (1, 1, 1, 1)

    @classmethod
    def asking(cls, name: str, instruction: str) -> Self:
        levels = _levels()
        pools = split_by_level(levels, _HELD_OUT_PER_LEVEL)
        worked = tuple(split(level, _HELD_OUT_PER_LEVEL)["train"] for level in levels)
        kept = {problem.id for level in worked for problem in level[:_TRAINED_PER_LEVEL]}
        pools["train"] = tuple(problem for problem in pools["train"] if problem.id in kept)
        return cls(name, **pools, instruction=instruction, worked=worked)

    def demonstrations(self, most: int) -> list[tuple[Problem, list[str]]]:
        levels = [cycle(level) for level in self.worked]
        turns = [level for level, times in zip(levels, self.shown, strict=True) for _ in range(times)]
        problems = [next(level) for _ in range(max(map(len, self.worked))) for level in turns]
        return [(problem, self.solutions(problem)) for problem in problems[:most]]

    def check(self, problem: Problem, response: str) -> bool:
        return self.answer(problem, response) == problem.answer

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        """A line's equations must be the worked solution's, and the last line must end in the answer."""
        needed = set(problem.solution.splitlines())
        lines = ["".join(response[start:end].split()) for start, end in self.steps(response)]
        verdicts = [needed.issuperset(_EQUATION.findall(line)) for line in lines]
        return verdicts[:-1] + [last and self.check(problem, response) for last in verdicts[-1:]]

    def simplified(self, problem: Problem) -> list[Problem]:
        """The sum with its first step taken, and the sum without its last term."""
        first, second, *rest = terms = _terms(problem)
        return [_problem([first + second, *rest]), _problem(terms[:-1])] if rest else []

    def essence(self, problem: Problem) -> tuple[int, ...]:
        return tuple(sorted(_terms(problem)))

    def answer(self, problem: Problem, response: str) -> str:
        return final_answer(without_confidence(response).lstrip().removeprefix(SHORT), "0")


class TwoModes(_Sums):
    """A response's first token says whether it will think."""

    def solutions(self, problem: Problem) -> list[str]:
        """Longer sums are thought about a little more often, so a built-in model has a sense of length."""
        thought, tenths = f"{THINK}{problem.solution}</think>{problem.answer}", (3, 4, 6, 7)[_level(problem)]
        return _shuffled([thought] * tenths + [f"{SHORT}{problem.answer}"] * (10 - tenths), problem)


class WithConfidence(_Sums):
    """A built-in model knows short sums well and the longest not at all, and so has cause to doubt."""

    shown = (6, 3, 1, 0)

    def solutions(self, problem: Problem) -> list[str]:
        """As with a real model, confidence is mostly high, and only a little lower on harder questions."""
        usual = 10 - _level(problem)
        stated = [*range(11), *[usual] * 14, *[usual - 1] * 5]
        return _shuffled([f"Answer: {problem.answer}, {MARKER} {one}" for one in stated], problem)


def two_modes(name: str) -> Task:
    instruction = (
        f"Either write {SHORT} and then only the result, or work it out between {THINK} and </think> "
        "and then give the result."
    )
    return TwoModes.asking(name, instruction)


def with_confidence(name: str) -> Task:
    instruction = f"Reply in the form 'Answer: <result>, {MARKER} <a whole number from 0 to 10>'."
    return WithConfidence.asking(name, instruction)


def _shuffled(solutions: list[str], problem: Problem) -> list[str]:
    """A built-in model's vocabulary comes from first solutions, so each kind must often be first."""
    return random.Random(problem.id).sample(solutions, len(solutions))


def _level(problem: Problem) -> int:
    return problem.solution.count("\n")


def _terms(problem: Problem) -> list[int]:
    chain = chain_of(problem.solution)
    return [chain[0].left, *(step.result - step.left for step in chain)]


def _levels() -> list[list[Problem]]:
    chooser, levels = random.Random(0), []
    for count in _TERMS:
        # One problem per multiset: a reordering in another pool would leak.
        found: dict[tuple[int, ...], list[int]] = {}
        for _ in range(_TRIES_PER_LEVEL):
            terms = [chooser.randint(1, _LARGEST_TOTAL)]
            for _ in range(count - 1):
                reachable = range(max(-_LARGEST_TERM, -sum(terms)), _LARGEST_TERM + 1)
                terms.append(chooser.choice([n for n in reachable if n and sum(terms) + n <= _LARGEST_TOTAL]))
            found.setdefault(tuple(sorted(terms)), terms)
        levels.append(list(map(_problem, found.values())))
    return levels


def _problem(terms: list[int]) -> Problem:
    totals = list(accumulate(terms))
    expression = "".join(f"{term:+}" for term in terms).removeprefix("+")
    steps = zip(totals, terms[1:], strict=False)
    solution = "\n".join(f"{total}{term:+}={total + term}" for total, term in steps)
    return Problem(
        id=expression,
        prompt=f"What is {expression}?",
        answer=str(totals[-1]),
        category=f"{len(terms)} terms",
        solution=solution,
        hints=hints_of(solution),
    )
