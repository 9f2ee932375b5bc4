"""Split generated problems into the three pools."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import Any

from workbench.core.problem import Problem, stable_id
from workbench.core.task import POOLS


def shuffled(problems: Iterable[Problem], seed: int = 0) -> tuple[Problem, ...]:
    """In the order of a hash of their ids, on which a file's order has no bearing."""
    salt = f"{seed}:" if seed else ""
    return tuple(sorted(problems, key=lambda problem: stable_id(salt + problem.id)))


def split(problems: Iterable[Problem], held_out: int) -> dict[str, Any]:
    """Three disjoint pools."""
    ordered = shuffled(problems)
    return {
        "test": ordered[:held_out],
        "validation": ordered[held_out : 2 * held_out],
        "train": ordered[2 * held_out :],
    }


def split_by_level(levels: Iterable[Iterable[Problem]], held_out: int) -> dict[str, Any]:
    """Interleaved, so that the first n problems of a held-out pool cover the levels evenly."""
    splits = [split(level, held_out) for level in levels]
    return {
        pool: tuple(filter(None, chain.from_iterable(zip_longest(*(level[pool] for level in splits)))))
        for pool in POOLS
    }
