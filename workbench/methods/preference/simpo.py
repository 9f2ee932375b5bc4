"""SimPO: a response's reward is its mean log-prob, so no reference is needed (Meng et al. 2024)."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import logsigmoid

from workbench.components.pairs import ImplicitRating, on_stored_pairs
from workbench.core.batch import Batch
from workbench.core.method import Card, Claim
from workbench.core.values import NonNegative, Positive


@dataclass(frozen=True)
class MeanLogprobMargin(ImplicitRating):
    """−log σ(β·(S_w/|y_w| − S_l/|y_l|) − γ), where S is a response's log-prob and γ the `target_margin`."""

    beta: Positive = 2.5
    target_margin: NonNegative = 1.375

    def of_tokens(self, batch: Batch) -> Tensor:
        return self.beta * batch.logprob / batch.length[:, None]

    def of_margin(self, margin: Tensor) -> Tensor:
        return -logsigmoid(margin - self.target_margin)


SIMPO = on_stored_pairs("simpo").replace(
    name="simpo",
    objective=MeanLogprobMargin(),
    card=Card(
        paper="SimPO: Simple Preference Optimization with a Reference-Free Reward",
        link="https://arxiv.org/abs/2405.14734",
        fidelity="verified",
        claim=Claim("pass@1", "higher", baseline="dpo"),
        symptoms=("answers grow too long", "there are only preferences or demonstrations"),
    ),
)
