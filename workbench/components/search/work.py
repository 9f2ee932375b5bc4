"""A search is written for one problem, as a generator. Many run together, and share each pass of a model."""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
# Gives one result for each item.
Service = Callable[[list[Any]], Sequence[Any]]
# It yields a service with some items, is sent their results, and at last returns a T.
Work = Generator[tuple[Service, list[Any]], Any, T]


def ask(service: Service, items: Sequence[Any]) -> Work[list[Any]]:
    return (yield service, list(items)) if items else []


def together(searches: Sequence[Work[T]]) -> list[T]:
    """Run the searches side by side, and return their results.

    In each round, a service is called once for all who wait on it.
    """
    found: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        waiting: dict[Service, dict[int, list[Any]]] = {}
        for place, reply in replies.items():
            try:
                service, items = searches[place].send(reply)
            except StopIteration as end:
                found[place] = end.value
            else:
                waiting.setdefault(service, {})[place] = items
        replies = {}
        for service, asked in waiting.items():
            results = iter(service([item for items in asked.values() for item in items]))
            replies |= {place: list(islice(results, len(items))) for place, items in asked.items()}
    return [found[place] for place in range(len(searches))]
