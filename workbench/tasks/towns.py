"""The map of `routes` and `walk`: towns on a square grid, some of which are pits."""

import functools
import random

from workbench.tasks.paths import fewest_moves

_SIDE, _PIT_COUNT = 8, 9
# How often the guide moves at random.
_WANDERS = 0.25

_drawn = random.Random(0)
# Numbers are shuffled, so that none tells where its town lies.
TOWNS = [str(number) for number in _drawn.sample(range(10, 10 + _SIDE**2), _SIDE**2)]
# Each town's row and column.
PLACES = {town: divmod(index, _SIDE) for index, town in enumerate(TOWNS)}
# Pits lie inland, where they are in the way.
PITS = frozenset(
    _drawn.sample([town for town in TOWNS if {0, _SIDE - 1}.isdisjoint(PLACES[town])], _PIT_COUNT)
)

MAP_IN_WORDS = (
    "These towns lie on a grid:\n"
    + "\n".join(" ".join(TOWNS[first : first + _SIDE]) for first in range(0, _SIDE**2, _SIDE))
    + f"\nA move goes one town up, down, left or right. Never enter {', '.join(sorted(PITS))}."
)


def journeys() -> list[tuple[str, str]]:
    """List every start and goal that some route joins."""
    safe = sorted(PLACES.keys() - PITS)
    return [(start, goal) for start in safe for goal in safe if distances(goal).get(start)]


@functools.cache
def neighbours(town: str) -> list[str]:
    return [other for other in TOWNS if _blocks_apart(town, other) == 1]


@functools.cache
def distances(goal: str) -> dict[str, int]:
    """Count the fewest moves that avoid the pits, from every town that has a way there."""
    return fewest_moves(goal, lambda town: (near for near in neighbours(town) if near not in PITS))


@functools.cache
def nearer(town: str, goal: str) -> list[str]:
    """List the neighbours that lie on a shortest safe route."""
    return [near for near in neighbours(town) if distances(goal).get(near) == distances(goal)[town] - 1]


def guides_choices(town: str, goal: str, draw: float) -> list[str]:
    """List the moves that the guide, who cannot see the pits, picks among. `draw` is uniform in [0, 1)."""
    return neighbours(town) if draw < _WANDERS else _straight_on(town, goal)


@functools.cache
def _straight_on(town: str, goal: str) -> list[str]:
    """List the neighbours that would lie on a shortest route if there were no pits."""
    return [near for near in neighbours(town) if _blocks_apart(near, goal) < _blocks_apart(town, goal)]


def _blocks_apart(town: str, other: str) -> int:
    return sum(abs(ours - theirs) for ours, theirs in zip(PLACES[town], PLACES[other], strict=True))
