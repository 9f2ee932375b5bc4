"""Any causal model as a judge of steps. It is asked about each, and its odds of Yes against No are read."""

from collections.abc import Sequence
from itertools import islice

from workbench.core.episode import Row
from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.models.model import Model

INSTRUCTION = "You check solutions, one step at a time."


def question(problem: Problem, steps: Sequence[str]) -> str:
    """Ask whether the last of `steps` is right.

    Questions about one response begin alike, so that is read only once.
    """
    asked = "\n".join([*(content for _, content in problem.history or ()), problem.prompt])
    reference = f"The right answer: {problem.answer}\n" * bool(problem.answer)
    listed = "".join(f"Step {number}: {step.strip()}\n" for number, step in enumerate(steps, 1))
    return f"Problem: {asked}\n{reference}\n{listed}\nIs step {len(steps)} correct? Say Yes or No."


class Judge:
    def __init__(self, model: Model, task: Task) -> None:
        self._model, self._task, self._text = model, task, model.text.for_questions(INSTRUCTION)
        self._verdicts = [self._text.encode(word) for word in ("Yes", "No")]

    def __call__(self, attempts: Sequence[tuple[Problem, str]]) -> list[list[float]]:
        steps = [[text[start:end] for start, end in self._task.steps(text)] for _, text in attempts]
        prompts = [
            self._text.asking(self._text.inert(question(problem, own[: count + 1])))
            for (problem, _), own in zip(attempts, steps, strict=True)
            for count in range(len(own))
        ]
        units = [[Row(prompt, ids, (True,) * len(ids)) for ids in self._verdicts] for prompt in prompts]
        sizes = list(map(len, self._verdicts))
        logprobs = self._model.logprobs(units, temperature=1.0).reshape(-1, sum(sizes))
        yes, no = (part.sum(1) for part in logprobs.split(sizes, 1))
        chances = iter((yes - no).sigmoid().tolist())
        return [list(islice(chances, len(own))) for own in steps]
