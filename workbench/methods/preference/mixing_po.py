"""MPO: sample from a geometric mean of policies that each learnt one reward (Wang et al. 2025)."""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.methods.merging import Front, OneForEachReward, moved, simplex, spelt
from workbench.runs.settings import Count, Positive, Settings, Share
from workbench.tasks.task import Task
from workbench.training.evaluation import evaluate
from workbench.training.method import Card, Claim
from workbench.training.procedure import Outcome, Procedure, Workshop
from workbench.training.ranking import rated_responses
from workbench.training.stages import stage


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

    def check_request(self, settings: Settings, task: Task) -> None:
        super().check_request(settings, task)
        given = self.mixing_weights
        if given is not None and (len(given) != len(settings.rewards or ()) or abs(sum(given) - 1) > 1e-6):
            raise WorkbenchError(
                "mixing_weights needs one weight for each reward, and they must add up to 1."
            )

    def __call__(self, workshop: Workshop) -> Outcome:
        names = [os.fspath(run) for run in self.specialists(workshop)]
        with workshop.at_the_start() as context:
            policy, front, tokens = context.policy, Front(context, self.front_samples), 0
            start, settings = policy.copy_of_weights(), context.settings
            models = list(map(policy.weights_of, names))
            if (chosen := self.mixing_weights) is None:
                count = settings.samples_per_prompt
                batch = rated_responses(context, context.task.train[: self.mirror_problems], count)
                usual, ratios, tokens = context.logprob(batch), [], int(batch.length.sum())
                for model in models:
                    with policy.holding(model):
                        ratios.append((context.logprob(batch) - usual).sum(1).view(-1, count))
                generator = torch.Generator().manual_seed(settings.seed)
                path = max_min_weights(torch.stack(ratios, 2), self.mirror_steps, self.mirror_rate, generator)
                chosen = tuple(path.mean(0).tolist())
            front.measure("start", spelt([0] * len(names)))
            for weights in dict.fromkeys([*simplex(len(names), self.grid_parts), chosen]):
                with policy.holding(moved(start, models, weights)):
                    front.measure("averaged weights", spelt(weights))
                with policy.blending(list(zip(map(policy.frozen, names), weights, strict=True))):
                    front.measure("mixed logits", spelt(weights))
            with policy.blending(list(zip(map(policy.frozen, names), chosen, strict=True))):
                results = front.table("mixed logits", spelt(chosen))
                return Outcome(evaluation=evaluate(context), results=results, tokens=tokens)


MIXING_PO = Procedure.of(
    MixLogits(),
    name="mixing_po",
    card=Card(
        paper="MPO: An Efficient Post-Processing Framework for Mixing Diverse Preference Alignment",
        fidelity="interpretation",
        claim=Claim("score", "higher", baseline="dpo"),
        symptoms=("rewards or raters disagree",),
    ),
)
