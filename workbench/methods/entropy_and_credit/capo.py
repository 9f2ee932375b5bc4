"""CAPO: a judge marks the wrong steps, and their tokens pay for it (Xie et al. 2025)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from workbench.components.advantages import whiten
from workbench.components.scorers.choice import ScoredSteps
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import Count, NonNegative
from workbench.methods.policy_gradient.grpo import GRPO


@dataclass(frozen=True)
class WrongSteps(ScoredSteps):
    """A token earns W·R − P·[its step is wrong], standardised over its group's tokens.

    Each of k critiques calls a step wrong with the scorer's chance, and `vote` says how many must.
    """

    outcome_weight: NonNegative = 2.0
    step_penalty: NonNegative = 1.0
    critiques: Count = 4
    vote: Literal["intersection", "majority", "union"] = "intersection"

    def __call__(self, batch: Batch) -> Tensor:
        batch.log(wrong_step=(wrong := self.wrong(batch)))
        credit = self.outcome_weight * batch.reward[:, None] - self.step_penalty * wrong.double()
        for rows in batch.groups():
            credit[rows] = whiten(credit[rows], batch.sampled[rows])
        return credit

    def wrong(self, batch: Batch) -> Tensor:
        index = batch.step_index.long()
        draws = torch.rand(self.critiques, len(batch), int(index.max()) + 1)
        against = (draws.gather(2, index.expand(self.critiques, -1, -1)) >= batch.step_score).sum(0)
        needed = {"intersection": self.critiques, "majority": self.critiques / 2, "union": 1}[self.vote]
        return (against >= needed) & batch.sampled


CAPO = GRPO.replace(
    name="capo",
    credit=WrongSteps(),
    card=Card(
        paper="CAPO: Towards Enhancing LLM Reasoning through Generative Credit Assignment",
        link="https://arxiv.org/abs/2508.02298",
        fidelity="interpretation",
        claim=Claim("pass@1", "higher", baseline="grpo"),
        symptoms=("one reward covers a long answer",),
    ),
)
