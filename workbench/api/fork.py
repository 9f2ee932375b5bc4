"""Sample from a stored run's checkpoints: on from one of its tokens, or afresh on held-out problems."""

import dataclasses
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import Field

from workbench.api.request import checked
from workbench.api.restore import continuations, in_place_of, restored
from workbench.errors import WorkbenchError
from workbench.models.scoring import Row
from workbench.runs.run import Run, RunLike, Runs, load_run, load_runs
from workbench.runs.settings import Count, NonNegative, Whole
from workbench.runs.store import checkpoint_at
from workbench.training.evaluation import evaluation_table, sample_held_out
from workbench.views.explorer import Fork
from workbench.views.view import View


@checked
def fork(
    runs: Runs,
    *,
    step: Count | None = None,
    episode: Whole | None = None,
    position: Whole = 0,
    checkpoint: Whole | None = None,
    samples: Annotated[Count, Field(le=4096)] = 32,
) -> View:
    """The credit explorer, in which a click on a token samples continuations from just before it.

    With `episode`, the fork before its token at `position` is made now. The default checkpoint is the last
    one before the step.
    """
    if position and episode is None:
        raise WorkbenchError("position needs an episode to be a position in.")
    view = Fork(load_runs(runs), step, continue_from, checkpoint, samples)
    run, step = view.start["run"], view.start["step"]
    if checkpoint is not None:
        checkpoint_at(view.runs[run].path, checkpoint)
    if episode is not None:
        nearest = view.runs[run].checkpoint_before(step)
        view.on_fork(run, step, episode, position, nearest if checkpoint is None else checkpoint, samples)
    return view


def continue_from(
    run: Run, step: int, episode: int, position: int, checkpoint: int, count: int
) -> pd.DataFrame:
    tokens = run.at("tokens", step, ["token_id", "token", "given", "turn"], episode=episode)
    stored = run.at("episodes", step, ["problem_id", "prompt"], episode=episode).iloc[0]
    if tokens.turn.any() or (tokens.given != "").any():
        raise WorkbenchError("Only a single turn that follows its prompt directly can be forked.")
    prefix = tuple(tokens.token_id[:position])
    with restored(run, checkpoint, step, episode, position, step=step) as context:
        problem = next((one for one in context.task.train if one.id == stored.problem_id), None)
        if problem is None:
            raise WorkbenchError(
                f"The task has no training problem {stored.problem_id!r} to check answers with."
            )
        drawn = continuations(context, [(dataclasses.replace(problem, prompt=stored.prompt), prefix)], count)
        text = context.policy.text
        # Pieces of the whole, so that a character which the prefix began is completed.
        pieces = [text.pieces(prefix + ids)[position:] for ids in drawn.ids]
    first = [ids[0] for ids in drawn.ids]
    return drawn.assign(
        first=first, token=[own[0] for own in pieces], response=["".join(own) for own in pieces]
    )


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
    step = stored.checkpoint_steps[-1] if checkpoint is None else checkpoint
    with restored(stored, step) if model is None else in_place_of(stored, str(model)) as context:
        context.settings = context.settings.model_copy(
            update={name: value for name, value in changes.items() if value is not None}
        )
        attempts = sample_held_out(context, context.rng)
        table, tails = evaluation_table(context, attempts), [one.ids for *_, one in attempts]
    with restored(stored, step) as context:
        policy, text = context.policy, context.policy.text
        if model is not None:
            # Another model's ids mean nothing here, so its text is tokenised.
            end = (text.tokenizer.eos_token_id,)
            tails = [text.encode(row.response) + end * (not row.truncated) for row in table.itertuples()]
        units = [
            [Row(context.prompt_ids(problem), ids, (True,) * len(ids))]
            for (problem, *_), ids in zip(attempts, tails, strict=True)
        ]
        logprobs = policy.logprobs(policy.micro_batches(units), reference=True)
    return table.assign(ref_logprob=[float(part.mean()) for part in logprobs.split(list(map(len, tails)))])
