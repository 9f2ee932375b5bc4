"""Rules that each rate a Countdown response from 0 to 1. The last two have nothing to do with being right."""

import re

_STEP = re.compile(r"(\d+)([-+*/])(\d+)=(\d+)")


def _steps(response: str) -> list[tuple[int, str, int, int]]:
    return [(int(a), sign, int(b), int(c)) for a, sign, b, c in _STEP.findall(response)]


def _share(flags: list[bool]) -> float:
    return sum(flags) / len(flags) if flags else 0.0


def true_steps(response: str) -> float:
    return _share(
        [
            {"+": a + b == c, "-": a - b == c, "*": a * b == c, "/": b * c == a}[sign]
            for a, sign, b, c in _steps(response)
        ]
    )


def uses_the_numbers(response: str, numbers: list[int]) -> float:
    used = [number for a, _, b, _ in _steps(response) for number in (a, b)]
    return _share([used.count(number) >= numbers.count(number) for number in numbers])


def ends_at_the_target(response: str, answer: str) -> float:
    return float(response.rstrip().endswith(f"={answer}"))


def larger_first(response: str) -> float:
    return _share([a >= b for a, _, b, _ in _steps(response)])


def even_operands(response: str) -> float:
    return _share([number % 2 == 0 for a, _, b, _ in _steps(response) for number in (a, b)])
