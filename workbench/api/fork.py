"""Sample from a stored run's checkpoints: on from one of its tokens, or afresh on held-out problems."""

import dataclasses
from typing import Annotated

import pandas as pd
from pydantic import Field

from workbench.api.request import checked
from workbench.api.restore import continuations, restored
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
    with restored(run, checkpoint, step, episode, position) as context:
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
) -> pd.DataFrame:
    """New held-out samples from a checkpoint, the last by default, as rows like those of `run.evaluations`.

    `ref_logprob` is each one's mean log-prob under the starting model, at the run's `temperature`.
    """
    stored = load_run(run)
    with restored(stored, stored.checkpoint_steps[-1] if checkpoint is None else checkpoint) as context:
        changes = {"eval_samples": samples, "eval_temperature": temperature}
        context.settings = context.settings.model_copy(
            update={k: v for k, v in changes.items() if v is not None}
        )
        attempts, policy = sample_held_out(context, context.rng), context.policy
        units = [
            [Row(context.prompt_ids(problem), one.ids, (True,) * len(one.ids))]
            for problem, _, one in attempts
        ]
        logprobs = policy.logprobs(policy.micro_batches(units), reference=True)
        table = evaluation_table(context, attempts)
    return table.assign(ref_logprob=[float(part.mean()) for part in logprobs.split(table.length.tolist())])
