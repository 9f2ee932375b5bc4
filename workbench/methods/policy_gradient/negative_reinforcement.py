"""Learning from right answers alone, wrong answers alone, or mostly the wrong ones (Zhu et al. 2025)."""

from dataclasses import dataclass

from torch import Tensor

from workbench.components.advantages import binary_reward
from workbench.components.aggregation import token_mean
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import NonNegative
from workbench.methods.policy_gradient.grpo import GRPO

PAPER = "The Surprising Effectiveness of Negative Reinforcement in LLM Reasoning"


@dataclass(frozen=True)
class FixedCredit:
    """A = +positive_weight for reward 1, −negative_weight for 0. No baseline: tied groups train too."""

    positive_weight: NonNegative
    negative_weight: NonNegative

    def __call__(self, batch: Batch) -> Tensor:
        reward = binary_reward(batch, "Fixed credit, as in psr, nsr and w_reinforce,")
        return self.positive_weight * reward - self.negative_weight * (1 - reward)


PSR = GRPO.replace(
    name="psr",
    credit=FixedCredit(positive_weight=1.0, negative_weight=0.0),
    aggregate=token_mean,
    penalties=(),
    card=Card(
        PAPER,
        link="https://arxiv.org/abs/2506.01347",
        fidelity="verified",
        claim=Claim("pass@k", "lower", baseline="untrained"),
        symptoms=("a plain baseline is wanted",),
    ),
)
NSR = GRPO.replace(
    name="nsr",
    credit=FixedCredit(positive_weight=0.0, negative_weight=1.0),
    aggregate=token_mean,
    penalties=(),
    card=Card(
        PAPER,
        link="https://arxiv.org/abs/2506.01347",
        fidelity="verified",
        claim=Claim("pass@k", "higher", baseline="untrained"),
        symptoms=("entropy collapses", "pass@k falls"),
    ),
)
W_REINFORCE = GRPO.replace(
    name="w_reinforce",
    credit=FixedCredit(positive_weight=0.1, negative_weight=1.0),
    aggregate=token_mean,
    penalties=(),
    card=Card(
        PAPER,
        link="https://arxiv.org/abs/2506.01347",
        fidelity="verified",
        claim=Claim("pass@k", "higher", baseline="grpo"),
        symptoms=("pass@k falls",),
    ),
)
