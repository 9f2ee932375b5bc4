"""A Bradley-Terry reward model: a head that rates the chosen response above the rejected one."""

from dataclasses import dataclass

from torch import Tensor

from workbench.components.pairs import PairLoss, on_stored_pairs
from workbench.components.reward_model import RewardAdamW
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import NonNegative


@dataclass(frozen=True)
class BradleyTerry(PairLoss):
    """−log σ(r_w − r_l − m) + c·(r_w + r_l)², where m is `margin_scale` times the true ratings' gap."""

    margin_scale: NonNegative = 0.0
    centring_weight: NonNegative = 0.0

    def of_pairs(self, batch: Batch, rating: Tensor, chosen: Tensor, rejected: Tensor) -> Tensor:
        margin = self.margin_scale * (batch.reward[chosen] - batch.reward[rejected])
        offset = (rating[chosen] + rating[rejected]).square()
        return self.of_margin(rating[chosen] - rating[rejected] - margin) + self.centring_weight * offset


REWARD_MODEL = on_stored_pairs("reward_model").replace(
    name="reward_model",
    objective=BradleyTerry(),
    update=RewardAdamW(),
    card=Card(
        paper="Learning to summarize from human feedback",
        link="https://arxiv.org/abs/2009.01325",
        fidelity="verified",
        claim=Claim("pair_accuracy", "higher", baseline="untrained"),
        symptoms=("there are only preferences or demonstrations",),
    ),
)
