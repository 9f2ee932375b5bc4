"""A step scorer, as a search asks it."""

from collections.abc import Callable, Sequence

from workbench.components.scorers.choice import ScoredSteps
from workbench.components.search.tree import Node, Scorer
from workbench.core.problem import Problem
from workbench.training.context import Context


def step_scorer(
    context: Context, named: ScoredSteps, shown: Callable[[Node], Problem] = lambda node: node.tree.problem
) -> Scorer:
    """Make a scorer of nodes that computes repeats once.

    By default it is `shown` a problem without its answer.
    """
    scorer, known = named.step_scorer(context), dict[tuple[str, str], Sequence[float]]()

    def score(nodes: list[Node]) -> list[Sequence[float]]:
        keys = [(node.tree.problem.id, node.text) for node in nodes]
        new = {
            key: (shown(node), node.text) for key, node in zip(keys, nodes, strict=True) if key not in known
        }
        if new:
            known.update(zip(new, scorer(list(new.values())), strict=True))
        return [known[key] or [-1.0] for key in keys]

    return score
