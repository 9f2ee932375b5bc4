"""Sample on from a token of a stored rollout, with one of the run's checkpoints."""

import dataclasses
from typing import Annotated

import pandas as pd
from pydantic import Field

from workbench.components.prefixes import continuations
from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.values import Count, Whole
from workbench.launch.restore import restored, trained_here
from workbench.runs.run import Run, Runs, load_runs
from workbench.runs.store import checkpoint_at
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
    view = Fork(list(map(trained_here, load_runs(runs))), step, continue_from, checkpoint, samples)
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
        problem = next((problem for problem in context.task.train if problem.id == stored.problem_id), None)
        if problem is None:
            raise WorkbenchError(
                f"The task has no training problem {stored.problem_id!r} to check answers with."
            )
        start = dataclasses.replace(problem, prompt=stored.prompt), prefix
        drawn = pd.DataFrame(*continuations(context, context.models.policy, [start], count, context.rng))
        text = context.models.text
        # Pieces of the whole, so that a character which the prefix began is completed.
        pieces = [text.pieces(prefix + ids)[position:] for ids in drawn.ids]
    first = [ids[0] for ids in drawn.ids]
    return drawn.assign(
        first=first, token=[own[0] for own in pieces], response=["".join(own) for own in pieces]
    )
