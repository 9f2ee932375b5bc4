"""GRPO in its original form: group z-scores, a mean of sequence means, and a KL term (Shao et al. 2024)."""

from dataclasses import dataclass

from torch import Tensor

from workbench.components.aggregation import sequence_mean
from workbench.components.losses import ClippedRatio, ReferenceKL
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim, Method
from workbench.core.stages import stage
from workbench.core.values import Positive
from workbench.training.defaults import PolicyAdamW, ShuffledEpochs, sample_groups, task_reward


@stage(needs=["several_samples"])
@dataclass(frozen=True)
class GroupZScore:
    """A = (R − mean(R)) / (std(R) + ε), within each problem's group."""

    std_epsilon: Positive = 1e-6

    def __call__(self, batch: Batch) -> Tensor:
        reward = batch.reward
        return (reward - batch.group_mean(reward)) / (batch.group_std(reward) + self.std_epsilon)


GRPO = Method.root(
    name="grpo",
    choose=ShuffledEpochs(),
    rollout=sample_groups,
    reward=task_reward,
    credit=GroupZScore(),
    objective=ClippedRatio(),
    aggregate=sequence_mean,
    penalties=[ReferenceKL()],
    update=PolicyAdamW(),
    card=Card(
        paper="DeepSeekMath: Pushing the Limits of Mathematical Reasoning in Open Language Models",
        link="https://arxiv.org/abs/2402.03300",
        fidelity="verified",
        claim=Claim("pass@1", "higher", baseline="untrained"),
        symptoms=("a plain baseline is wanted",),
    ),
)
