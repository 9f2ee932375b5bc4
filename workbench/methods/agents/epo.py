"""EPO: an entropy bonus, and a corridor around the entropy of earlier steps (Xu et al. 2025)."""

import math
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from workbench.components.bases import token_grpo
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.stages import stage
from workbench.core.values import NonNegative


def schedule(done: float) -> float:
    """w, from the share of the run that is done: near 1 for its first half, and then falling."""
    return 1 - 0.2 * (1 - math.exp(-4 * done)) if done <= 0.5 else 0.8 * math.exp(-6 * (done - 0.5))


@dataclass
class EntropyHistory:
    """H̄_t: the mean entropy of turn t, averaged over all steps so far, this one included."""

    # By turn: the sum of its means, and how many steps had such a turn.
    seen: dict[int, tuple[float, int]] = field(default_factory=dict, init=False)

    def __call__(self, batch: Batch) -> Batch:
        usual = torch.zeros(batch.turn.shape)
        for turn in batch.turn.unique().tolist():
            here, (total, steps) = batch.sampled & (batch.turn == turn), self.seen.get(turn, (0.0, 0))
            self.seen[turn] = total, steps = (
                total + float(batch.entropy[here].nanmean().nan_to_num()),
                steps + 1,
            )
            usual[here] = total / steps
        batch.log(corridor_weight=(weight := schedule(batch.context.progress)))
        return batch.marked(usual_entropy=usual, schedule=[weight] * len(batch))


@stage(needs=["live_entropy"], permits=["split"])
@dataclass(frozen=True)
class EntropyCorridor:
    """−λ·(H − w·P), where P is 0 while κ_l·H̄ < H < κ_r·H̄.

    Outside, the published `step` has P = α, which has no gradient. `hinge` has α times the distance.
    """

    entropy_weight: NonNegative = 0.03
    corridor_low: NonNegative = 0.0
    corridor_high: NonNegative = 2.0
    corridor_penalty: NonNegative = 2.0
    corridor_shape: Literal["hinge", "step"] = "hinge"

    def penalty(self, entropy: Tensor, usual: Tensor) -> Tensor:
        low, high = self.corridor_low * usual, self.corridor_high * usual
        if self.corridor_shape == "step":
            return self.corridor_penalty * ((entropy <= low) | (entropy >= high))
        return self.corridor_penalty * ((low - entropy).relu() + (entropy - high).relu())

    def __call__(self, batch: Batch) -> Tensor:
        # An episode that a later stage added has no marks, and so no corridor.
        usual, weight = batch.columns["usual_entropy"], batch.columns["schedule"].nan_to_num()
        penalty = self.penalty(batch.live_entropy, usual.nan_to_num()) * ~usual.isnan()
        batch.log(outside_corridor=batch.per_token(penalty > 0))
        return -self.entropy_weight * (batch.live_entropy - weight[:, None] * penalty)


EPO = token_grpo("epo").replace(
    name="epo",
    reweight=[EntropyHistory()],
    penalties=[EntropyCorridor()],
    card=Card(
        paper="EPO: Entropy-regularized Policy Optimization for LLM Agents Reinforcement Learning",
        link="https://arxiv.org/abs/2509.22576",
        fidelity="interpretation",
        claim=Claim("pass@1", "higher", baseline="grpo"),
        symptoms=("entropy collapses", "training is unstable"),
    ),
)
