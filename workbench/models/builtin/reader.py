"""What the sampler and the scorer ask of a model, whichever way it is read."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from workbench.core.episode import Ids


class Scores(NamedTuple):
    """One value per scored token, row after row.

    `mean_logprob`, the mean over the vocabulary, comes with `entropy`. It has no gradient.
    `distribution` is [tokens, vocabulary] of log-probs, which stays on the model's device.
    """

    logprob: Tensor
    entropy: Tensor | None = None
    mean_logprob: Tensor | None = None
    distribution: Tensor | None = None


class Decoder(Protocol):
    """A batch of rows that grow a token at a time."""

    # [states, vocabulary] in fp32, which the sampler may overwrite, and each running row's state.
    logits: Tensor
    state: np.ndarray

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        """Append each running row's token, and drop the rows that are not `going`."""


@runtime_checkable
class Refillable(Protocol):
    """A decoder in which new rows can take the place of those that have ended."""

    def admit(self, prompts: Sequence[Ids]) -> None:
        """Start these rows, after the running ones. Together they are no more than it began with."""


class Reader(Protocol):
    # The module whose layers `read` runs.
    body: nn.Module

    def read(self, sequences: Sequence[Ids]) -> tuple[Tensor, Sequence[Sequence[int]]]:
        """Return a tensor of states, and for each sequence the row of the state after each of its tokens."""

    def score(
        self, states: Tensor, state: Tensor, target: Tensor, temperature: float, entropy: bool
    ) -> Scores:
        """Return the log-prob of each `target` token after its `state`."""

    def logits(self, states: Tensor) -> Tensor:
        """Return [states, vocabulary] logits in fp32, with a gradient."""

    def decoding(self, prompts: Sequence[Ids], limit: int) -> AbstractContextManager[Decoder]:
        """Open a decoder for up to `limit` new tokens. The weights must not change while it is open."""

    def choose(
        self, logits: Tensor, state: np.ndarray, draws: np.ndarray, temperature: float, top: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw one token for each row from its state's logits, as `choice.choose` does."""

    def remember(self, on: bool) -> None:
        """Let a decoder start from what the last one read, while `on`. No weight may change meanwhile."""


class UnsupportedError(Exception):
    """Why a model cannot be read in some way."""
