"""VC-PPO: PPO whose critic is trained first, and on whole returns (Yuan et al. 2025)."""

from workbench.components.critic import ActorCritic
from workbench.core.method import Card, Claim
from workbench.methods.policy_gradient.ppo import PPO, GeneralisedAdvantage

VC_PPO = PPO.replace(
    name="vc_ppo",
    credit=GeneralisedAdvantage(gae_lambda=0.95, critic_lambda=1.0),
    update=ActorCritic(critic_warmup_share=0.2),
    card=Card(
        paper="What's Behind PPO's Collapse in Long-CoT? Value Optimization Holds the Secret",
        link="https://arxiv.org/abs/2503.01491",
        fidelity="interpretation",
        claim=Claim("pass@1", "higher", baseline="ppo"),
        symptoms=("training is unstable", "one reward covers a long answer"),
    ),
)
