"""Arithmetic in four levels of difficulty."""

import random
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement, product

from workbench.core.problem import Problem
from workbench.tasks.checking.answers import check_answer
from workbench.tasks.equations import Equations, chain_of, hints_of
from workbench.tasks.expressions import parse_equation, parse_expression
from workbench.tasks.pools import split_by_level

_MOST_PER_LEVEL = 900
_HELD_OUT_PER_LEVEL = 64


class Arithmetic(Equations):
    def check(self, problem: Problem, response: str) -> bool:
        """Only a number counts: any expression for it would leave the work undone."""
        return self.answer(problem, response) == problem.answer

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        """A step is a true equation that the question calls for, or a statement of the right answer."""
        needed = [_shape(line) for line in problem.solution.splitlines()]
        lines = [response[start:end] for start, end in self.steps(response)]
        needed.append(_shape(f"{problem.data['expression']}={problem.answer}"))
        return [
            _shape(line) in needed if "=" in line else check_answer(line, problem.answer) for line in lines
        ]

    def simplified(self, problem: Problem) -> list[Problem]:
        """Each of two steps alone, or one step with numbers half as large."""
        chain = chain_of(problem.solution)
        parts = [(step.left, step.symbol, step.right) for step in chain]
        if len(chain) == 1:
            parts = [(a // 2, symbol, (b + 1) // 2) for a, symbol, b in parts if a > 9]
        return [_problem(f"{max(a, b)}{symbol}{min(a, b)}", "one small step") for a, symbol, b in parts]

    def essence(self, problem: Problem) -> str:
        return str(problem.data["expression"])


def arithmetic(name: str) -> Arithmetic:
    shuffler = random.Random(0)
    levels = {
        "1: add or subtract to 30": list(_sums(range(1, 31))),
        "2: add or subtract to 99": list(_sums(range(31, 100))),
        "3: multiply": [f"{a}*{b}" for b in range(2, 13) for a in range(b, 51)],
        "4: two steps": list(_two_steps()),
    }
    chosen = (
        [_problem(text, category) for text in shuffler.sample(texts, min(len(texts), _MOST_PER_LEVEL))]
        for category, texts in levels.items()
    )
    return Arithmetic(name, **split_by_level(chosen, _HELD_OUT_PER_LEVEL), instruction="")


def _sums(numbers: range) -> Iterator[str]:
    # The larger number comes first: b+a in another pool than a+b would leak.
    for b, a in combinations_with_replacement(numbers, 2):
        yield from (f"{a}+{b}", f"{a}-{b}")


def _two_steps() -> Iterator[str]:
    for (b, a), c in product(combinations_with_replacement(range(2, 13), 2), range(1, 21)):
        yield f"{a}*{b}+{c}"
        if a * b >= c:
            yield f"{a}*{b}-{c}"


def _problem(expression: str, category: str) -> Problem:
    answer = _value(expression)
    lines = [f"{expression}={answer}"]
    first, symbol, last = expression.rpartition("+" if "+" in expression else "-")
    if "*" in first:
        lines = [f"{first}={_value(first)}", f"{_value(first)}{symbol}{last}={answer}"]
    spaced = "".join(f" {character} " if character in "+-*" else character for character in expression)
    return Problem(
        id=expression,
        prompt=f"What is {spaced}?",
        answer=answer,
        category=category,
        solution="\n".join(lines),
        data={"expression": expression},
        hints=hints_of("\n".join(lines)),
    )


def _value(text: str) -> str:
    expression = parse_expression(text)
    assert expression is not None
    return str(expression.value)


def _shape(line: str) -> tuple[Fraction, Counter[Fraction]] | None:
    """What makes two true equations the same step, whatever their spacing and order."""
    equation = parse_equation(line)
    return None if equation is None else (equation.value, Counter(equation.numbers))
