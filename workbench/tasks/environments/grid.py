"""A maze with one reward, at the goal. Its states recur, both within an episode and across a group."""

import functools
import re

from workbench.core.environment import Environment, Info, Step
from workbench.core.problem import Problem
from workbench.tasks.environments.seeded import PassOrFail, Seeded
from workbench.tasks.paths import fewest_moves
from workbench.tasks.pools import split

Cell = tuple[int, int]
_MAZE = ("...#..", ".#....", ".#.##.", "......", "#.#.#.", "......")
_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_MOVE = re.compile(rf"\b({'|'.join(_MOVES)})\b")
_FREE = [(row, column) for row, line in enumerate(_MAZE) for column, mark in enumerate(line) if mark == "."]
_NEAREST, _FARTHEST, _MOST_MOVES, _HELD_OUT = 3, 8, 10, 128
# How often the expert moves at random, and how often it heads for the goal as if there were no walls.
_WANDERS, _IGNORES_WALLS = 0.45, 0.25


class Grid(Environment):
    """A seed stands for a start and a goal."""

    instruction = (
        f"You are in a maze, and have {_MOST_MOVES} moves to reach the goal. Columns are a to f from the "
        "left, rows are 1 to 6 from the top, and # is a wall:\n" + "\n".join(_MAZE) + "\n"
        "Reply with one word: up, down, left or right."
    )

    def reset(self, *, seed: int = 0) -> tuple[str, Info]:
        (self.place, self.goal), self.moves = _journeys()[seed % len(_journeys())], 0
        return f"Reach {_name(self.goal)}. At {_name(self.place)}", {}

    def step(self, action: str) -> Step:
        named = set(_MOVE.findall(action.lower()))
        after = _moved(self.place, *named) if len(named) == 1 else self.place
        valid, self.place, self.moves = after != self.place, after, self.moves + 1
        arrived, note = self.place == self.goal, "" if len(named) == 1 else "Name one move. "
        info = {"valid": valid, "success": arrived}
        return f"{note}At {_name(self.place)}", float(arrived), arrived, self.moves == _MOST_MOVES, info

    def state_key(self) -> str:
        return _name(self.place)

    def render(self) -> str:
        rows = [list(line) for line in _MAZE]
        for (row, column), mark in ((self.goal, "G"), (self.place, "@")):
            rows[row][column] = mark
        return "\n".join(map("".join, rows))

    def expert(self) -> str:
        whim, costs = self.rng.random(), dict.fromkeys(_MOVES, 0)
        for move, (down, across) in _MOVES.items():
            if whim >= _WANDERS + _IGNORES_WALLS:
                costs[move] = _distances(self.goal)[_moved(self.place, move)]
            elif whim >= _WANDERS:
                costs[move] = abs(self.place[0] + down - self.goal[0]) + abs(
                    self.place[1] + across - self.goal[1]
                )
        return str(self.rng.choice([move for move, cost in costs.items() if cost == min(costs.values())]))


def grid(name: str) -> Seeded:
    """No held-out pair of a start and a goal is trained on."""
    problems = [
        Problem(
            id=f"{_name(start)}-{_name(goal)}",
            prompt=Grid().reset(seed=seed)[0],
            answer=_name(goal),
            category=f"{_distances(goal)[start]} moves",
            seed=seed,
        )
        for seed, (start, goal) in enumerate(_journeys())
    ]
    return PassOrFail(name, **split(problems, _HELD_OUT), instruction=Grid.instruction, prototype=Grid())


def _name(cell: Cell) -> str:
    return f"{'abcdef'[cell[1]]}{cell[0] + 1}"


@functools.cache
def _moved(cell: Cell, move: str) -> Cell:
    after = cell[0] + _MOVES[move][0], cell[1] + _MOVES[move][1]
    return after if after in _FREE else cell


@functools.cache
def _distances(goal: Cell) -> dict[Cell, int]:
    return fewest_moves(goal, lambda cell: (_moved(cell, move) for move in _MOVES))


@functools.cache
def _journeys() -> list[tuple[Cell, Cell]]:
    return [
        (start, goal) for start in _FREE for goal in _FREE if _NEAREST <= _distances(goal)[start] <= _FARTHEST
    ]
