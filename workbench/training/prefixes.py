"""What a prefix is worth: the outcomes of continuing it."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.models.reader import Ids
from workbench.models.sampling import Request
from workbench.tasks.task import Problem
from workbench.training.batch import Batch
from workbench.training.context import Context
from workbench.training.episode import only_turn
from workbench.training.reward_functions import Answered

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
    context: Context, starts: Sequence[Start], count: int, rng: np.random.Generator
) -> list[list[Continuation]]:
    """`count` for each prefix, with the run's sampler and total limit, and the weights that are in place."""
    context.needs_single_turns("Sampling on from a prefix")
    settings, text = context.settings, context.policy.text
    found: list[list[Continuation]] = [[] for _ in starts]
    rooms = [max(1, settings.max_new_tokens - len(prefix)) for _, prefix in starts]
    prompts = [context.prompt_ids(problem) + prefix for problem, prefix in starts]
    # Prefixes with about as much room are sampled together, and each is then cut at its own limit.
    positions, classes = context.policy.network.positions or math.inf, dict[int, list[int]]()
    for index, (prompt, room) in enumerate(zip(prompts, rooms, strict=True)):
        most = 2 ** room.bit_length() - 1
        classes.setdefault(most if len(prompt) + most <= positions else room, []).append(index)
    for _, alike in sorted(classes.items()):
        draws = rng.random((len(alike) * count, max(rooms[index] for index in alike)), np.float32)
        shape = sorted(text.stop_ids), settings.temperature, settings.top_p
        drawn = context.policy.sample(
            Request([prompts[i] for i in alike for _ in range(count)], draws, *shape)
        )
        for place, index in enumerate(alike):
            (problem, prefix), room = starts[index], rooms[index]
            judge = context.judge_of(problem)
            for one in drawn[place * count : (place + 1) * count]:
                ids, finished = one.ids[:room], one.finished and len(one.ids) <= room
                correct, error = judge(response := text.response(prefix + ids), finished)
                found[index].append(Continuation(ids, response, correct, not finished, error, len(one.ids)))
    return found


def values_before_steps(batch: Batch, count: int, *, reference: bool = False) -> Tensor:
    """[B, T]: on each token, the mean score of `count` continuations from where its step begins.

    They are the sampler's, or with `reference` the starting model's, and count towards the token budget.
    A prefix that several episodes share is valued once.
    """
    context, starts = batch.context, dict[tuple[str, str, Ids], Start]()
    keys = []
    for episode, steps in zip(batch.episodes, batch.step_index.long(), strict=True):
        problem, turn = episode.problem, only_turn(episode, "Valuing steps")
        forced = turn.context[len(context.prompt_ids(problem)) :]
        sizes = steps[: len(episode)].bincount()
        prefixes = [forced + turn.sampled[:first] for first in (sizes.cumsum(0) - sizes).tolist()]
        keys.append([(problem.id, problem.asked, prefix) for prefix in prefixes])
        starts |= {key: (problem, key[-1]) for key in keys[-1]}
    weights = context.policy.as_it_started() if reference else context.lag.applied()
    with context.stopwatch.phase("sample"), weights if starts else nullcontext():
        found = continuations(context, list(starts.values()), count, context.rng)
    context.generated_tokens += sum(one.generated for own in found for one in own)
    value = dict(zip(starts, _mean_scores(context, list(starts.values()), found), strict=True))
    by_step = [torch.tensor([value[key] for key in own], dtype=torch.float64) for own in keys]
    padded = torch.nn.utils.rnn.pad_sequence(by_step, batch_first=True)
    return batch.per_token(padded.gather(1, batch.step_index.long()))


def _mean_scores(context: Context, starts: list[Start], found: list[list[Continuation]]) -> list[float]:
    """A continuation that cannot be scored is left out. Where none can be, the value is 0."""
    always = context.settings.judges_truncated
    samples = [
        Answered(
            problem, one.response, [*prefix, *one.ids], one.correct, always or not one.truncated, one.error
        )
        for (problem, prefix), own in zip(starts, found, strict=True)
        for one in own
    ]
    with context.stopwatch.phase("reward"):
        scores = context.rewards(samples, max(context.step - 1, 0), context.planned_steps).columns["score"]
    return torch.from_numpy(scores).reshape(len(starts), -1).nanmean(1).nan_to_num().tolist()
