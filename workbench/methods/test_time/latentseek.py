"""LatentSeek: push a doubted answer's first hidden states away from their tokens (Li et al. 2025)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from workbench.components.procedure import Procedure, ProcedureRunner
from workbench.components.search.choice import greedy, reduced
from workbench.components.search.held_out import Strategy, at_sizes, ladder
from workbench.components.search.scoring import step_scorer
from workbench.components.search.tree import Node, Scorer, Tree
from workbench.components.search.work import Service, Work, ask
from workbench.components.searching import WithAScorer
from workbench.core.episode import Row, Sample
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.values import Count, Positive, Share
from workbench.models.builtin.scoring import states_before
from workbench.models.model import Model
from workbench.training.context import Context

_MOST_LATENTS = 300


def latent_loss(logits: Tensor, reward: float) -> Tensor:
    """−R·Σ log(max p + 1e-8). The reward is negative, so the likeliest tokens lose."""
    return -reward * (logits.softmax(1).amax(1) + 1e-8).log().sum()


class Latents:
    """States just before the output `head`, which Adam moves. No gradient reaches the model."""

    def __init__(self, states: Tensor, head: Callable[[Tensor], Tensor], rate: float) -> None:
        self.states, self._head = states.clone().requires_grad_(), head
        self._optimizer = torch.optim.Adam([self.states], rate)

    def step(self, reward: float, loss: Callable[[Tensor, float], Tensor] = latent_loss) -> Tensor:
        """Take one step, and return each state's new log-probs."""
        (self.states.grad,) = torch.autograd.grad(loss(self._head(self.states), reward), self.states)
        self._optimizer.step()
        return self._head(self.states).detach().log_softmax(1)


def decoded(log_probs: Tensor, stop_ids: frozenset[int]) -> Sample:
    """Each state's likeliest token, up to the first that stops."""
    logprob, ids = (part.tolist() for part in log_probs.max(1))
    count = next((place + 1 for place, token in enumerate(ids) if token in stop_ids), len(ids))
    entropy = (-log_probs.exp() * log_probs).sum(1).tolist()
    return Sample(
        tuple(ids[:count]), tuple(logprob[:count]), tuple(entropy[:count]), ids[count - 1] in stop_ids
    )


@torch.no_grad()
def first_states(policy: Model, rows: list[Row]) -> Sequence[Tensor]:
    found: list[Tensor] = []
    for part in policy.host.micro_batches([[row] for row in rows]):
        with policy.running() as network, network.autocast():
            states, owners = states_before(network, part)
        found += states.float()[owners].split([len(row.tail) for row in part])
    return found


@dataclass(frozen=True)
class SeekInLatents(WithAScorer):
    """While R = (the lowest step score) − 1 is at most `threshold`, move the first `latent_share` of the
    greedy answer's states, decode them, and go on greedily from those tokens. The last answer is given.
    """

    iterations: Count = 10
    latent_share: Share = 0.2
    latent_rate: Positive = 0.05
    threshold: Annotated[float, Field(ge=-1, le=0)] = -0.2

    latent_loss = staticmethod(latent_loss)

    def latent_count(self, length: int) -> int:
        return min(int(self.latent_share * length), _MOST_LATENTS)

    def is_content(self, reward: float) -> bool:
        return reward > self.threshold

    def reward(self, node: Node, scorer: Scorer) -> Work[float]:
        yield from node.tree.score([node], scorer)
        return max(reduced(node.scores, "min"), 0) - 1

    def seek(self, policy: Model, read: Service, scorer: Scorer, tree: Tree, iterations: int) -> Work[Node]:
        answer, latents = (yield from greedy(tree)), None
        start, first = tree.root, answer.written.ids[: self.latent_count(len(answer.written.ids))]
        for _ in range(iterations if first else 0):
            if self.is_content(reward := (yield from self.reward(answer, scorer))):
                break
            if latents is None:
                (states,) = yield from ask(read, [Row(tree.root.prompt, first, (True,) * len(first))])
                latents = Latents(states, policy.host.network.reader.logits, self.latent_rate)
            with policy.host.network.autocast():
                start = tree.add(
                    tree.root, decoded(latents.step(reward, self.latent_loss), policy.text.stop_ids)
                )
            # Greedy decoding from the same tokens would only repeat itself.
            if start.written.ids != answer.written.ids[: len(first)]:
                (answer,) = (
                    [start] if start.ended else (yield from tree.grow([start], 1, whole=True, greedy=True))
                )
        tree.notes["changed"] = answer.written.ids[: len(first)] != first
        return answer

    def resample(self, scorer: Scorer, tree: Tree, iterations: int) -> Work[Node]:
        """The control: the same reward and the same rule for stopping, with plain samples."""
        answer = yield from greedy(tree)
        for count in range(1, iterations + 1):
            if self.is_content((yield from self.reward(answer, scorer))):
                break
            answer = (yield from tree.sample(count))[-1]
        return answer

    def strategies(
        self, context: Context, runner: ProcedureRunner
    ) -> tuple[list[Strategy], tuple[str, float]]:
        policy, sizes = context.models.policy, ladder(self.iterations)
        if getattr(policy.host.network.reader, "head", None) is None:
            raise WorkbenchError(f"The output head of {context.settings.model} cannot be run apart from it.")
        scorer = step_scorer(context, self)
        seek = partial(self.seek, policy, partial(first_states, policy), scorer)
        found = [
            *at_sizes("latentseek", seek, sizes),
            *at_sizes("resampling", partial(self.resample, scorer), sizes),
        ]
        return [Strategy("greedy", 1, greedy), *found], ("latentseek", self.iterations)


LATENTSEEK = Procedure.of(
    SeekInLatents(),
    name="latentseek",
    card=Card(
        paper="Seek in the Dark: Reasoning via Test-Time Instance-Level Policy Gradient in Latent Space",
        link="https://arxiv.org/abs/2505.13308",
        fidelity="verified",
        claim=Claim("search_gain", "higher", baseline="untrained"),
        symptoms=("there is compute to spare at test time",),
    ),
)
