"""The score of a response: the task's own, or the weighted sum of the setting `rewards`."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.errors import WorkbenchError
from workbench.models.classifier import Classifier
from workbench.models.reward import Reply, RunReward
from workbench.models.sources import locate
from workbench.runs.functions import function_named, is_model, label_of
from workbench.runs.lineage import is_run
from workbench.runs.settings import Settings
from workbench.tasks.names import is_function
from workbench.tasks.task import Judge, Task
from workbench.training.reward_functions import Answered, RewardFunction, chat_of

PREFIX = "reward_"
Part = Callable[[Sequence[Answered], SimpleNamespace], list[float]]


class Scored(NamedTuple):
    """`columns` holds `score` and each part of it. `extras` is what the functions themselves logged."""

    columns: dict[str, np.ndarray]
    extras: dict[str, Any]


class Rewards:
    def __init__(self, settings: Settings, task: Task) -> None:
        self._settings, self._task, self._parts = settings, task, dict[str, Part]()
        names = settings.rewards or ["task"]
        self.are_verdicts = (
            task.is_binary and not settings.has_own_rewards and settings.reward_weights is None
        )
        self.are_verdicts &= names in (["task"], ["correctness"])
        self._parts |= zip(labels_of(names), map(self._part, names), strict=True)
        self.labels, self.weights = list(self._parts), settings.reward_weights or [1.0] * len(names)
        # The gold reward is logged beside any that stands in for it.
        if task.judge_models:
            self._parts.setdefault("task", self._part("task"))

    def __call__(self, samples: Sequence[Answered], steps_done: int, planned_steps: int) -> Scored:
        """A part that is NaN does not apply. Where none applies, the score is NaN."""
        state = SimpleNamespace(global_step=steps_done, max_steps=planned_steps)
        parts = np.array([part(samples, state) if samples else [] for part in self._parts.values()], float)
        weighted = np.array(self.weights)[:, None] * parts[: len(self.labels)]
        columns = {"score": np.where(np.isnan(weighted).all(0), np.nan, np.nansum(weighted, 0))}
        if self._settings.rewards or self._task.judge_models:
            columns |= {PREFIX + label: part for label, part in zip(self._parts, parts, strict=True)}
        extras = {
            f"{label}.{name}": value
            for label, part in self._parts.items()
            for name, value in getattr(part, "logged", {}).items()
            if _is_numeric(value, len(samples))
        }
        return Scored(columns, extras)

    def _part(self, name: str) -> Part:
        if name == "task":
            return lambda samples, _: list(map(self._of_the_task, samples))
        if name == "correctness":
            return lambda samples, _: [math.nan if one.error else float(one.correct) for one in samples]
        if name in ("brevity", "verbosity"):
            limit, start, sign = self._settings.max_new_tokens, *((1, -1) if name == "brevity" else (0, 1))
            return lambda samples, _: [
                start + sign * min(len(one.ids) / limit, 1) if one.ids else math.nan for one in samples
            ]
        if is_run(name):
            return reward_of_a_run(name, self._settings, self._task)
        if not is_function(name):
            model = _classifier(name, self._settings)
        elif is_model(function := function_named(name)):
            model = Classifier.given(function)
        else:
            return RewardFunction(function, label_of(name), self._task)
        return lambda samples, _: model(list(map(chat_of, samples)))

    def _of_the_task(self, sample: Answered) -> float:
        """A response that was cut off earns what an empty one does."""
        if sample.error or sample.earned is not None:
            return math.nan if sample.error else float(sample.earned or 0)
        response = sample.response if sample.judged else ""
        return self._task.score(sample.problem, response, sample.correct)


def labels_of(names: Sequence[str]) -> list[str]:
    """What each reward's column is called. Namesakes are numbered."""
    labels, seen = [], Counter[str]()
    for label in map(label_of, names):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}_{seen[label]}")
    return labels


def parts_in(logged: Mapping[str, torch.Tensor], labels: Sequence[str]) -> torch.Tensor:
    """[B, labels]: those rewards, from what a batch has logged."""
    return torch.stack([logged[PREFIX + label] for label in labels], 1)


def reward_of_a_run(name: str, settings: Settings, task: Task) -> Part:
    if (source := locate(name)).run is None:
        raise WorkbenchError(f"{name} is the model before any training, which rates every response alike.")
    rate = RunReward(source, settings)
    return lambda samples, _: rate(
        [Reply(one.problem.prompt, task.history(one.problem), one.response, one.judged) for one in samples]
    )


def _classifier(name: str, settings: Settings) -> Classifier:
    return Classifier.named(
        name, settings.device, torch.bfloat16 if settings.precision == "bf16" else torch.float32
    )


def with_judges(task: Task, settings: Settings) -> Task:
    """Any classifier that judges the task is loaded when it is first asked."""

    def judge_named(name: str) -> Judge:
        model = functools.cache(lambda: _classifier(name, settings))
        return lambda pairs: model()(
            [
                [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
                for asked, said in pairs
            ]
        )

    return task.judged_by(judge_named)


def _is_numeric(value: Any, count: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == count and all(one is None or isinstance(one, Real) for one in value)
    return isinstance(value, Real)


def check_several(settings: Settings, who: str) -> None:
    if len(settings.rewards or ()) < 2:
        raise WorkbenchError(f'{who} needs two rewards or more. Try task="sums", rewards="task,brevity".')


def check_rewards(settings: Settings, task: Task) -> None:
    """That each function exists, and can be given what it takes. No model is loaded."""
    for name in filter(is_function, settings.rewards or ()):
        if not is_model(function := function_named(name)):
            RewardFunction(function, label_of(name), task)
