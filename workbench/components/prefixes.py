"""What a prefix is worth: the outcomes of continuing it."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.episode import Ids, only_turn
from workbench.core.problem import Problem
from workbench.models.protocols import Sampler
from workbench.rollout.answers import verdict
from workbench.rollout.generate import Sampling
from workbench.rollout.rewards import Answered
from workbench.training.context import Context

Start = tuple[Problem, Ids]


class Continuation(NamedTuple):
    """`ids` follow the prefix, and `response` includes it. `generated` counts tokens past the limit too."""

    ids: Ids
    response: str
    correct: bool
    truncated: bool
    error: str
    generated: int


def continuations(
    context: Context, model: Sampler, starts: Sequence[Start], count: int, rng: np.random.Generator
) -> list[list[Continuation]]:
    """Sample `count` continuations of each prefix, within the run's length limit.

    They are in no budget yet.
    """
    context.task.require_single_turns("Sampling on from a prefix")
    settings, text = context.settings, context.models.text
    found: list[list[Continuation]] = [[] for _ in starts]
    rooms = [max(1, settings.max_new_tokens - len(prefix)) for _, prefix in starts]
    prompts = [context.rollouts.prompt_ids(problem) + prefix for problem, prefix in starts]
    # Prefixes with about as much room are sampled together, and each is then cut at its own limit.
    positions, classes = model.positions or math.inf, dict[int, list[int]]()
    for index, (prompt, room) in enumerate(zip(prompts, rooms, strict=True)):
        most = 2 ** room.bit_length() - 1
        classes.setdefault(most if len(prompt) + most <= positions else room, []).append(index)
    for _, alike in sorted(classes.items()):
        sampling = Sampling.for_training(settings)._replace(
            max_new_tokens=max(rooms[index] for index in alike), top_tokens=0
        )
        asked = [prompts[index] for index in alike for _ in range(count)]
        drawn = context.rollouts.generate(asked, model=model, sampling=sampling, rng=rng, counted=False)
        for place, index in enumerate(alike):
            (problem, prefix), room = starts[index], rooms[index]
            judge = functools.cache(partial(verdict, context.rollouts, problem))
            for sample in drawn[place * count : (place + 1) * count]:
                ids, finished = sample.ids[:room], sample.finished and len(sample.ids) <= room
                correct, error = judge(response := text.response(prefix + ids), finished)
                found[index].append(
                    Continuation(ids, response, correct, not finished, error, len(sample.ids))
                )
    return found


def values_before_steps(batch: Batch, count: int, *, reference: bool = False) -> Tensor:
    """Return [B, T]: on each token, the mean score of `count` continuations from where its step begins.

    They are the sampler's, or with `reference` the starting model's, and count towards the token budget. A
    prefix that several episodes share is valued once.
    """
    context, starts = batch.context, dict[tuple[str, str, Ids], Start]()
    keys = []
    for episode, steps in zip(batch.episodes, batch.step_index.long(), strict=True):
        problem, turn = episode.problem, only_turn(episode, "Valuing steps")
        forced = turn.context[len(context.rollouts.prompt_ids(problem)) :]
        sizes = steps[: len(episode)].bincount()
        prefixes = [forced + turn.sampled[:first] for first in (sizes.cumsum(0) - sizes).tolist()]
        keys.append([(problem.id, problem.asked, prefix) for prefix in prefixes])
        starts |= {key: (problem, key[-1]) for key in keys[-1]}
    model = context.models.start if reference else context.models.sampler
    with context.rollouts.stopwatch.phase("sample"):
        found = continuations(context, model, list(starts.values()), count, context.rng)
    context.rollouts.tokens += sum(continuation.generated for own in found for continuation in own)
    value = dict(zip(starts, _mean_scores(context, list(starts.values()), found), strict=True))
    by_step = [torch.tensor([value[key] for key in own], dtype=torch.float64) for own in keys]
    padded = torch.nn.utils.rnn.pad_sequence(by_step, batch_first=True)
    return batch.per_token(padded.gather(1, batch.step_index.long()))


def _mean_scores(context: Context, starts: list[Start], found: list[list[Continuation]]) -> list[float]:
    """Average each prefix's continuations, less those that cannot be scored. With none, its value is 0."""
    always = context.settings.judges_truncated
    samples = [
        Answered(
            problem,
            continuation.response,
            [*prefix, *continuation.ids],
            continuation.correct,
            always or not continuation.truncated,
            continuation.error,
        )
        for (problem, prefix), own in zip(starts, found, strict=True)
        for continuation in own
    ]
    with context.rollouts.stopwatch.phase("reward"):
        scores = context.scores(samples).columns["score"]
    return torch.from_numpy(scores).reshape(len(starts), -1).nanmean(1).nan_to_num().tolist()
