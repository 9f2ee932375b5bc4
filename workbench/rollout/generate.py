"""The one way to sample: it builds the request, draws the random numbers and counts the tokens."""

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from workbench.core.episode import Ids, Sample, Turn
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.core.timing import Stopwatch
from workbench.models.named import Models
from workbench.models.protocols import Request, Sampler

# Independent streams of random numbers, each a function of the seed and the step alone.
# No generator's state is therefore checkpointed, and evaluating never disturbs training.
TRAINING, EVALUATION, ORDER, PROBES, OF_A_PROBLEM = range(5)
# One generator for all rows, or one for each, which makes a row independent of those beside it.
Randomness = np.random.Generator | Sequence[np.random.Generator]


class Sampling(NamedTuple):
    """Temperature 0 is greedy. `top_tokens` is how many alternatives are kept at each position."""

    temperature: float
    top_p: float
    max_new_tokens: int
    top_tokens: int = 0
    top_k: int = 0
    min_p: float = 0.0

    @classmethod
    def for_training(cls, settings: Settings) -> Self:
        return cls(
            settings.temperature,
            settings.top_p,
            settings.max_new_tokens,
            settings.top_tokens,
            settings.top_k,
            settings.min_p,
        )

    @classmethod
    def for_evaluation(cls, settings: Settings) -> Self:
        return cls(
            settings.eval_temperature,
            settings.eval_top_p,
            settings.eval_token_limit,
            top_k=settings.eval_top_k,
            min_p=settings.eval_min_p,
        )


class Rollouts:
    """What sampling needs of a run, and what it has spent: `tokens` of the budget, and ids for `groups`."""

    def __init__(self, settings: Settings, task: Task, models: Models) -> None:
        self.settings, self.task, self.models = settings, task, models
        self.tokens = self.groups = 0
        self._prompt_ids = functools.lru_cache(2**14)(lambda *asked: models.text.prompt_ids(*asked))
        self.begin(0)

    def begin(self, step: int) -> None:
        self.rng = np.random.default_rng([self.settings.seed, TRAINING, step])
        self.stopwatch = Stopwatch()
        self.forget_on_policy()

    def generate(
        self,
        prompts: Sequence[Ids],
        *,
        model: Sampler | None = None,
        sampling: Sampling | None = None,
        rng: Randomness | None = None,
        limits: Sequence[int] = (),
        stop_ids: Collection[int] | None = None,
        counted: bool = True,
    ) -> list[Sample]:
        """Continue each prompt once, by default as the run samples for training.

        `limits` may end rows sooner. If `counted`, every token goes to the budget, used or not.
        """
        model, sampling = model or self.models.sampler, sampling or Sampling.for_training(self.settings)
        draws = _draws(self.rng if rng is None else rng, len(prompts), sampling.max_new_tokens, limits)
        stops = sorted(model.text.stop_ids if stop_ids is None else stop_ids)
        request = Request(
            prompts,
            draws,
            stops,
            sampling.temperature,
            sampling.top_p,
            sampling.top_tokens,
            limits,
            sampling.top_k,
            sampling.min_p,
        )
        with self.stopwatch.phase("sample"):
            drawn = model.sample(request) if prompts else []
        open_ended, speaker = self.settings.open_ended, (model.name, model.version)
        samples = [
            Sample(*raw[:3], raw.finished or open_ended, *raw[4:6], *speaker, raw.support) for raw in drawn
        ]
        if counted:
            self.tokens += sum(len(sample.ids) for sample in samples)
        if counted and model is self.models.sampler and sampling.temperature == self.settings.temperature:
            for prompt, sample in zip(prompts, samples, strict=True):
                self.mark_on_policy(prompt, sample)
        return samples

    def mark_on_policy(self, prompt: Ids, sample: Sample) -> None:
        """Note that the sampler drew just this, so that the update can trust and check its log-probs."""
        self._on_policy.add((prompt, sample.ids, sample.logprob))

    def is_on_policy(self, turn: Turn) -> bool:
        return (turn.context, turn.sampled, turn.logprob) in self._on_policy

    def forget_on_policy(self) -> None:
        self._on_policy: set[tuple[Ids, Ids, tuple[float, ...]]] = set()

    def shortened(self, turn: Turn, count: int) -> Turn:
        """Keep the turn's first `count` tokens, which are as much on-policy as the whole."""
        top = turn.top_ids, turn.top_logprobs
        sample = Sample(
            turn.sampled, turn.logprob, turn.entropy, True, *top, turn.speaker, turn.version, turn.support
        )
        if self.is_on_policy(turn):
            self.mark_on_policy(turn.context, sample.first(count))
        return Turn.of(turn.context, sample.first(count), **turn.info)

    def prompt_ids(self, problem: Problem) -> Ids:
        return self._prompt_ids(problem.asked, self.task.history(problem))

    def new_group(self) -> int:
        self.groups += 1
        return self.groups - 1


def _draws(rng: Randomness, rows: int, max_new_tokens: int, limits: Sequence[int]) -> np.ndarray:
    if isinstance(rng, np.random.Generator):
        return rng.random((rows, max_new_tokens), np.float32)
    limits = limits or [max_new_tokens] * rows
    draws = np.zeros((rows, max(limits, default=0)), np.float32)
    for row, own, limit in zip(draws, rng, limits, strict=True):
        row[:limit] = own.random(limit, np.float32)
    return draws
