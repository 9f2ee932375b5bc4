"""MCTS-DPO: a tree search compares sibling steps, and DPO learns from those pairs (Xie et al. 2024)."""

import math
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from workbench.components.aggregation import group_mean
from workbench.components.pairs import on_stored_pairs
from workbench.components.scorers.choice import EXACT, ScoredSteps
from workbench.components.search.rollout import Grader, Lessons, TreeSearch, puct
from workbench.components.search.tree import Node, Tree
from workbench.components.search.work import Work, ask
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import Count, NonNegative, PathText
from workbench.methods.preference.dpo import DirectPreference
from workbench.training.context import Context
from workbench.training.defaults import ShuffledEpochs


def gain(node: Node) -> float:
    """r: a step's score less its parent's. The root scores 0."""
    return node.score - node.parent.score if node.parent else 0.0


@dataclass
class StepPairs(TreeSearch):
    """Search `horizon` steps ahead, pair the best and the worst next step by Q, advance, and search again.

    A node scores its step's chance of being right, by `scorer`, and ±1 more if it is an answer.
    With `solved_only`, a problem gives pairs only if the best of its last steps is a right answer.
    """

    simulations: Count = 64
    children: Count = 2
    exploration: NonNegative = 1.0
    horizon: Count = 3
    length_power: NonNegative = 1.25
    solved_only: bool = True
    scorer: PathText = EXACT
    scorer_problems: Count | None = None

    other_models = property(lambda self: self.scored_by.other_models)

    @property
    def scored_by(self) -> ScoredSteps:
        return ScoredSteps(self.scorer, self.scorer_problems)

    def start(self, context: Context) -> None:
        super().start(context)
        self.scored_by.step_scorer(context)

    def priority(self, node: Node) -> float:
        prior = math.exp(sum(node.step.logprob) / len(node.step.ids) ** self.length_power)
        return puct(node, prior, self.exploration)

    def back_up(self, node: Node, value: float = 0.0, until: Node | None = None) -> None:
        """Q = r + V, where V is the children's mean Q, each weighed by max(1, N)."""
        for ancestor in takewhile(lambda ancestor: not until or ancestor is not until.parent, node.lineage()):
            weights = [max(1, child.visits) for child in ancestor.children]
            ahead = sum(
                weight * child.value for weight, child in zip(weights, ancestor.children, strict=True)
            )
            ancestor.value, ancestor.visits = (
                gain(ancestor) + (ahead / sum(weights) if weights else value),
                ancestor.visits + 1,
            )

    def visit(self, leaf: Node, grade: Grader) -> Work[None]:
        yield from leaf.tree.score(children := (yield from self.expand(leaf)), grade.scorer(self.scored_by))
        endings = [child for child in children if child.ended]
        for ending, right in zip(endings, (yield from ask(grade, endings)), strict=True):
            ending.scores = [ending.score + (1 if right else -1)]
        for child in children:
            child.value = gain(child)

    def simulate(self, start: Node, grade: Grader) -> Work[None]:
        node = start
        for _ in range(self.horizon):
            if not node.children:
                yield from self.visit(node, grade)
            if (node := max(node.children, key=self.priority)).ended:
                break
        self.back_up(node, until=start)

    def search(self, tree: Tree, grade: Grader) -> Work[Lessons]:
        start, tree.root.scores, pairs = tree.root, [0.0], Lessons()
        while not start.ended:
            for _ in range(self.simulations * (4 if start is tree.root else 1)):
                yield from self.simulate(start, grade)
            ranked, group = sorted(start.children, key=lambda child: -child.value), grade.context.new_group()
            for extreme in (ranked[0], ranked[-1]) if ranked[0].value > ranked[-1].value + 1e-9 else ():
                pairs.append(
                    (
                        extreme,
                        grade.episode(
                            extreme, step_only=True, group=group, rating=extreme.value, visits=extreme.visits
                        ),
                    )
                )
            start = max(start.children, key=lambda child: (child.visits, child.value))
        is_solved = ranked[0].ended and grade(ranked[:1])[0]
        return pairs if is_solved or not self.solved_only else []


@dataclass(frozen=True)
class SmoothedByVisits(DirectPreference):
    """(1 − ε)·DPO's loss + ε·the loss of the pair reversed, with ε = min(½, N_l / (max(1, N_w) + N_l))."""

    def of_pairs(self, batch: Batch, rating: Tensor, chosen: Tensor, rejected: Tensor) -> Tensor:
        visits = torch.tensor(
            [episode.turns[0].info.get("visits", 0) for episode in batch.episodes], dtype=torch.float64
        )
        doubt = (visits[rejected] / (visits[chosen].clamp(min=1) + visits[rejected])).clamp(max=0.5)
        batch.log(label_smoothing=doubt.mean())
        margin = rating[chosen] - rating[rejected]
        return super().of_pairs(batch, rating, chosen, rejected) + doubt * (
            self.of_margin(-margin) - self.of_margin(margin)
        )


def problem_mean(batch: Batch) -> Tensor:
    """Every problem weighs the same, and its pairs share that weight equally."""
    ids = np.array([episode.problem.id for episode in batch.episodes])
    weights = group_mean(batch)
    totals = torch.from_numpy(ids[:, None] == ids).double() @ weights.sum(1)
    return weights / (totals.where(totals > 0, 1) * max(len(set(ids[totals.numpy() > 0])), 1))[:, None]


MCTS_DPO = (
    on_stored_pairs("mcts_dpo")
    .replace(name="mcts_dpo", choose=ShuffledEpochs(), aggregate=problem_mean)
    .replace(
        name="mcts_dpo",
        rollout=StepPairs(),
        objective=SmoothedByVisits(),
        card=Card(
            paper="Monte Carlo Tree Search Boosts Reasoning via Iterative Preference Learning",
            link="https://arxiv.org/abs/2405.00451",
            fidelity="paper",
            claim=Claim("greedy", "higher", baseline="untrained"),
            symptoms=("one reward covers a long answer",),
        ),
    )
)
