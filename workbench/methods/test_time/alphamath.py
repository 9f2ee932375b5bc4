"""AlphaMath: tree search labels the steps for a value head, which then guides a beam (Chen et al. 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import exp
from statistics import fmean

import torch
from torch import Tensor

from workbench.components.search.choice import best, greedy
from workbench.components.search.held_out import Strategy, at_sizes, check_searchable, evaluate_search
from workbench.components.search.rollout import Grader, Lessons, TreeSearch, puct
from workbench.components.search.tree import Node, Tree
from workbench.components.search.values import PrefixValues, along, step_targets
from workbench.components.search.work import Work, ask
from workbench.components.searching import beam_search
from workbench.components.self_training import self_training
from workbench.core.batch import Batch
from workbench.core.hooks import Tables
from workbench.core.method import Card, Claim
from workbench.core.values import Count, NonNegative, Positive
from workbench.training.context import Context
from workbench.training.defaults import PolicyAdamW, set_rate
from workbench.training.update import optimise


@dataclass
class ValueGuidedSearch(TreeSearch):
    """PUCT with P = exp(mean log-prob). An answer backs up ±1, and any other leaf the value head's guess.

    Up to `paths` right and as many wrong paths are trained on. Held-out problems get a beam over steps.
    """

    simulations: Count = 40
    children: Count = 5
    exploration: NonNegative = 1.5
    max_depth: Count = 8
    paths: Count = 4
    beams: Count = 1
    values: PrefixValues = field(init=False, repr=False, compare=False)

    def start(self, context: Context) -> None:
        check_searchable(context.settings, context.task)
        self.values = PrefixValues(context, shared=True)

    def estimate(self, nodes: list[Node]) -> list[list[float]]:
        return self.values.of_nodes(nodes).tanh()[:, None].tolist()

    def options(self, node: Node) -> Sequence[Node]:
        return [child for child in node.children if not child.is_exhausted]

    def priority(self, node: Node) -> float:
        return puct(node, exp(fmean(node.step.logprob)), self.exploration)

    def back_up(self, node: Node, value: float) -> None:
        for ancestor in node.lineage():
            ancestor.value = (
                (ancestor.value * ancestor.visits + value) / (ancestor.visits + 1)
                if ancestor.visits
                else value
            )
            ancestor.visits += 1

    def visit(self, leaf: Node, grade: Grader) -> Work[None]:
        children = yield from self.expand(leaf)
        yield from leaf.tree.score([leaf], self.estimate)
        for child in children:
            child.value, child.ended = 0.0, child.ended or len(list(leaf.lineage())) > self.max_depth
        endings = [child for child in children if child.ended]
        for ending, right in zip(endings, (yield from ask(grade, endings)), strict=True):
            self.back_up(ending, 1 if right else -1)
        self.back_up(leaf, leaf.score)

    def lessons(self, tree: Tree, grade: Grader) -> Lessons:
        targets = {node: node.value for node in tree.nodes[1:] if node.visits}
        endings = [tree.endings[place] for place in grade.context.rng.permutation(len(tree.endings))]
        kept = [
            end
            for sign in (1, -1)
            for end in [ending for ending in endings if ending.value == sign][: self.paths]
        ]
        return [(end, grade.episode(end, targets=along(end, targets))) for end in kept]

    def step_beam(self, tree: Tree, beams: int) -> Work[Node]:
        return best(
            (yield from beam_search(tree, self.estimate, beams, self.children)), lambda node: node.score
        )

    def search_held_out(self, context: Context) -> Tables:
        beams = at_sizes("step beam", self.step_beam, sorted({1, 3, self.beams}))
        return evaluate_search(context, [Strategy("greedy", 1, greedy), *beams], ("step beam", self.beams))


def value_loss(output: Tensor, target: Tensor) -> Tensor:
    """[B]: Σ (tanh z − Q)² / (steps + 1e-3), over the tokens that have a target."""
    known = ~target.isnan()
    return ((output.tanh() - target.nan_to_num()).square() * known).sum(1) / (known.sum(1) + 1e-3)


@dataclass
class WithAValueHead(PolicyAdamW):
    """The policy's loss plus `value_weight` times the head's, on right and wrong paths alike."""

    value_weight: NonNegative = 0.01
    head_rate: Positive = 0.01

    def start(self, context: Context) -> None:
        super().start(context)
        self.optimizer.add_param_group({"params": [PrefixValues.of_run(context).model.head]})

    def __call__(self, batch: Batch) -> Batch:
        context, values = batch.context, PrefixValues.of_run(batch.context)
        batch.log(learning_rate=set_rate(self.optimizer, context, context.step))
        self.optimizer.param_groups[-1]["lr"] = self.head_rate
        if len(batch):
            output, target = values.of_tokens(batch), step_targets(batch)
            batch.log(step_value=batch.per_token(output.tanh()), step_target=target)
            batch.log(value_loss=value_loss(output, target).mean())
        return optimise(batch, self.optimizer, also=partial(self._add_value_gradient, values))

    def _add_value_gradient(self, values: PrefixValues, part: Batch) -> None:
        target, weight = step_targets(part), torch.tensor(self.value_weight / len(part))
        values.backpropagate(part, lambda rows, output: weight * value_loss(output, target[rows]).sum())


ALPHAMATH = self_training("alphamath").replace(
    name="alphamath",
    rollout=ValueGuidedSearch(),
    update=WithAValueHead(),
    card=Card(
        paper="AlphaMath Almost Zero: Process Supervision without Process",
        link="https://arxiv.org/abs/2405.03553",
        fidelity="paper",
        claim=Claim("search_gain", "higher", baseline="untrained"),
        symptoms=("there is compute to spare at test time",),
    ),
)
