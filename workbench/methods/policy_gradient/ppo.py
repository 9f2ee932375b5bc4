"""PPO: a critic gives each token its own advantage (Schulman et al. 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.components.advantages import discounted_returns, kl_needs, token_rewards, whiten
from workbench.components.aggregation import token_mean
from workbench.components.critic import ActorCritic
from workbench.components.losses import ClippedRatio
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import NonNegative, Share
from workbench.methods.policy_gradient.grpo import GRPO


@dataclass(frozen=True)
class GeneralisedAdvantage:
    """A_t = Σ_k (γλ)^k·δ_(t+k), whitened, where δ_t = r_t + γ·V_(t+1) − V_t and R is on the last token.

    The critic's target is A + V before whitening, with `critic_lambda` in place of λ if that is set.
    """

    gae_lambda: Share = 0.95
    critic_lambda: Share | None = None
    gamma: Share = 1.0
    kl_weight: NonNegative = 0.0

    @property
    def needs(self) -> set[str]:
        return {"value"} | kl_needs(self.kl_weight)

    def rewards(self, batch: Batch) -> Tensor:
        return token_rewards(batch, batch.reward, self.kl_weight)

    def __call__(self, batch: Batch) -> Tensor:
        rewards, value = self.rewards(batch), batch.value
        td_error = rewards + self.gamma * torch.nn.functional.pad(value[:, 1:], (0, 1)) - value
        for_critic = self.gae_lambda if self.critic_lambda is None else self.critic_lambda
        batch.mark(value_target=value + discounted_returns(td_error, self.gamma * for_critic))
        return whiten(discounted_returns(td_error, self.gamma * self.gae_lambda), batch.mask)


PPO = GRPO.replace(
    name="ppo",
    credit=GeneralisedAdvantage(),
    objective=ClippedRatio(dual_clip=3.0),
    aggregate=token_mean,
    penalties=(),
    update=ActorCritic(),
    card=Card(
        paper="Proximal Policy Optimization Algorithms",
        link="https://arxiv.org/abs/1707.06347",
        fidelity="verified",
        claim=Claim("pass@1", "higher", baseline="untrained"),
        symptoms=("one reward covers a long answer", "a plain baseline is wanted"),
    ),
)
