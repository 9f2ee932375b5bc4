"""Monte Carlo tree search, whose rules a subclass gives, as a rollout stage."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import pandas as pd

from workbench.components.search.grower import Grower
from workbench.components.search.scoring import step_scorer
from workbench.components.search.tree import Node, Tree
from workbench.components.search.work import Work, ask, together
from workbench.components.stored import watch
from workbench.core.batch import Batch
from workbench.core.episode import SEARCHED, Episode, Turn
from workbench.core.problem import Problem
from workbench.core.values import Count, NonNegative
from workbench.rollout.answers import judged
from workbench.training.context import Context

# The episodes to train on, each with the node at which it ends.
Lessons = list[tuple[Node, Episode]]
_LOGGED_TREES = 4


def puct(node: Node, prior: float, exploration: float) -> float:
    """Return the PUCT priority, Q + c·P·√N_parent / (1 + N)."""
    assert node.parent is not None
    return node.value + exploration * prior * math.sqrt(node.parent.visits) / (1 + node.visits)


class Grader:
    """The gold answers of one step's problems, for a search that trains."""

    def __init__(self, context: Context, problems: Mapping[Tree, Problem]) -> None:
        self.context, self.problems = context, problems
        self.groups = {tree: context.new_group() for tree in problems}
        self._judged: dict[Node, Episode] = {}
        # Its scorers are shown the answers too.
        self.scorer = functools.cache(
            lambda named: step_scorer(context, named, lambda node: problems[node.tree])
        )

    def __call__(self, endings: list[Node]) -> list[bool]:
        new = [node for node in dict.fromkeys(endings) if node not in self._judged]
        unjudged = [self.unjudged(node, Turn.of(node.prompt, node.written)) for node in new]
        self._judged |= zip(new, judged(self.context.rollouts, unjudged), strict=True)
        return [self._judged[node].correct for node in endings]

    def unjudged(self, node: Node, turn: Turn, group: int | None = None) -> Episode:
        group, cut_off = (
            self.groups[node.tree] if group is None else group,
            node.ended and not node.written.finished,
        )
        return Episode(self.problems[node.tree], group, (turn,), node.text, False, cut_off, SEARCHED)

    def episode(
        self, node: Node, *, step_only: bool = False, group: int | None = None, **info: Any
    ) -> Episode:
        """Make an episode of the response up to `node`, or of its last step after the rest.

        Only an ending can be correct.
        """
        before = node.parent.written.ids if step_only and node.parent else ()
        sample = node.step if step_only else node.written
        # So that the update checks the sampler, as it does for any fresh episode.
        self.context.rollouts.mark_on_policy(node.prompt + before, sample)
        episode = self.unjudged(node, Turn.of(node.prompt + before, sample, **info), group)
        if not node.ended:
            return episode
        verdict = self._judged[node]
        return replace(episode, correct=verdict.correct, error=verdict.error)


@dataclass
class TreeSearch:
    """Each simulation goes down by `priority`, and `visit`s the leaf that it reaches."""

    simulations: Count
    children: Count
    exploration: NonNegative
    scorer_calls: int = field(default=0, init=False)

    needs = frozenset({"correct"})

    def priority(self, node: Node) -> float:
        """Rate a node for selection: the search descends to the highest."""
        raise NotImplementedError

    def back_up(self, node: Node, value: float) -> None:
        """Pass a new value from the node up to its ancestors."""
        raise NotImplementedError

    def visit(self, leaf: Node, grade: Grader) -> Work[None]:
        """Expand it, and back up what was found."""
        raise NotImplementedError

    def lessons(self, tree: Tree, grade: Grader) -> Lessons:
        """Choose what to train on from a finished tree."""
        raise NotImplementedError

    def options(self, node: Node) -> Sequence[Node]:
        return node.children

    def descend(self, node: Node) -> Node:
        while options := self.options(node):
            node = max(options, key=self.priority)
        return node

    def expand(self, leaf: Node) -> Work[list[Node]]:
        return list(dict.fromkeys((yield from leaf.tree.grow([leaf], self.children))))

    def search(self, tree: Tree, grade: Grader) -> Work[Lessons]:
        for _ in range(self.simulations):
            if tree.root.is_exhausted:
                break
            yield from self.visit(self.descend(tree.root), grade)
        yield from ask(grade, tree.endings)
        return self.lessons(tree, grade)

    def start(self, context: Context) -> None:
        context.task.require_single_turns("A search")

    def __call__(self, context: Context, problems: list[Problem]) -> list[Episode]:
        grower = Grower(context, held_out=False)
        trees = {
            grower.tree(problem, context.rollouts.groups + place): problem
            for place, problem in enumerate(problems)
        }
        grade, episodes, rows = Grader(context, trees), list[Episode](), {}
        with grower.model.session():
            found = together([self.search(tree, grade) for tree in trees])
        for place, ((tree, problem), lessons) in enumerate(zip(trees.items(), found, strict=True)):
            context.rollouts.tokens += tree.tokens
            self.scorer_calls += tree.scorer_calls
            episodes += [episode for _, episode in lessons]
            if place < _LOGGED_TREES:
                chosen = [node for node, _ in lessons]
                rows[problem.id] = tree.rows("training", problem, chosen, lambda node: grade([node])[0])
        context.record.tables["training_trees"] = pd.DataFrame(chain.from_iterable(rows.values()))
        watch(context, problems)
        return episodes

    def observe(self, batch: Batch) -> None:
        batch.log(scorer_calls=self.scorer_calls)
