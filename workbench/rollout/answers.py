"""Episodes of a single answer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from workbench.core.episode import FRESH, Episode, Ids, Sample, Turn
from workbench.core.problem import Problem
from workbench.models.protocols import Sampler
from workbench.rollout.generate import Rollouts, Sampling


class Group(NamedTuple):
    """Samples that continue one problem's prompt and any forced `prefix`."""

    problem: Problem
    id: int
    samples: Sequence[Sample]
    prefix: Ids = ()


def sample_answers(
    rollouts: Rollouts,
    problems: Sequence[Problem],
    count: int,
    *,
    prefixes: Sequence[Ids] | None = None,
    model: Sampler | None = None,
    sampling: Sampling | None = None,
    origin: str = FRESH,
) -> list[Episode]:
    """Sample and judge a new group of `count` answers to each problem."""
    starts = list(zip(problems, map(tuple, prefixes or [()] * len(problems)), strict=True))
    prompts = [rollouts.prompt_ids(problem) + prefix for problem, prefix in starts]
    samples = iter(
        rollouts.generate([ids for ids in prompts for _ in range(count)], model=model, sampling=sampling)
    )
    groups = [
        Group(problem, rollouts.new_group(), list(islice(samples, count)), prefix)
        for problem, prefix in starts
    ]
    return judged(rollouts, episodes_of(rollouts, groups, origin))


def episodes_of(rollouts: Rollouts, groups: Sequence[Group], origin: str = FRESH) -> list[Episode]:
    """Make episodes that have no verdict yet."""
    episodes, text = [], rollouts.models.text
    for problem, group, samples, prefix in groups:
        context = rollouts.prompt_ids(problem) + prefix
        for sample in samples:
            turns, response = (Turn.of(context, sample),), text.response(prefix + sample.ids)
            episodes.append(Episode(problem, group, turns, response, False, not sample.finished, origin))
    return episodes


def judged(rollouts: Rollouts, episodes: Sequence[Episode], *, held_out: bool = False) -> list[Episode]:
    """Give each episode the task's verdict. A held-out one that was cut off is wrong under any setting."""
    task, judges_truncated = rollouts.task, rollouts.settings.judges_truncated and not held_out
    with rollouts.stopwatch.phase("reward"):
        whole = (episode for episode in episodes if judges_truncated or not episode.truncated)
        task.prefetch_verdicts((episode.problem, episode.response) for episode in whole)
        # Repeats are checked once. Hashing a whole problem would take longer than most checks.
        verdicts: dict[tuple[int, str], tuple[bool, str]] = {}
        results = []
        for episode in episodes:
            correct, error = False, ""
            if judges_truncated or not episode.truncated:
                if (key := (id(episode.problem), episode.response)) not in verdicts:
                    verdicts[key] = task.judge(episode.problem, episode.response)
                correct, error = verdicts[key]
            results.append(replace(episode, correct=correct, error=error))
    return results


def verdict(rollouts: Rollouts, problem: Problem, response: str, finished: bool) -> tuple[bool, str]:
    """Judge one response as training would. Returns whether it is correct, and any error."""
    return (
        rollouts.task.judge(problem, response)
        if finished or rollouts.settings.judges_truncated
        else (False, "")
    )
