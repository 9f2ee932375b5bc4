"""A tree from a handful of numbers, to try a rule without a model."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from workbench.components.search.tree import Node
from workbench.core.episode import Sample

# Of a tree, a node asks only what its text commits to.
_NO_TREE: Any = SimpleNamespace(problem=None, grower=SimpleNamespace(answer=lambda problem, text: text))


def sketch(parents: Sequence[int], *, logprob: Sequence[float] = (), **fields: Sequence[Any]) -> list[Node]:
    """Build a tree by hand: a one-token node for each parent's place, where −1 is none.

    Its `text` is its answer.
    """
    nodes: list[Node] = []
    for place, parent in enumerate(parents):
        step = Sample((place,), (logprob[place] if logprob else 0.0,), (0.0,), True)
        own = {name: values[place] for name, values in fields.items()}
        nodes.append(Node(_NO_TREE, place, (), nodes[parent] if parent >= 0 else None, step, step, **own))
        if parent >= 0:
            nodes[parent].children.append(nodes[-1])
    return nodes
