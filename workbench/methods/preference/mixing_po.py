"""MPO: sample from a geometric mean of policies that each learnt one reward (Wang et al. 2025)."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.components.merging import Front, OneForEachReward, moved, simplex, spelt, weights_of
from workbench.components.procedure import Outcome, Procedure, ProcedureRunner
from workbench.components.ranking import rated_responses
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.settings import Settings
from workbench.core.stages import stage
from workbench.core.task import Task
from workbench.core.values import Count, Positive, Share
from workbench.models.model import Blended
from workbench.training.evaluation import evaluate


def max_min_weights(ratios: Tensor, steps: int, rate: float, generator: torch.Generator) -> Tensor:
    """Mirror descent on E_x log E_y exp(λ·h(y)). `ratios` is h, as [prompts, samples, policies].

    Returns λ at every step, whose mean is the answer.
    """
    logits, path = torch.zeros(ratios.shape[2], dtype=ratios.dtype), []
    for prompt in torch.randint(len(ratios), (steps,), generator=generator):
        path.append(weights := logits.softmax(0))
        logits = logits - rate / math.sqrt(steps) * (ratios[prompt] @ weights).softmax(0) @ ratios[prompt]
    return torch.stack(path)


@stage(needs=["stock_model"])
@dataclass(frozen=True)
class MixLogits(OneForEachReward):
    """Each token comes from softmax(Σ λ_k·logits_k). λ is `mixing_weights`, or else the max-min weights."""

    beta: Positive = 0.5
    mixing_weights: tuple[Share, ...] | None = None
    mirror_problems: Count = 128
    mirror_steps: Count = 2000
    mirror_rate: Positive = 1.0

    max_min_weights = staticmethod(max_min_weights)

    def check_request(self, settings: Settings, task: Task) -> None:
        super().check_request(settings, task)
        given = self.mixing_weights
        if given is not None and (len(given) != len(settings.rewards or ()) or abs(sum(given) - 1) > 1e-6):
            raise WorkbenchError(
                "mixing_weights needs one weight for each reward, and they must add up to 1."
            )

    def __call__(self, runner: ProcedureRunner) -> Outcome:
        names = [os.fspath(run) for run in self.specialists(runner)]
        with runner.at_the_start() as context:
            policy, settings = context.models.policy, context.settings
            front, tokens = Front(context, self.front_samples), 0
            experts = [context.models.frozen("expert", name) for name in names]

            def mixed(weights: Sequence[float]) -> Blended:
                return Blended("mixture", list(zip(experts, weights, strict=True)))

            if (chosen := self.mixing_weights) is None:
                count = settings.samples_per_prompt
                batch = rated_responses(context, policy, context.task.train[: self.mirror_problems], count)
                usual, tokens = context.columns.logprob(policy, batch), int(batch.length.sum())
                log_ratios = [
                    (context.columns.logprob(expert, batch) - usual).sum(1).view(-1, count)
                    for expert in experts
                ]
                generator = torch.Generator().manual_seed(settings.seed)
                path = self.max_min_weights(
                    torch.stack(log_ratios, 2), self.mirror_steps, self.mirror_rate, generator
                )
                chosen = tuple(path.mean(0).tolist())
            front.measure(policy, "start", spelt([0] * len(names)))
            trained = [weights_of(context, name) for name in names]
            for weights in dict.fromkeys([*simplex(len(names), self.grid_parts), chosen]):
                average = policy.with_weights("average", moved(policy.weights, trained, weights))
                front.measure(average, "averaged weights", spelt(weights))
                front.measure(mixed(weights), "mixed logits", spelt(weights))
            results = front.table("mixed logits", spelt(chosen))
            return Outcome(evaluation=evaluate(context, mixed(chosen)), results=results, tokens=tokens)


MIXING_PO = Procedure.of(
    MixLogits(),
    name="mixing_po",
    card=Card(
        paper="MPO: An Efficient Post-Processing Framework for Mixing Diverse Preference Alignment",
        link="https://arxiv.org/abs/2502.18699",
        fidelity="interpretation",
        claim=Claim("score", "higher", baseline="dpo"),
        symptoms=("rewards or raters disagree",),
    ),
)
