"""Rollout stages that several methods share."""

from dataclasses import dataclass

from workbench.core.episode import Episode
from workbench.core.problem import Problem
from workbench.core.values import Count
from workbench.training.context import Context


@dataclass(frozen=True)
class Oversample:
    """`oversampling` times `samples_per_prompt` responses to each problem."""

    oversampling: Count = 4

    def __call__(self, context: Context, problems: list[Problem]) -> list[Episode]:
        return context.sample(problems, self.oversampling * context.settings.samples_per_prompt)
