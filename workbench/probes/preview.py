"""Try a task and its rewards before training: on a model's responses, or on your own."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from workbench.components.rewards import load_rewards, with_judges
from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.values import Count
from workbench.launch.plan import make_plan
from workbench.launch.request import as_method
from workbench.launch.restore import HERE, training_turn
from workbench.launch.settings import resolve_settings
from workbench.models.hardware import resolve_hardware
from workbench.rollout.rewards import Answered
from workbench.tasks.data.template import Template
from workbench.tasks.inputs import task_of, task_of_one
from workbench.training.context import Context
from workbench.training.preflight import check_pools, without_overlong
from workbench.training.records import episode_table
from workbench.views.preview import Preview

_ALONE = {name: value for name, value in HERE.items() if name not in ("device", "precision")}


@checked
def preview(*, problems: Count = 16, **settings: Any) -> Preview:
    """The starting model's responses to the first problems of a run with these settings. No run is made."""
    resolved = resolve_settings(settings)
    plan = make_plan(as_method("grpo"), resolved.model_copy(update=_ALONE))
    check_pools(plan.task, resolved, "train")
    with training_turn(), closing(plan.load_models()) as models:
        task, dropped = without_overlong(plan.task, models, plan.settings)
        context = Context(plan.method, plan.settings, task, models, load_rewards)
        context.begin(1)
        batch = context.collect(min(problems, len(task.train)))
        first = batch.episodes[0].problem
        prompt = models.text.render(first.prompt, task.history(first))
    samples = episode_table(0, batch, 0).drop(columns=["step", "origin", "trained"])
    return Preview(plan.settings, task, prompt, samples, [*task.notes, *dropped])


def grade(problem: Problem, responses: Sequence[str], **settings: Any) -> pd.DataFrame:
    """Each response's verdict and score, with the score's parts. No policy is loaded."""
    if (
        not isinstance(problem, Problem)
        or isinstance(responses, str)
        or not all(isinstance(response, str) for response in responses)
    ):
        raise WorkbenchError("grade takes a problem from wb.load_problems, and a list of responses.")
    resolved = resolve_hardware(resolve_settings(settings).model_copy(update=_ALONE))
    task, samples = task_of(resolved) if "task" in settings else task_of_one(problem, resolved), []
    task = with_judges(task, resolved)
    if resolved.prompt_template:
        problem = Template(resolved.prompt_template).applied(problem)
    for response in responses:
        correct, error = task.judge(problem, response)
        samples.append(Answered(problem, response, (), correct, True, error))
    table = pd.DataFrame(samples, columns=Answered._fields)[["response", "correct"]]
    scored = load_rewards(resolved, task)(samples, 0, resolved.steps or 1)
    return table.assign(**scored.columns, error=[sample.error for sample in samples])
