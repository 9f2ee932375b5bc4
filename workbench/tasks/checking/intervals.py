"""Sets of real numbers, written as intervals or as inequalities that are solved for their variable."""

import re
from typing import NamedTuple

from workbench.tasks.checking.quantities import split_outside_brackets

_RELATION = re.compile(r" ?(\\[lg]e(?:q(?:slant)?)?(?![a-z])|\\[lg]t(?![a-z])|[<>]=?) ?")
_VARIABLE = re.compile(r"[A-Za-z]|\\(?:theta|alpha|beta|lambda)")
_BRACKETED = re.compile(r"(?:([A-Za-z]) ?\\in ?)?([(\[])(.+)([)\]])")
_INFINITY = re.compile(r"\+? ?(?:\\infty|\binf(?:inity)?\b|\boo\b) ?", re.IGNORECASE)
_INFINITE = r"\infty"


class Interval(NamedTuple):
    """`brackets` is such as "[)". `variable` is empty where none is named."""

    low: str
    high: str
    brackets: str
    variable: str = ""


def intervals_of(text: str) -> list[Interval]:
    """The members of a union. Empty unless the whole text is one."""
    parts = split_outside_brackets(_INFINITY.sub(lambda _: _INFINITE, text), r"\\cup| or |,")
    found = [_bracketed(part) or _solved(part) for part in parts]
    return [] if None in found else [one for one in found if one]


def _bracketed(text: str) -> Interval | None:
    if (written := _BRACKETED.fullmatch(text)) and len(ends := split_outside_brackets(written[3], ",")) == 2:
        return Interval(ends[0], ends[1], written[2] + written[4], written[1] or "")
    return None


def _solved(text: str) -> Interval | None:
    """One that is not solved may have been copied from the question."""
    parts = _RELATION.split(text)
    sides, relations = parts[::2], parts[1::2]
    rising = {relation.startswith(("<", r"\l")) for relation in relations}
    if len(rising) != 1:
        return None
    closed = [relation not in ("<", ">", r"\lt", r"\gt") for relation in relations]
    if rising == {False}:
        sides, closed = sides[::-1], closed[::-1]
    if len(sides) == 2 and _VARIABLE.fullmatch(sides[0]):
        sides, closed = ["-" + _INFINITE, *sides], [False, *closed]
    elif len(sides) == 2:
        sides, closed = [*sides, _INFINITE], [*closed, False]
    if len(sides) != 3 or not _VARIABLE.fullmatch(sides[1]):
        return None
    return Interval(sides[0], sides[2], "(["[closed[0]] + ")]"[closed[1]], sides[1])
