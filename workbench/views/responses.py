"""Responses as plain text, and ways to shorten what a view lists."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")


class Response(NamedTuple):
    """The fields are named as in a run's tables."""

    response: str
    correct: bool
    truncated: bool
    error: str


def responses_in(table: Any) -> list[Response]:
    return list(map(Response, *(table[name].tolist() for name in Response._fields)))


def distinct(responses: Iterable[Response], most: int, longest: int = 4000) -> list[dict[str, Any]]:
    """Each with its count: the commonest, but right and wrong ones both if there are any."""
    counts = Counter(responses).most_common()
    sides = ([pair for pair in counts if pair[0].correct == side] for side in (True, False))
    chosen = [pair for pairs in zip_longest(*sides) for pair in pairs if pair][:most]
    return [
        one._replace(response=abridged(one.response, longest))._asdict() | {"count": count}
        for one, count in sorted(chosen, key=lambda pair: not pair[0].correct)
    ]


def abridged(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}\n[…]\n{text[-longest // 2 :]}"


def shortened(name: str, longest: int) -> str:
    """On one line, with both ends kept: a grid's names differ only in their last words."""
    name = " ".join(name.split())
    return name if len(name) <= longest else f"{name[: longest // 2 - 1]}…{name[-longest // 2 :]}"


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` evenly spaced items: the last, the first, then ever finer, so that any few are fair."""
    spaced = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int).tolist()
    inner = sorted(range(1, len(spaced) - 1), key=lambda place: -(place & -place))
    return [items[index] for index in dict.fromkeys([*spaced[-1:], *spaced[:1], *(spaced[i] for i in inner)])]
