"""Countdown: reach a target from given numbers, each used exactly once. Most problems have many solutions."""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations_with_replacement, permutations

from workbench.core.problem import Problem
from workbench.tasks.checking.commitments import after_thinking, marked_answer
from workbench.tasks.equations import Equation, Equations, chain_of, hints_of
from workbench.tasks.expressions import Expression, parse_equation, parse_expression
from workbench.tasks.guidance import mending
from workbench.tasks.pools import split

INSTRUCTION = (
    "Reach the target with + - * /, using each number exactly once. "
    "Give the expression inside <answer></answer> tags."
)


class Countdown(Equations):
    """A response is either one marked expression, or a chain of equations, one per line."""

    def check(self, problem: Problem, response: str) -> bool:
        marked = marked_answer(response)
        if marked is not None:
            return _is_solution(marked, problem)
        pools = list(_pools(problem, after_thinking(response).strip().splitlines()))
        return bool(pools) and pools[-1] == [int(problem.answer)]

    def answer(self, problem: Problem, response: str) -> str:
        """The whole solution: its result is given in the question, so a vote on that would say nothing."""
        marked = marked_answer(response)
        lines = (after_thinking(response) if marked is None else marked).replace(" ", "").split()
        return "; ".join(lines)

    def solutions(self, problem: Problem) -> list[str]:
        return _solutions(problem.data["numbers"])[int(problem.answer)]

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        lines = [response[start:end] for start, end in self.steps(response)]
        target = Fraction(problem.answer)
        verdicts = []
        for line, pool in zip(lines, _pools(problem, lines), strict=True):
            if (marked := marked_answer(line)) is not None:
                verdicts.append(_is_solution(marked, problem))
            else:
                verdicts.append(pool is not None and _can_reach([*map(Fraction, pool)], target))
        return verdicts

    def critique(self, problem: Problem, response: str) -> str:
        """The response's own steps for as long as they can lead to the target, and then one that does."""
        numbers, target, kept = list(problem.data["numbers"]), int(problem.answer), list[Equation]()
        for step in chain_of(response.replace(" ", "")):
            if len(numbers) == 2 or step not in _good_steps(numbers, target):
                break
            numbers, kept = _taking(step, numbers), [*kept, step]
        good = list(_good_steps(numbers, target))
        usual = [step for step in chain_of(problem.solution)[len(kept) :][:1] if step in good]
        onward = [step for step in good if kept and step.left == kept[-1].result]
        return mending(list(map(str, [*kept, (usual or onward or good)[0]])))

    def simplified(self, problem: Problem) -> Iterator[Problem]:
        """The problem with its first step taken, and the problem of getting as far as its last."""
        numbers, chain = problem.data["numbers"], chain_of(problem.solution)
        if len(chain) > 1:
            last, before = chain[-1], chain[-2].result
            rest = list(numbers)
            rest.remove(last.right if last.left == before else last.left)
            for own, steps in ((_taking(chain[0], numbers), chain[1:]), (rest, chain[:-1])):
                yield puzzle(own, steps[-1].result, "\n".join(map(str, steps)), f"{len(own)} numbers")

    def essence(self, problem: Problem) -> str:
        return _name(problem.data["numbers"], int(problem.answer))


def countdown(name: str, *, count: int, largest: int, largest_target: int, held_out: int) -> Countdown:
    """Every problem of `count` numbers that whole, positive steps can solve."""
    shuffler = random.Random(0)
    problems = []
    # One problem per multiset and target: a reordering in another pool would leak.
    for multiset in combinations_with_replacement(range(1, largest + 1), count):
        for target, solutions in sorted(_solutions(multiset).items()):
            if target <= largest_target:
                numbers = shuffler.sample(multiset, count)
                problems.append(puzzle(numbers, target, solutions[0], _category(solutions)))
    return Countdown(name, **split(problems, held_out), instruction=INSTRUCTION)


def puzzle(numbers: list[int], target: int, solution: str, category: str) -> Problem:
    prompt = f"Make {target} from {','.join(map(str, numbers))}"
    name, data = _name(numbers, target), {"numbers": numbers}
    return Problem(name, prompt, str(target), category, solution, data, hints_of(solution))


def _name(numbers: Sequence[int], target: int) -> str:
    return f"{target}:{','.join(map(str, sorted(numbers)))}"


def steps_from(a: int, b: int) -> list[Equation]:
    """Those with a whole, positive result."""
    results = {"+": a + b, "-": a - b, "*": a * b, "/": a // b if a % b == 0 else 0}
    return [Equation(a, symbol, b, result) for symbol, result in results.items() if result > 0]


def _taking(step: Equation, numbers: Sequence[int]) -> list[int]:
    left = list(numbers)
    left.remove(step.left)
    left[left.index(step.right)] = step.result
    return left


def _good_steps(numbers: Sequence[int], target: int) -> Iterator[Equation]:
    """Those after which whole, positive steps can still reach the target."""
    for a, b in dict.fromkeys(permutations(numbers, 2)):
        for step in steps_from(a, b):
            if _is_solvable(tuple(sorted(_taking(step, numbers))), target):
                yield step


@functools.lru_cache(2**16)
def _is_solvable(numbers: tuple[int, ...], target: int) -> bool:
    return numbers == (target,) or any(_good_steps(numbers, target))


def _category(solutions: list[str]) -> str:
    """The hardest operation that no solution avoids."""
    if all("/" in solution for solution in solutions):
        return "divide"
    return "multiply" if all("*" in text or "/" in text for text in solutions) else "add"


def _solutions(numbers: Sequence[int]) -> dict[int, list[str]]:
    """Each reachable target, with its distinct chains of equations."""
    if len(numbers) == 1:
        return {numbers[0]: [""]}
    found: dict[int, set[str]] = defaultdict(set)
    for a, b, *rest in set(permutations(numbers)):
        for step in steps_from(a, b):
            line = str(step)
            for target, tails in _solutions([step.result, *rest]).items():
                found[target].update(f"{line}\n{tail}".strip() for tail in tails)
    return {target: sorted(chains) for target, chains in found.items()}


def _given(problem: Problem) -> Counter[Fraction]:
    return Counter(map(Fraction, problem.data["numbers"]))


def _is_solution(text: str, problem: Problem) -> bool:
    text = text.strip("$. ")
    expression = parse_equation(text) if "=" in text else parse_expression(text)
    if expression is None:
        return False
    return Counter(expression.numbers) == _given(problem) and expression.value == Fraction(problem.answer)


def _pools(problem: Problem, lines: list[str]) -> Iterator[list[Fraction | int] | None]:
    """The numbers left after each line; None from the first false or illegal line on."""
    pool: list[Fraction | int] | None = problem.data["numbers"]
    for line in filter(str.strip, lines):
        pool = None if pool is None else _after(pool, parse_equation(line))
        yield pool


def _after(pool: list[Fraction | int], equation: Expression | None) -> list[Fraction | int] | None:
    if equation is None:
        return None
    left = list(pool)
    for number in equation.numbers:
        if number not in left:
            return None
        left.remove(number)
    return [*left, equation.value]


def _can_reach(numbers: list[Fraction], target: Fraction) -> bool:
    if len(numbers) == 1:
        return numbers[0] == target
    return any(
        _can_reach([result, *rest], target)
        for a, b, *rest in permutations(numbers)
        for result in (a + b, a - b, a * b, *([a / b] if b else []))
    )
