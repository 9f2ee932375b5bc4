"""The credit audit: value fresh responses' prefixes by Monte Carlo, and set methods' credit beside that."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from workbench.components.prefixes import Start, continuations
from workbench.core.checked import checked
from workbench.core.episode import Episode
from workbench.core.errors import WorkbenchError
from workbench.core.method import Method
from workbench.core.progress import bar
from workbench.core.stages import needs_of
from workbench.core.values import Count, Whole
from workbench.launch.request import as_method, stored_method
from workbench.launch.restore import checkpoint_or_last, restored
from workbench.probes.rules import as_rules
from workbench.runs.run import Run, Runs, load_runs
from workbench.runs.store import checkpoint_at
from workbench.training.checkpoints import load_checkpoint
from workbench.training.context import Context
from workbench.training.defaults import sample_groups
from workbench.training.segments import steps_of
from workbench.training.step import assign_credit
from workbench.views.audit import Audit, Audited

_NOT_RUN = ("rollout", "select")


@checked
def audit(
    runs: Runs,
    *rules: Any,
    checkpoint: Whole | None = None,
    problems: Count = 24,
    samples: Annotated[Count, Field(ge=2, multiple_of=2)] = 32,
    points: Annotated[Count, Field(ge=2)] = 24,
    by_step: bool = False,
) -> Audit:
    """Score each run's own method, and any other `rules`, against the true advantage. See `.scores`.

    Responses to so many training `problems` are drawn from a checkpoint, the last by default. Each is cut
    at up to `points` places, and each prefix is valued by `samples` continuations that no method sees.
    With `by_step`, it is cut only where the task's steps begin.
    """
    loaded, methods = load_runs(runs), as_rules(rules, as_method("grpo"))
    steps = [checkpoint_or_last(run, checkpoint) for run in loaded]
    for run, step in zip(loaded, steps, strict=True):
        checkpoint_at(run.path, step)
        if any(run.at("tokens", logged, ["turn"]).turn.any() for logged in run.steps("tokens")[:1]):
            raise WorkbenchError(f"{run.name} has episodes of several turns, which cannot be audited.")
    return Audit(
        [
            _audit(run, methods, step, problems, samples, points, by_step)
            for run, step in zip(loaded, steps, strict=True)
        ]
    )


def _audit(
    run: Run, others: list[Method], checkpoint: int, problems: int, samples: int, points: int, by_step: bool
) -> Audited:
    own = run.info["method"]["name"]
    methods, remarks = {method.name: method for method in others}, []
    if own not in methods and (method := stored_method(run.info)):
        methods = {own: method} | methods
    elif own not in methods:
        remarks.append(f"{own} is your own method. To score it too, pass it again: wb.audit(run, method).")
    for name, method in methods.items():
        if skipped := [
            part.role for part in method.parts if part.role in _NOT_RUN and part.stage is not sample_groups
        ]:
            remarks.append(f"{name} is scored on plain samples, without its {skipped[0]} stage.")
        if name != own and "value" in needs_of(method.stage("credit")):
            remarks.append(f"{name} is scored with an untrained critic.")
    with restored(run, checkpoint) as context:
        context.task.require_single_turns("An audit")
        pool = context.task.train
        episodes = context.sample([pool[index] for index in context.rng.permutation(len(pool))[:problems]])
        pieces = [context.models.text.pieces(episode.turns[0].sampled) for episode in episodes]
        credits = {}
        for name, method in methods.items():
            try:
                credits[name] = _credit(context, method, episodes, run if name == own else None)
            except WorkbenchError as error:
                remarks.append(f"{name} could not be scored. {error}")
        spans = _spans(episodes, [cuts(context, episode, points, by_step) for episode in episodes])
        starts = [
            (episodes[row].problem, episodes[row].turns[0].sampled[:start])
            for row, start in zip(spans.response, spans.start, strict=True)
        ]
        spans[["first", "second"]] = half_values(context, starts, samples)
    prompts = [(episode.problem.prompt, episode.problem.answer) for episode in episodes]
    return Audited(run, checkpoint, samples, spans, pieces, prompts, credits, remarks)


def _credit(audit: Context, method: Method, episodes: list[Episode], run: Run | None) -> np.ndarray:
    """Every token's credit, response after response. The run's own method has its memory back.

    The method gets a context of its own, so any rollouts that it asks for have other random numbers.
    """
    context = audit.with_method(method)
    if run is not None and (folder := checkpoint_at(run.path, audit.step)):
        load_checkpoint(context, folder)
    context.begin(audit.step + 1)
    context.rollouts.groups = audit.rollouts.groups
    batch = assign_credit(context.reward(episodes))
    rows = dict(zip(batch.episodes, (batch.credit * batch.mask).numpy(), strict=True))
    # An episode that a method puts aside gets no credit from it.
    return np.concatenate(
        [rows[episode][: len(episode)] if episode in rows else np.zeros(len(episode)) for episode in episodes]
    )


def cuts(context: Context, episode: Episode, points: int, by_step: bool) -> list[int]:
    """The tokens before which a response is valued: all, or else those that begin the task's steps."""
    places = list(range(len(episode)))
    if by_step or len(places) > points:
        steps = steps_of(context.rollouts, episode)
        begun = [steps.index(step) for step in dict.fromkeys(steps)]
        places = begun if by_step or len(begun) > 2 else places
    return [
        places[index] for index in np.linspace(0, len(places), min(points, len(places)), False).astype(int)
    ]


def _spans(episodes: list[Episode], places: list[list[int]]) -> pd.DataFrame:
    rows = [
        (
            episode.group,
            index,
            start,
            end - start,
            episode.correct,
            np.mean(episode.turns[0].entropy[start:end]),
        )
        for index, (episode, starts) in enumerate(zip(episodes, places, strict=True))
        for start, end in zip(starts, [*starts[1:], len(episode)], strict=True)
    ]
    return pd.DataFrame(rows, columns=["problem", "response", "start", "tokens", "correct", "entropy"])


def half_values(context: Context, starts: Sequence[Start], samples: int) -> np.ndarray:
    """[starts, 2]: the share of each half of a prefix's continuations that succeed.

    A prefix that several responses share is valued once.
    """
    by_length: dict[int, list[Start]] = {}
    for start in dict.fromkeys(starts):
        by_length.setdefault(len(start[1]), []).append(start)
    values: dict[Start, np.ndarray] = {}
    with bar("Valuing prefixes", len(set(starts)), unit="prefix", show=context.settings.progress) as shown:
        for alike in by_length.values():
            found = continuations(context, context.models.policy, alike, samples, context.rng)
            correct = np.array([[continuation.correct for continuation in own] for own in found], float)
            values.update(zip(alike, correct.reshape(len(alike), 2, -1).mean(2), strict=True))
            shown.update(len(alike))
    return np.array([values[start] for start in starts])
