"""New held-out samples from a run's checkpoint, or from another model in its place."""

import dataclasses
import math
from pathlib import Path

import pandas as pd

from workbench.core.checked import checked
from workbench.core.episode import Turn
from workbench.core.errors import WorkbenchError
from workbench.core.values import Count, NonNegative, Whole
from workbench.launch.restore import (
    checkpoint_or_last,
    in_place_of,
    restored,
)
from workbench.runs.run import RunLike, load_run
from workbench.training.evaluation import evaluation_table, log_ratio_to_start, sample_held_out


@checked
def sample(
    run: RunLike,
    *,
    checkpoint: Whole | None = None,
    samples: Count | None = None,
    temperature: NonNegative | None = None,
    model: str | Path | None = None,
) -> pd.DataFrame:
    """New held-out samples from a checkpoint, the last by default, as rows like those of `run.evaluations`.

    With `model`, that model answers instead. `ref_logprob` is each answer's mean log-prob under the run's
    starting model, at the run's `temperature`.
    """
    stored, changes = load_run(run), {"eval_samples": samples, "eval_temperature": temperature}
    if model is not None and checkpoint is not None:
        raise WorkbenchError("Give a checkpoint or a model, not both.")
    step = checkpoint_or_last(stored, checkpoint)
    with restored(stored, step) if model is None else in_place_of(stored, str(model)) as context:
        context.rollouts.settings = context.settings.model_copy(
            update={name: value for name, value in changes.items() if value is not None}
        )
        if model is not None and context.task.interactive:
            raise WorkbenchError("model takes a single-turn task. For this one, use wb.evaluate(model).")
        table = evaluation_table(context, episodes := sample_held_out(context, context.rng))
        table["kl"] = log_ratio_to_start(context, episodes) if model is None else math.nan
    with restored(stored, step) as context:
        text = context.models.text
        if model is not None:
            # Another model's ids mean nothing here, so its text is tokenised.
            end = (text.tokenizer.eos_token_id,)
            for place, episode in enumerate(episodes):
                turn = Turn(
                    context.rollouts.prompt_ids(episode.problem),
                    text.encode(episode.response) + end * (not episode.truncated),
                )
                episodes[place] = dataclasses.replace(episode, turns=(turn,))
        logprobs = context.models.start.logprobs([episode.rows(whole=True) for episode in episodes])
    return table.assign(ref_logprob=[float(part.mean()) for part in logprobs.split(list(map(len, episodes)))])
