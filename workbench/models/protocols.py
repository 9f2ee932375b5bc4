"""What the loop asks of a model, whichever back end serves it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from workbench.core.episode import Ids, Row, Sample
from workbench.models.builtin.reader import Scores
from workbench.models.text import Text

Weights = Mapping[str, Tensor]
# Groups of rows, none of which is split over two passes.
Units = Sequence[Sequence[Row]]
# The rows of each pass.
MicroBatches = Sequence[Sequence[Row]]
# Given a micro-batch's index and its scores, on the CPU, calls `backward` on its loss.
Backward = Callable[[int, Scores], None]


class Request(NamedTuple):
    """One sample per prompt. Temperature 0 is greedy.

    `draws` is [prompts, most new tokens], uniform in [0, 1). Each row owns its random numbers, so that
    neither the batch size nor the number of devices changes a sample. `limits` may end rows sooner.
    """

    prompts: Sequence[Ids]
    draws: np.ndarray
    stop_ids: Sequence[int]
    temperature: float = 1.0
    top_p: float = 1.0
    top: int = 0
    limits: Sequence[int] = ()
    top_k: int = 0
    min_p: float = 0.0

    @property
    def truncates(self) -> bool:
        """Whether it draws from only a part of the vocabulary."""
        return bool(self.temperature and (self.top_p < 1 or self.top_k or self.min_p))

    @property
    def rooms(self) -> Sequence[int]:
        """The most new tokens of each row."""
        return self.limits or [self.draws.shape[1]] * len(self.prompts)

    @property
    def longest(self) -> int:
        """The most tokens that any row may come to hold."""
        return max(map(operator.add, map(len, self.prompts), self.rooms), default=0)

    def part(self, rows: slice) -> "Request":
        return self._replace(prompts=self.prompts[rows], draws=self.draws[rows], limits=self.limits[rows])


class Sampler(Protocol):
    """Turns requests into samples. `version` counts the steps that its weights have been trained for."""

    name: str
    version: int
    text: Text

    @property
    def positions(self) -> int | None:
        """The most tokens that a sequence may hold, if there is a limit."""

    def sample(self, request: Request) -> list[Sample]: ...

    def session(self) -> AbstractContextManager[None]:
        """Let a request start from what the last one read. No weight may change meanwhile."""


class Learner(Protocol):
    """Gives log-probs and takes their gradient. An update stage's optimiser steps its `weights`."""

    @property
    def weights(self) -> dict[str, Tensor]: ...

    def set_weights(self, weights: Weights) -> None: ...

    def has_weights(self, weights: Weights) -> bool: ...

    def pack(self, units: Units, distribution_width: int = 0) -> list[range]:
        """Divide units into micro-batches, smaller ones if a loss holds whole distributions this wide."""

    def logprobs(self, units: Units, *, temperature: float | None = None, mean: bool = False) -> Tensor:
        """Score every token with no gradient. With `mean`, give the mean over the vocabulary instead."""

    def backpropagate(
        self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool, distribution: bool = False
    ) -> None:
        """Add every micro-batch's gradient to that of `weights`."""


@runtime_checkable
class Critic(Protocol):
    """Gives the column `value`."""

    def values(self, units: Units) -> Tensor:
        """Return one value for each scored token, with no gradient."""
