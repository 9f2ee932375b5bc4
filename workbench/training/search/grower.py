"""What trees ask of the model: steps and whole responses, sampled in batches that share their prefixes."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.models.reader import Ids
from workbench.models.sampling import NOTHING, Request, Sample
from workbench.tasks.task import Problem, stable_id
from workbench.training.context import EVALUATION, TRAINING, Context
from workbench.training.search.tree import Node, Tree

# After which node, which of its draws, whether to the end, and whether greedily.
Draw = tuple[Node, int, bool, bool]


class Grower:
    """It serves trees while no weight changes.

    A draw's random numbers depend only on the seed, the attempt and its place in the tree. So searches are
    compared on the same samples, which are made once, and no other problem has a bearing on them.
    """

    def __init__(self, context: Context, *, held_out: bool) -> None:
        context.needs_single_turns("A search")
        self.context, own = context, context.settings
        self._stream = EVALUATION if held_out else TRAINING
        self.limit = own.eval_token_limit if held_out else own.max_new_tokens
        self.temperature = own.eval_temperature if held_out else own.temperature
        self._top_p, self._top = (own.eval_top_p, 0) if held_out else (own.top_p, own.top_tokens)
        self.text = functools.cache(context.policy.text.response)
        self.answer = functools.cache(context.task.answer)
        self._made: dict[tuple[Any, ...], Sample] = {}

    def tree(self, problem: Problem, attempt: int) -> Tree:
        name = int(stable_id(problem.id), 16)
        return Tree(self, problem, hash((self.context.settings.seed, self._stream, name, attempt)))

    @property
    def generated_tokens(self) -> int:
        return sum(len(step.ids) for step in self._made.values())

    def has_ended(self, written: Sample) -> bool:
        return written.finished or len(written.ids) >= self.limit

    def prompt_with(self, problem: Problem, told: str) -> Ids | None:
        """None if the model has no room to answer it."""
        prompt = self.context.prompt_ids(replace(problem, guidance=self.context.policy.text.inert(told)))
        return (
            prompt if len(prompt) + self.limit < (self.context.policy.network.positions or math.inf) else None
        )

    def __call__(self, draws: list[Draw]) -> list[Sample]:
        keys, new = [], defaultdict[tuple[bool, bool], dict[Any, Draw]](dict)
        for draw in draws:
            keys.append(key := (draw[0].key, *draw[1:], self.context.policy.steer))
            if key not in self._made:
                new[draw[2:]][key] = draw
        for (whole, greedy), own in new.items():
            self._made |= zip(own, self._sample(list(own.values()), whole, greedy), strict=True)
        return [self._made[key] for key in keys]

    def _sample(self, draws: Sequence[Draw], whole: bool, greedy: bool) -> list[Sample]:
        policy, nodes = self.context.policy, [draw[0] for draw in draws]
        seeds = (hash((node.key, number, whole)) % 2**64 for node, number, *_ in draws)
        numbers = np.stack([np.random.default_rng(seed).random(self.limit, np.float32) for seed in seeds])
        stops = sorted(policy.text.stop_ids if whole else policy.text.stop_ids | policy.text.line_breaks)
        steps, going = [NOTHING] * len(draws), list(range(len(draws)))
        while going:
            so_far = [nodes[row].written.ids + steps[row].ids for row in going]
            rooms = [self.limit - len(ids) for ids in so_far]
            left = np.zeros((len(going), max(rooms)), np.float32)
            for place, (row, room) in enumerate(zip(going, rooms, strict=True)):
                left[place, :room] = numbers[row, -room:]
            prompts = [nodes[row].prompt + ids for row, ids in zip(going, so_far, strict=True)]
            shape = 0 if greedy else self.temperature, self._top_p, self._top, rooms
            drawn = policy.sample(Request(prompts, left, stops, *shape))
            for row, room, ids, one in zip(going, rooms, so_far, drawn, strict=True):
                full = self.context.settings.open_ended and len(one.ids) == room
                steps[row] = steps[row].followed_by(
                    one._replace(finished=full or policy.text.has_ended(ids + one.ids))
                )
            going = [row for row in going if not self._is_complete(nodes[row], steps[row])]
        return steps

    def _is_complete(self, parent: Node, step: Sample) -> bool:
        """A line break ends a step only if the step says something, and the task would begin another."""
        if step.finished or len(ids := parent.written.ids + step.ids) >= self.limit:
            return True
        text, steps = self.text(ids), self.context.task.steps
        return len(steps(parent.text)) < len(steps(text)) < len(steps(text + "."))
