"""Sequences laid out as a prefix tree, so that what they share is read once and nothing is padded."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

import torch
from torch import Tensor

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order, and for each sequence the nodes that spell it."""

    tokens: list[int]
    depths: list[int]
    # Node i's descendants are the nodes after it and before ends[i].
    ends: list[int]
    paths: dict[Ids, list[int]]

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> "Tree":
        tree = cls([], [], [], {})
        previous: Ids = ()
        path: list[int] = []
        for sequence in sorted(set(sequences)):
            shared = len(commonprefix([previous, sequence]))  # noqa: RUF071 (of tuples, not paths)
            start, added = len(tree.tokens), len(sequence) - shared
            path = [*path[:shared], *range(start, start + added)]
            tree.tokens.extend(sequence[shared:])
            tree.depths.extend(range(shared, len(sequence)))
            tree.ends.extend([0] * added)
            for node in path:
                tree.ends[node] = start + added
            tree.paths[sequence], previous = path, sequence
        return tree

    def visibility(self, device: torch.device) -> Tensor:
        """[nodes, nodes]: whether the column is the row or one of its ancestors."""
        nodes = torch.arange(len(self.tokens), device=device)
        return (nodes <= nodes[:, None]) & (nodes[:, None] < torch.tensor(self.ends, device=device))
