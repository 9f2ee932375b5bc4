"""The score of a response: the task's own, or the weighted sum of the setting `rewards`."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from workbench.core.episode import Episode
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.task import Task

PREFIX = "reward_"


class Answered(NamedTuple):
    """A response to be rewarded. `judged` is false where the token limit has cost it its verdict.

    `earned` is the sum of an environment's rewards.
    """

    problem: Problem
    response: str
    ids: Sequence[int]
    correct: bool
    judged: bool
    error: str
    earned: float | None = None
    last_message: str | None = None

    @property
    def reply(self) -> str:
        """The model's last message. In an environment, `response` is the whole exchange."""
        return self.response if self.last_message is None else self.last_message

    @classmethod
    def of(cls, episode: Episode, judged: bool) -> "Answered":
        earned = sum(turn.info["reward"] for turn in episode.turns) if episode.was_played else None
        return cls(
            episode.problem,
            episode.response,
            episode.ids,
            episode.correct,
            judged,
            episode.error,
            earned,
            episode.reply,
        )


# Given responses and TRL's `trainer_state`, one reward for each: NaN where it does not apply, and None
# where it should but could not be had. Left out of the sum, that would count as 0.
RewardPart = Callable[[Sequence[Answered], SimpleNamespace], Sequence[float | None]]


class Scored(NamedTuple):
    """`columns` holds `score` and each part of it. `extras` is what the functions themselves logged."""

    columns: dict[str, np.ndarray]
    extras: dict[str, Any]


class Rewards:
    """`parts` leads from each entry's label to the user's function or model, or to a built-in one's name."""

    def __init__(self, settings: Settings, task: Task, parts: Mapping[str, RewardPart | str]) -> None:
        self._settings, self._task = settings, task
        self._parts = {
            label: self._built_in(part) if isinstance(part, str) else part for label, part in parts.items()
        }
        self.labels, self.weights = list(parts), settings.reward_weights or [1.0] * len(parts)
        is_plain = list(parts.values()) in (["task"], ["correctness"]) and settings.reward_weights is None
        self.are_verdicts = is_plain and task.is_binary
        # The gold reward is logged beside any that stands in for it.
        if task.judge_models:
            self._parts.setdefault("task", self._built_in("task"))

    def __call__(
        self, samples: Sequence[Answered], steps_done: int, planned_steps: int, *, held_out: bool = False
    ) -> Scored:
        """Score the responses. The score is NaN where no part applies, or one that counts has failed."""
        state = SimpleNamespace(global_step=steps_done, max_steps=planned_steps, held_out=held_out)
        given = [part(samples, state) if samples else [] for part in self._parts.values()]
        parts, failed = (
            np.array(given, float),
            np.array([[value is None for value in own] for own in given], bool),
        )
        weights = np.array(self.weights)
        weighted = weights[:, None] * parts[: len(weights)]
        unscorable = np.isnan(weighted).all(0) | failed[: len(weights)][weights != 0].any(0)
        columns = {"score": np.where(unscorable, np.nan, np.nansum(weighted, 0))}
        if self._settings.rewards or self._task.judge_models:
            columns |= {PREFIX + label: part for label, part in zip(self._parts, parts, strict=True)}
        extras = {
            f"{label}.{name}": value
            for label, part in self._parts.items()
            for name, value in getattr(part, "logged", {}).items()
            if _is_numeric(value, len(samples))
        }
        return Scored(columns, extras)

    def take_counts(self) -> dict[str, dict[str, float]]:
        """Return what each judge has counted since this was last called, such as its calls and failures."""
        return {
            label: part.take_counts() for label, part in self._parts.items() if hasattr(part, "take_counts")
        }

    def _built_in(self, name: str) -> RewardPart:
        if name == "task":
            return lambda samples, _: list(map(self._of_the_task, samples))
        if name == "correctness":
            return lambda samples, _: [
                math.nan if sample.error else float(sample.correct) for sample in samples
            ]

        def by_length(sample: Answered) -> float:
            used = min(len(sample.ids) / self._settings.max_new_tokens, 1) if sample.ids else math.nan
            return 1 - used if name == "brevity" else used

        return lambda samples, _: list(map(by_length, samples))

    def _of_the_task(self, sample: Answered) -> float:
        """Give the task's own reward. A response that was cut off earns what an empty one does."""
        if sample.error or sample.earned is not None:
            return math.nan if sample.error else float(sample.earned or 0)
        response = sample.response if sample.judged else ""
        return self._task.score(sample.problem, response, sample.correct)


def _is_numeric(value: Any, count: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == count and all(item is None or isinstance(item, Real) for item in value)
    return isinstance(value, Real)
