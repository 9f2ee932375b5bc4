"""Arithmetic with a calculator. A small model needs it for a product, and not where two terms cancel."""

import random
from collections.abc import Sequence
from decimal import Decimal

from workbench.core.environment import Environment
from workbench.core.problem import Problem
from workbench.core.task import Script
from workbench.tasks.checked import CheckedTask
from workbench.tasks.checking.commitments import between_tags
from workbench.tasks.environments.answering import Answering
from workbench.tasks.environments.scripts import scripts_of
from workbench.tasks.environments.tools import Tool, instruction_for
from workbench.tasks.expressions import parse_expression
from workbench.tasks.pools import split_by_level

_HELD_OUT_PER_LEVEL, _PER_LEVEL, _LARGEST = 64, 384, 60
# How often the expert reaches for the calculator, whatever the problem, and how often it does so again.
_CALCULATES, _CHECKS_AGAIN = 0.6, 0.25


def calculate(expression: str) -> str:
    """Works out numbers joined by + - * / and brackets."""
    parsed = parse_expression(expression.partition("=")[0], signed=True, decimals=True)
    if parsed is None:
        return "Error: use only numbers, + - * / and brackets, and do not divide by 0."
    value = parsed.value
    return str(value) if value.denominator == 1 else f"{Decimal(value.numerator) / value.denominator:.12g}"


CALCULATOR = Tool(calculate, "calculator")


class Calculations(CheckedTask):
    def environment(self, problem: Problem) -> Environment:
        return _Calculating(self, problem, [CALCULATOR])

    def check(self, problem: Problem, response: str) -> bool:
        return self.answer(problem, response) == problem.answer

    def answer(self, problem: Problem, response: str) -> str:
        return super().answer(problem, response) if between_tags(response, "answer") else ""

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        return scripts_of(self, most)


class _Calculating(Answering):
    insists = True
    calls = 0

    def seen(self, result: str) -> str:
        self.calls += 1
        return result

    def expert(self) -> str:
        if self.rng.random() < (_CHECKS_AGAIN if self.calls else _CALCULATES):
            return f"<calculator>{self.problem.id}</calculator>"
        # It can only guess a product. Right answers would teach the model the training pool by heart.
        knows = self.calls or self.problem.category == "cancels"
        return f"<answer>{self.problem.answer if knows else self.rng.integers(_LARGEST) + 1}</answer>"


def calculator(name: str) -> Calculations:
    terms, factors = range(1, _LARGEST + 1), range(2, 13)
    cancelling = [f"{a}{there}{b}{back}{b}" for a in terms for b in factors for there, back in ("+-", "*/")]
    # One order of each pair of factors: the other, in another pool, would leak.
    pairs = [f"{a}*{b}" for a in factors for b in factors if b <= a]
    products = [f"{pair}{sign}{c}" for pair in pairs for sign in "+-" for c in terms]
    levels = []
    for category, expressions in (("cancels", cancelling), ("product", products)):
        kept = random.Random(0).sample(
            [one for one in expressions if int(calculate(one)) in terms], _PER_LEVEL
        )
        levels.append([Problem(one, f"What is {one}?", calculate(one), category) for one in kept])
    instruction = f"Give the result inside <answer></answer> tags.\n{instruction_for([CALCULATOR])}"
    return Calculations(name, **split_by_level(levels, _HELD_OUT_PER_LEVEL), instruction=instruction)
