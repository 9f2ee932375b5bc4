"""SEED-GRPO: smaller updates on problems whose answers disagree (Chen et al. 2025)."""

from dataclasses import dataclass

from torch import Tensor

from workbench.components.advantages import same_answer
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.stages import stage
from workbench.core.values import NonNegative
from workbench.methods.policy_gradient.dr_grpo import DR_GRPO


def semantic_entropy(batch: Batch) -> Tensor:
    """[B]: −Σ p·ln p over a group's clusters. A response weighs the softmax of its mean log-prob."""
    mean_logprob = batch.per_token(batch.old_logprob).sum(1).double() / batch.length
    together = batch.group[:, None] == batch.group
    weights = mean_logprob.where(together, -float("inf")).softmax(1)
    of_cluster = (weights * same_answer(batch)).sum(1)
    return -weights @ of_cluster.clamp(min=1e-300).log()


@stage(needs=["cluster", "old_logprob", "several_samples"])
@dataclass(frozen=True)
class UncertaintyScale:
    """Divide a group's credit by 1 + α·SE / ln G."""

    uncertainty_weight: NonNegative = 1.0

    def __call__(self, batch: Batch) -> Batch:
        entropy, size = semantic_entropy(batch), batch.group_size(batch.length.double())
        scale = 1 / (1 + self.uncertainty_weight * entropy / size.clamp(min=2).log())
        batch.log(semantic_entropy=entropy, credit_scale=scale)
        return batch.replace(credit=batch.credit * scale[:, None])


SEED_GRPO = DR_GRPO.replace(
    name="seed_grpo",
    reweight=[UncertaintyScale()],
    card=Card(
        paper="SEED-GRPO: Semantic Entropy Enhanced GRPO for Uncertainty-Aware Policy Optimization",
        link="https://arxiv.org/abs/2505.12346",
        fidelity="interpretation",
        claim=Claim("pass@1", "higher", baseline="dr_grpo"),
        symptoms=("training is unstable",),
    ),
)
