"""Which of several responses to give. One without an answer is dropped, and a tie goes to the first."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

from workbench.components.search.tree import Node, Tree
from workbench.components.search.work import Work

Reduction = Literal["min", "last", "mean"]
_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "last": lambda scores: scores[-1],
    "mean": fmean,
}


def reduced(scores: Sequence[float] | None, by: Reduction) -> float:
    return _REDUCTIONS[by](scores) if scores else -1.0


def best(nodes: Sequence[Node], merit: Callable[[Node], float]) -> Node:
    return max([node for node in nodes if node.answer] or nodes, key=merit)


def vote(nodes: Sequence[Node], weight: Callable[[Node], float] = lambda node: 1) -> Node:
    """Return the first response with the answer whose weights add up to most."""
    support = dict.fromkeys((node.answer for node in nodes), 0.0)
    for node in nodes:
        support[node.answer] += weight(node)
    return best(nodes, lambda node: support[node.answer])


def majority(tree: Tree, count: int) -> Work[Node]:
    return vote((yield from tree.sample(count)))


def greedy(tree: Tree) -> Work[Node]:
    return (yield from tree.grow([tree.root], 1, whole=True, greedy=True))[0]
