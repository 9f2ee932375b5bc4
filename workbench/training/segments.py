"""A response's tokens, sorted into the task's steps, and a group's responses into clusters of one answer."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from workbench.training.batch import Batch, scatter
from workbench.training.episode import Episode, only_turn

if TYPE_CHECKING:
    from workbench.training.context import Context
    from workbench.training.scorers import StepScorer


def steps_of_tokens(steps: Sequence[int], tokens: Sequence[int]) -> list[int]:
    """Given where steps and tokens start in the text: a token belongs to the step of its first character."""
    return [max(bisect_right(steps, start) - 1, 0) for start in tokens]


def steps_of(context: "Context", episode: Episode) -> list[int]:
    """For each token, its place in `task.steps(response)`. A stop token goes with the one before it."""
    text, ids = context.policy.text, only_turn(episode, "Splitting into steps").sampled
    spoken = ids[:-1] if ids[-1] in text.stop_ids else ids
    pieces = text.pieces(spoken)
    # The response may begin with text that was forced.
    forced = len(episode.response) - len(text.before_a_stop("".join(pieces)))
    starts = list(accumulate(map(len, pieces), initial=forced))[:-1]
    found = steps_of_tokens([start for start, _ in context.task.steps(episode.response)], starts)
    return found + (found[-1:] or [0]) * (len(ids) - len(spoken))


def step_index(batch: Batch) -> Tensor:
    """[B, T], counting from 0. A step in which no token begins joins the step before it."""
    places = (torch.tensor(steps_of(batch.context, episode)) for episode in batch.episodes)
    numbers = [own.unique_consecutive(return_inverse=True)[1] for own in places]
    return scatter(torch.cat(numbers).float(), batch.sampled)


def step_scores(batch: Batch, scorer: "StepScorer") -> Tensor:
    """[B, T]: on each token, its step's chance of being right. Of joined steps, the lowest counts."""
    asked = {(one.problem.id, one.problem.prompt, one.response): one.problem for one in batch.episodes}
    with batch.context.stopwatch.phase("score"):
        found = dict(zip(asked, scorer([(problem, key[-1]) for key, problem in asked.items()]), strict=True))
    values = []
    for episode in batch.episodes:
        scores = found[episode.problem.id, episode.problem.prompt, episode.response] or [0.0]
        firsts = sorted(set(places := steps_of(batch.context, episode)))
        lowest = {at: min(scores[at:end]) for at, end in zip(firsts, [*firsts[1:], None], strict=True)}
        values += [lowest[place] for place in places]
    return scatter(torch.tensor(values, dtype=torch.float32), batch.sampled)


def numbered(answers: Sequence[str]) -> list[int]:
    """From 1, in order of first appearance. An empty answer gets 0."""
    numbers = {"": 0}
    return [numbers.setdefault(answer, len(numbers)) for answer in answers]


def clusters(batch: Batch) -> Tensor:
    """[B]: each answer's number within its group. The task is not shown the gold answer."""
    context, column = batch.context, torch.zeros(len(batch))
    always = context.settings.judges_truncated
    for rows in batch.groups():
        episodes = batch[rows].episodes
        problem, judged = episodes[0].problem.unlabelled(), [always or not one.truncated for one in episodes]
        read = {text: context.task.answer(problem, text) for text in {one.reply for one in episodes}}
        answers = [read[one.reply] * counts for one, counts in zip(episodes, judged, strict=True)]
        column[rows] = torch.tensor(numbered(answers)).float()
    return column
