"""Sequences laid out as a prefix tree, so that what they share is read once and nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.episode import Ids


class Chain(NamedTuple):
    """The nodes that spell a sequence. All but the first `shared` are its own, and are consecutive.

    The first `known` have their keys and values already, and so ask no queries.
    """

    path: list[int]
    shared: int
    known: int = 0


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order."""

    tokens: list[int]
    depths: list[int]
    # Node i's descendants are the nodes after it and before ends[i].
    ends: list[int]
    chains: dict[Ids, Chain]

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> "Tree":
        tree = cls([], [], [], {})
        previous: Ids = ()
        path: list[int] = []
        for sequence in [*sorted(set(sequences)), ()]:
            start, shared = len(tree.tokens), shared_length(previous, sequence)
            for node in path[shared:]:
                tree.ends[node] = start
            added = len(sequence) - shared
            path, previous = [*path[:shared], *range(start, start + added)], sequence
            if added:
                tree.tokens.extend(sequence[shared:])
                tree.depths.extend(range(shared, len(sequence)))
                tree.ends.extend([0] * added)
                tree.chains[sequence] = Chain(path, shared)
        return tree


def shared_length(first: Ids, other: Ids) -> int:
    # Siblings part at their last token, and whole tuples compare far faster than a loop does.
    if (last := min(len(first), len(other)) - 1) > 0 and first[:last] == other[:last]:
        return last + (first[last] == other[last])
    for place, (mine, theirs) in enumerate(zip(first, other, strict=False)):
        if mine != theirs:
            return place
    return min(len(first), len(other))
