"""A response's tokens, sorted into the task's steps, and a group's responses into clusters of one answer."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from workbench.core.batch import Batch, scatter
from workbench.core.episode import Episode, only_turn
from workbench.core.errors import WorkbenchError
from workbench.core.hooks import StepScorer
from workbench.core.task import Task
from workbench.rollout.generate import Rollouts


def steps_of_tokens(steps: Sequence[int], tokens: Sequence[int]) -> list[int]:
    """Give each token the step of its first character, from where steps and tokens start in the text."""
    return [max(bisect_right(steps, start) - 1, 0) for start in tokens]


def steps_of(rollouts: Rollouts, episode: Episode) -> list[int]:
    """Give each token its place in `task.steps(response)`. A stop token goes with the one before it."""
    text, ids = rollouts.models.text, only_turn(episode, "Splitting into steps").sampled
    spoken = ids[:-1] if ids[-1] in text.stop_ids else ids
    pieces = text.pieces(spoken)
    # The response may begin with text that was forced.
    forced = len(episode.response) - len(text.before_a_stop("".join(pieces)))
    starts = list(accumulate(map(len, pieces), initial=forced))[:-1]
    found = steps_of_tokens([start for start, _ in rollouts.task.steps(episode.response)], starts)
    return found + (found[-1:] or [0]) * (len(ids) - len(spoken))


def step_index(rollouts: Rollouts, batch: Batch) -> Tensor:
    """Number each token's step from 0, as [B, T].

    A step in which no token begins joins the step before it.
    """
    places = (torch.tensor(steps_of(rollouts, episode)) for episode in batch.episodes)
    numbers = [own.unique_consecutive(return_inverse=True)[1] for own in places]
    return scatter(torch.cat(numbers).float(), batch.sampled)


def step_scores(rollouts: Rollouts, batch: Batch, scorer: StepScorer) -> Tensor:
    """Return [B, T]: on each token, its step's chance of being right. Of joined steps, the lowest counts."""
    asked = {
        (episode.problem.id, episode.problem.prompt, episode.response): episode.problem
        for episode in batch.episodes
    }
    with rollouts.stopwatch.phase("score"):
        found = dict(zip(asked, scorer([(problem, key[-1]) for key, problem in asked.items()]), strict=True))
    values = []
    for episode in batch.episodes:
        scores = found[episode.problem.id, episode.problem.prompt, episode.response] or [0.0]
        firsts = sorted(set(places := steps_of(rollouts, episode)))
        lowest = {at: min(scores[at:end]) for at, end in zip(firsts, [*firsts[1:], None], strict=True)}
        values += [lowest[place] for place in places]
    return scatter(torch.tensor(values, dtype=torch.float32), batch.sampled)


def numbered(answers: Sequence[str]) -> list[int]:
    """Number the distinct answers from 1, in order of first appearance. An empty answer gets 0."""
    numbers = {"": 0}
    return [numbers.setdefault(answer, len(numbers)) for answer in answers]


def clusters(rollouts: Rollouts, batch: Batch) -> Tensor:
    """Return [B]: each answer's number within its group. The task is not shown the gold answer."""
    column = torch.zeros(len(batch))
    always = rollouts.settings.judges_truncated
    for rows in batch.groups():
        episodes = batch[rows].episodes
        problem, judged = (
            episodes[0].problem.unlabelled(),
            [always or not episode.truncated for episode in episodes],
        )
        read = {text: rollouts.task.answer(problem, text) for text in {episode.reply for episode in episodes}}
        answers = [read[episode.reply] * counts for episode, counts in zip(episodes, judged, strict=True)]
        column[rows] = torch.tensor(numbered(answers)).float()
    return column


def exact_scorer(task: Task) -> StepScorer:
    if not task.checks_steps:
        raise WorkbenchError(
            f"{task.name} has no exact checker for steps. Set scorer to learned, or to a model as judge."
        )
    return lambda attempts: [list(map(float, task.check_steps(*attempt))) for attempt in attempts]
