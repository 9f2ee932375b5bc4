"""An expert's episodes, for a built-in model to imitate."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from workbench.core.environment import begin, stepped
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.task import Script, Task

SUMMARISE = "Summarise your progress."
_MOST_TURNS = 64


def with_summary(prompt: str, summary: str) -> str:
    return f"{prompt}\nSummary:\n{summary}"


def asking_for_a_summary(observation: str) -> str:
    return f"{observation}\n{SUMMARISE}"


def scripts_of(task: Task, most: int, *, summarised: float = 0.0) -> list[tuple[Problem, Sequence[Script]]]:
    """The share `summarised` also shows how to restart: the last observation stands for the summary."""
    rng, shown = np.random.default_rng(0), list[tuple[Problem, Sequence[Script]]]()
    for problem in islice(cycle(task.train), most):
        script = _played(task, problem, rng)
        if len(script) > 1 and rng.random() < summarised:
            cut = 2 * int(rng.integers(len(script) // 2)) + 1
            summary = script[cut]
            shown.append(
                (replace(problem, prompt=with_summary(problem.prompt, summary)), [script[cut + 1 :]])
            )
            script = (*script[:cut], asking_for_a_summary(summary), summary)
        shown.append((problem, [script]))
    return shown[:most]


def _played(task: Task, problem: Problem, rng: np.random.Generator) -> tuple[str, ...]:
    environment, texts = task.environment(problem), list[str]()
    assert environment is not None
    begin(environment, problem.seed or 0)
    environment.rng = rng  # Or each visit to a problem would show the same episode.
    for _ in range(_MOST_TURNS):
        if not isinstance(action := environment.expert(), str):
            raise WorkbenchError(
                f"{task.name} has no expert for a built-in model to imitate. Give the environment an expert "
                "method that returns an action, or choose a pretrained model, as with preset small."
            )
        outcome = stepped(environment, action)
        texts += [action, outcome.observation]
        if outcome.ended:
            break
    return tuple(texts[:-1])
