"""The services that a run offers its stages. The work is done in `rollout/` and in `columns.py`."""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.core.batch import Batch
from workbench.core.episode import FRESH, Episode, Ids
from workbench.core.method import Method
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.stages import for_one_run
from workbench.core.task import Task
from workbench.models.named import Models
from workbench.rollout.answers import sample_answers
from workbench.rollout.generate import Rollouts, Sampling
from workbench.rollout.play import Player
from workbench.rollout.rewards import Answered, Rewards, Scored
from workbench.training.columns import Columns, trainable_tokens


@dataclass
class StepRecord:
    """What a step has done so far, besides the batch that it will train on."""

    rewarded: list[Batch] = field(default_factory=list)
    # Fresh responses that were drawn for the metrics alone.
    watched: Batch | None = None
    # Rows for further tables of the run, by their names. They are kept where tokens are.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # While a select stage runs: the stages before it, which any further batch goes through too.
    selected_so_far: Callable[[Batch], Batch] = lambda batch: batch


class Context:
    """`method` is the run's own copy of `original`, with its own memory."""

    def __init__(
        self,
        method: Method,
        settings: Settings,
        task: Task,
        models: Models,
        load_rewards: Callable[[Settings, Task], Rewards],
    ) -> None:
        parts = tuple(replace(part, stage=for_one_run(part.stage)) for part in method.parts)
        self.method, self.original = replace(method, parts=parts), method
        self.models, self._load_rewards = models.without_names(), load_rewards
        self.rollouts = Rollouts(settings, task, self.models)
        self.columns = Columns(self.rollouts)
        self.problem_state: dict[str, dict[str, Any]] = {}
        # What stages have made once and can make again, so that no checkpoint holds it.
        self.cache: dict[Any, Any] = {}
        self.begin(0)
        for hooks in self.method.hooks:
            hooks.start(self)

    @property
    def settings(self) -> Settings:
        return self.rollouts.settings

    @property
    def task(self) -> Task:
        return self.rollouts.task

    @property
    def rng(self) -> np.random.Generator:
        return self.rollouts.rng

    @functools.cached_property
    def rewards(self) -> Rewards:
        """The run's reward functions.

        They load on first use, so that a probe needs neither those nor a reward model.
        """
        return self._load_rewards(self.settings, self.task)

    def begin(self, step: int) -> None:
        self.step, self.record = step, StepRecord()
        # The share of the run's steps or tokens that was spent before this step.
        self.progress = self.settings.share_done(max(step - 1, 0), self.rollouts.tokens)
        self.rollouts.begin(step)
        self.columns.forget_old_logprobs()
        # For stages that draw from the global generators.
        seed = int(self.rng.integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        # Seeding every kind of device takes a hundredth of a small model's step.
        (torch.default_generator if self.settings.device == "cpu" else torch).manual_seed(seed)

    def with_method(self, method: Method) -> "Context":
        return Context(method, self.settings, self.task, self.models, self._load_rewards)

    def collect(self, prompts: int | None = None) -> Batch:
        """Choose problems, roll them out and reward them, all through the method's own stages."""
        with self.rollouts.stopwatch.phase("sample"):
            problems = self.method.stage("choose")(self, prompts or self.settings.prompts_per_step)
            episodes = self.method.stage("rollout")(self, problems)
        return self.record.selected_so_far(self.reward(episodes))

    def sample(
        self,
        problems: Sequence[Problem],
        samples: int | None = None,
        *,
        prefixes: Sequence[Ids] | None = None,
        temperature: float | None = None,
        origin: str = FRESH,
    ) -> list[Episode]:
        """Make a new group of judged episodes for each problem. A prefix is forced, and not trained on."""
        count, sampling = samples or self.settings.samples_per_prompt, Sampling.for_training(self.settings)
        if temperature is not None:
            sampling = sampling._replace(temperature=temperature)
        if prefixes:
            self.task.require_single_turns("Forcing a prefix")
        if self.task.interactive:
            return Player(self.rollouts, sampling=sampling).play(problems, count, origin=origin)
        return sample_answers(
            self.rollouts, problems, count, prefixes=prefixes, sampling=sampling, origin=origin
        )

    def reward(self, episodes: Sequence[Episode]) -> Batch:
        """Make a batch of the episodes with the method's reward. None or NaN marks one as unscorable."""
        with self.rollouts.stopwatch.phase("reward"):
            batch = self.scored(episodes)
            if self.method.label_free:
                del batch.columns["correct"], batch.columns["score"]
            batch = batch.replace(mask=trainable_tokens(batch, self.settings))
            batch = self.columns.filled("reward", self.method.stage("reward"), batch)
            if not self.method.label_free:
                unjudged = torch.tensor([bool(episode.error) for episode in episodes], dtype=torch.bool)
                batch = batch.replace(reward=batch.reward.masked_fill(unjudged, torch.nan))
        self.record.rewarded.append(batch)
        return batch

    def scored(self, episodes: Sequence[Episode]) -> Batch:
        """Make a batch of the episodes with their `score`, which no stage has seen."""
        batch = Batch.from_episodes(episodes, self.settings.max_new_tokens, self)
        if not self.rewards.are_verdicts:
            always = self.settings.judges_truncated
            scored = self.scores(
                [Answered.of(episode, always or not episode.truncated) for episode in episodes]
            )
            batch.mark(**scored.columns)
            batch.log(**scored.extras)
        return batch

    def scores(self, responses: Sequence[Answered], *, held_out: bool = False) -> Scored:
        steps_done = self.step if held_out else max(self.step - 1, 0)
        planned_steps = self.settings.planned_steps(self.step, self.progress)
        return self.rewards(responses, steps_done, planned_steps, held_out=held_out)

    def new_group(self) -> int:
        """Give an id that no other group of this run has, so that replayed groups stay apart."""
        return self.rollouts.new_group()

    def per_problem(self, name: str) -> dict[str, Any]:
        """Give a table by problem id, which all stages share and checkpoints keep. It starts empty."""
        return self.problem_state.setdefault(name, {})
