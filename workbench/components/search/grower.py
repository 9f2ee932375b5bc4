"""What trees ask of the model: steps and whole responses, sampled in batches that share their prefixes."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.components.search.tree import Node, Tree
from workbench.core.episode import NOTHING, Ids, Sample
from workbench.core.problem import Problem, stable_id
from workbench.models.protocols import Sampler
from workbench.rollout.generate import EVALUATION, TRAINING, Sampling
from workbench.training.context import Context

# After which node, which of its draws, whether to the end, and whether greedily.
Draw = tuple[Node, int, bool, bool]


class Grower:
    """It serves trees while no weight changes.

    A draw's random numbers depend only on the seed, the attempt and its place in the tree. So searches are
    compared on the same samples, which are made once, and no other problem has a bearing on them.
    """

    def __init__(self, context: Context, *, held_out: bool) -> None:
        context.task.require_single_turns("A search")
        self.context, self._stream = context, EVALUATION if held_out else TRAINING
        # A search may put a steered model in its place.
        self.model: Sampler = context.models.policy if held_out else context.models.sampler
        self._sampling = (Sampling.for_evaluation if held_out else Sampling.for_training)(context.settings)
        self.limit, self.temperature = self._sampling.max_new_tokens, self._sampling.temperature
        self.text: Callable[[Ids], str] = functools.cache(context.models.text.response)
        self.answer: Callable[[Problem, str], str] = functools.cache(context.task.answer)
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
        """Build the prompt of the question followed by `told`, or None if that leaves no room to answer."""
        prompt = self.context.rollouts.prompt_ids(
            replace(problem, guidance=self.context.models.text.inert(told))
        )
        return prompt if len(prompt) + self.limit < (self.model.positions or math.inf) else None

    def __call__(self, draws: list[Draw]) -> list[Sample]:
        keys, new = [], defaultdict[tuple[bool, bool], dict[Any, Draw]](dict)
        for draw in draws:
            keys.append(key := (draw[0].key, *draw[1:], self.model))
            if key not in self._made:
                new[draw[2:]][key] = draw
        for (whole, greedy), own in new.items():
            self._made |= zip(own, self._sample(list(own.values()), whole, greedy), strict=True)
        return [self._made[key] for key in keys]

    def _sample(self, draws: Sequence[Draw], whole: bool, greedy: bool) -> list[Sample]:
        text, nodes = self.model.text, [draw[0] for draw in draws]
        seeds = [hash((node.key, number, whole)) % 2**64 for node, number, *_ in draws]
        stop_ids = text.stop_ids if whole else text.stop_ids | text.line_breaks
        sampling = self._sampling._replace(temperature=0) if greedy else self._sampling
        steps, going = [NOTHING] * len(draws), list(range(len(draws)))
        while going:
            so_far = [nodes[row].written.ids + steps[row].ids for row in going]
            rooms = [self.limit - len(ids) for ids in so_far]
            rngs = [_from_position(seeds[row], len(ids)) for row, ids in zip(going, so_far, strict=True)]
            prompts = [nodes[row].prompt + ids for row, ids in zip(going, so_far, strict=True)]
            drawn = self.context.rollouts.generate(
                prompts,
                model=self.model,
                sampling=sampling,
                rng=rngs,
                limits=rooms,
                stop_ids=stop_ids,
                counted=False,
            )
            for row, room, ids, sample in zip(going, rooms, so_far, drawn, strict=True):
                is_full = self.context.settings.open_ended and len(sample.ids) == room
                steps[row] = steps[row].followed_by(
                    sample._replace(finished=is_full or text.has_ended(ids + sample.ids))
                )
            going = [row for row in going if not self._is_complete(nodes[row], steps[row])]
        return steps

    def _is_complete(self, parent: Node, step: Sample) -> bool:
        """Tell whether a line break ends the step: it must say something, and the task must begin another
        after it.
        """
        if step.finished or len(ids := parent.written.ids + step.ids) >= self.limit:
            return True
        text, steps = self.text(ids), self.context.task.steps
        return len(steps(parent.text)) < len(steps(text)) < len(steps(text + "."))


def _from_position(seed: int, position: int) -> np.random.Generator:
    """Give each position of a response its own random number, wherever a step begins."""
    rng = np.random.default_rng(seed)
    rng.random(position, np.float32)
    return rng
