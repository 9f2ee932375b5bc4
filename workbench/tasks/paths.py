"""Shortest paths, for the tasks that are played on a map."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Place = TypeVar("Place", bound=Hashable)


def fewest_moves(goal: Place, neighbours: Callable[[Place], Iterable[Place]]) -> dict[Place, int]:
    """Count the moves to the goal from every place that has a way there, by breadth-first search."""
    found, frontier = {goal: 0}, deque([goal])
    while frontier:
        place = frontier.popleft()
        for near in neighbours(place):
            if near not in found:
                found[near] = found[place] + 1
                frontier.append(near)
    return found
