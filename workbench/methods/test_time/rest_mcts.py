"""ReST-MCTS*: a step's value is its progress towards a right answer (Zhang et al. 2024)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from workbench.components.search.choice import best, majority
from workbench.components.search.held_out import Strategy, at_sizes, check_searchable, evaluate_search, ladder
from workbench.components.search.rollout import Grader, Lessons, TreeSearch
from workbench.components.search.tree import Node, Tree
from workbench.components.search.values import PrefixValues, along, step_targets
from workbench.components.search.work import Work
from workbench.components.searching import best_by
from workbench.components.self_training import self_training
from workbench.components.side_model import Loss
from workbench.core.batch import Batch
from workbench.core.hooks import Tables
from workbench.core.method import Card, Claim
from workbench.core.values import Count, NonNegative, Positive, Share, Whole
from workbench.training.context import Context
from workbench.training.defaults import PolicyAdamW


def progress(
    nodes: Sequence[Node], endings: Sequence[Node], right: Collection[Node]
) -> dict[Node, tuple[float, int]]:
    """v = max(0, v_parent ± (1 − v_parent)/m), and m, for the nodes above an ending. Parents come first.

    m counts the steps to the nearest right answer. A wrong branch has the m of where it left the right ones.
    """
    near: dict[Node, int] = {}
    for ending in right:
        for count, node in enumerate(ending.lineage(), 1):
            near[node] = min(near.get(node, count), count)
    reached, found = (
        {node for ending in endings for node in ending.lineage()},
        dict[Node, tuple[float, int]](),
    )
    for node in filter(reached.__contains__, nodes if near else ()):
        before, inherited = found[node.parent] if node.parent else (0.0, 0)
        steps, sign = near.get(node, inherited), 1 if node in near else -1
        found[node] = max(0.0, before + sign * (1 - before) / steps) if node.parent else 0.0, steps
    return found


@dataclass
class ProgressSearch(TreeSearch):
    """UCT on a value model's v. The best new child is rolled `lookahead` steps on, and takes a share
    `lookahead_weight` of the best v seen. At test time, an answer with v ≥ `good_enough` ends the search.
    """

    simulations: Count = 100
    children: Count = 3
    exploration: NonNegative = 0.4
    unvisited_bonus: NonNegative = 0.8
    lookahead: Whole = 2
    lookahead_weight: Share = 0.5
    good_enough: Share = 0.9
    values: PrefixValues = field(init=False, repr=False, compare=False)

    progress = staticmethod(progress)

    def start(self, context: Context) -> None:
        check_searchable(context.settings, context.task)
        self.values = PrefixValues(context)

    def estimate(self, nodes: list[Node]) -> list[list[float]]:
        return self.values.of_nodes(nodes).clamp(0, 1)[:, None].tolist()

    def priority(self, node: Node) -> float:
        if not node.visits or not node.parent:
            return node.value + self.unvisited_bonus
        return node.value + self.exploration * math.sqrt(2 * math.log(node.parent.visits) / node.visits)

    def back_up(self, node: Node, value: float) -> None:
        node.value = value
        for ancestor in node.lineage():
            ancestor.visits += 1
            if visits := sum(child.visits for child in ancestor.children):
                ancestor.value = sum(child.value * child.visits for child in ancestor.children) / visits

    def visit(self, leaf: Node, grade: Grader | None) -> Work[None]:
        if leaf.ended:
            return self.back_up(leaf, leaf.value)
        yield from leaf.tree.score(children := (yield from self.expand(leaf)), self.estimate)
        for child in children:
            child.value = child.score
        child = max(children, key=self.priority)
        seen = yield from self.roll_on(child, self.lookahead)
        ahead = max((node.score for node in seen), default=child.value)
        self.back_up(child, child.value + self.lookahead_weight * (ahead - child.value))

    def roll_on(self, node: Node, steps: int) -> Work[list[Node]]:
        """The best of `children` steps, again and again. They are paid for, and do not stay in the tree."""
        path, tree = list[Node](), node.tree
        with tree.aside(node):
            while len(path) < steps and not node.ended:
                yield from tree.score(drawn := (yield from self.expand(node)), self.estimate)
                path.append(node := max(drawn, key=lambda child: child.score))
        return path

    def lessons(self, tree: Tree, grade: Grader) -> Lessons:
        right = [end for end, correct in zip(tree.endings, grade(tree.endings), strict=True) if correct]
        targets = {
            node: v for node, (v, _) in self.progress(tree.nodes, tree.endings, right).items() if node.parent
        }
        found = []
        for end in tree.endings:
            found.append((end, grade.episode(end, targets=along(end, targets))))
            for node in end.lineage():  # A step that several paths share is fitted once.
                targets.pop(node, None)
        return found

    def answer(self, tree: Tree, simulations: int) -> Work[Node]:
        for _ in range(simulations):
            if tree.root.is_exhausted:
                break
            if (leaf := self.descend(tree.root)).ended and leaf.answer and leaf.value >= self.good_enough:
                return leaf
            yield from self.visit(leaf, None)
        leaves = [node for node in tree.nodes if not node.children]
        while not tree.endings:  # Out of simulations, so the best beginning is taken to its end.
            yield from self.visit(leaf := max(leaves, key=lambda node: node.value), None)
            leaves = leaf.children
        return best(tree.endings, lambda node: node.value)

    def search_held_out(self, context: Context) -> Tables:
        searches = at_sizes("mcts", self.answer, sorted({min(4, self.simulations), self.simulations}))
        plain = Strategy("one sample", 1, lambda tree: majority(tree, 1))
        best_of_n = at_sizes("best_of_n", partial(best_by, self.estimate), ladder(16)[1:])
        return evaluate_search(context, [plain, *searches, *best_of_n], ("mcts", self.simulations))


def squared_error(batch: Batch) -> Loss:
    known = ~(target := step_targets(batch)).isnan()
    return lambda rows, value: (value - target[rows])[known[rows]].square().sum() / known.sum()


@dataclass
class WithAValueModel(PolicyAdamW):
    """The policy imitates the right paths, and the value model is fitted to the tree's v."""

    value_rate_factor: NonNegative = 3.0
    head_rate: Positive = 0.01

    def __call__(self, batch: Batch) -> Batch:
        if len(batch):
            values, target = PrefixValues.of_run(batch.context), step_targets(batch)
            batch.log(step_value=values.of_tokens(batch), step_target=target)
            if (known := ~target.isnan().all(1)).any():
                loss, _ = values.fit(batch[known], squared_error, self.value_rate_factor, self.head_rate)
                batch.log(value_loss=loss)
        return super().__call__(batch)


REST_MCTS = self_training("rest_mcts").replace(
    name="rest_mcts",
    rollout=ProgressSearch(),
    update=WithAValueModel(),
    card=Card(
        paper="ReST-MCTS*: LLM Self-Training via Process Reward Guided Tree Search",
        link="https://arxiv.org/abs/2406.03816",
        fidelity="paper",
        claim=Claim("vote_gap", "higher", baseline="untrained"),
        symptoms=("there is compute to spare at test time",),
    ),
)
