"""Put a prompt of your own to a trained model, and to the one that it began as."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.core.values import Count, NonNegative, Whole
from workbench.launch.restore import checkpoint_or_last, models_at
from workbench.rollout.generate import PROBES, Rollouts, Sampling
from workbench.runs.run import RunLike, load_run
from workbench.tasks.data.cells import RowError
from workbench.tasks.data.messages import chat_of
from workbench.tasks.data.template import Template
from workbench.views.chat import Chat


@checked
def chat(
    run: RunLike,
    prompt: str | Sequence[Mapping[str, Any]],
    *,
    checkpoint: Whole | None = None,
    samples: Count = 1,
    temperature: NonNegative | None = None,
    max_new_tokens: Count | None = None,
    seed: Whole = 0,
) -> Chat:
    """Answer a text or a list of messages with both models, prompted and sampled as the run is evaluated.

    Both draw the same random numbers, so what differs is due to training.
    """
    stored = load_run(run)
    step, rows = checkpoint_or_last(stored, checkpoint), []
    with models_at(stored, step) as models:
        problem, sampling = _problem(prompt, models.settings), Sampling.for_evaluation(models.settings)
        sampling = sampling._replace(
            temperature=sampling.temperature if temperature is None else temperature,
            max_new_tokens=max_new_tokens or sampling.max_new_tokens,
        )
        rollouts = Rollouts(models.settings, Task("", (), (), ()), models)
        prompts = [rollouts.prompt_ids(problem)] * samples
        for name, model in (("start", models.start), ("trained", models.policy)):
            rng = np.random.default_rng([seed, PROBES])
            drawn = rollouts.generate(prompts, model=model, sampling=sampling, rng=rng, counted=False)
            rows += [
                (name, place, models.text.response(sample.ids), len(sample.ids), not sample.finished)
                for place, sample in enumerate(drawn)
            ]
        read = models.text.render(problem.prompt, problem.history or ())
    table = pd.DataFrame(rows, columns=["model", "sample", "response", "length", "truncated"])
    return Chat(f"{stored.name}, step {step}", read, table, sampling.temperature)


def _problem(prompt: Any, settings: Settings) -> Problem:
    try:
        messages = (("user", prompt),) if isinstance(prompt, str) else chat_of(list(prompt))
    except (RowError, TypeError):
        messages = None
    if not messages or messages[-1][0] != "user" or not messages[-1][1].strip():
        raise WorkbenchError("chat takes a text, or a list of messages whose last is the user's.")
    problem = Problem("", messages[-1][1], "", history=messages[:-1])
    template = Template(settings.prompt_template) if settings.prompt_template else None
    # A template of other columns cannot be filled in, so the text is then the whole prompt.
    return template.applied(problem) if template and not template.fields else problem
