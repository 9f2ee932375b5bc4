"""A batch turn by turn, for credit that is finer than an episode and coarser than a token."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from workbench.core.episode import Episode
from workbench.core.errors import WorkbenchError


class _Episodes(Protocol):
    """What turns read of their batch."""

    @property
    def episodes(self) -> Sequence[Episode]: ...
    @property
    def columns(self) -> Mapping[str, Tensor]: ...


class Turns:
    """All N turns of a batch, episode after episode. Tensors are [N]. A single answer is one turn."""

    def __init__(self, batch: _Episodes) -> None:
        self._batch = batch
        counts = torch.tensor([len(episode.turns) for episode in batch.episodes], dtype=torch.long)
        self._first = counts.cumsum(0) - counts
        self.episode = torch.arange(len(counts)).repeat_interleave(counts)
        self.index = torch.arange(len(self.episode)) - self._first[self.episode]
        self.last = self.index == counts[self.episode] - 1
        self.group = batch.columns["group"][self.episode]

    def __len__(self) -> int:
        return len(self.episode)

    def info(self, name: str, default: Any) -> list[Any]:
        return [turn.info.get(name, default) for episode in self._batch.episodes for turn in episode.turns]

    @property
    def valid(self) -> Tensor:
        return torch.tensor(self.info("valid", True), dtype=torch.bool)

    @property
    def reward(self) -> Tensor:
        """Each turn's reward from the environment.

        The last has whatever else makes up the episode's reward.
        """
        if "reward" not in self._batch.columns:
            raise WorkbenchError("This batch has no reward: the reward stage has not run yet.")
        own = torch.tensor(self.info("reward", 0), dtype=torch.float64)
        rest = self._batch.columns["reward"].index_add(0, self.episode, -own)
        return own + rest[self.episode].where(self.last, 0)

    @property
    def state(self) -> Tensor:
        """An id that is equal for the turns of one group that were taken in one state."""
        keys, numbers = zip(self.group.tolist(), self.info("state", ""), strict=True), dict[Any, int]()
        return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.long)

    def mean(self, values: Tensor) -> Tensor:
        """Average [B, T] values over each turn's tokens."""
        sampled = self._batch.columns["sampled"]
        owners, zeros = self._owners[sampled], torch.zeros(len(self), dtype=torch.float64)
        return zeros.scatter_reduce(0, owners, values[sampled].double(), "mean", include_self=False)

    def per_token(self, values: Tensor) -> Tensor:
        """Copy each turn's value to all its tokens, as [B, T]."""
        return values[self._owners].where(self._batch.columns["sampled"], values.new_zeros(()))

    def at_ends(self, values: Tensor) -> Tensor:
        """Put each turn's value on its last token, as [B, T] with 0 elsewhere."""
        owners = self._owners.where(self._batch.columns["sampled"], -1)
        return self.per_token(values) * (owners != torch.nn.functional.pad(owners[:, 1:], (0, 1), value=-1))

    def following(self, values: Tensor) -> Tensor:
        """Return the next turn's value, and 0 after an episode's last."""
        return values.roll(-1).where(~self.last, 0)

    def returns(self, rewards: Tensor, gamma: float) -> Tensor:
        """Discount the turns' rewards within each episode: G_t = r_t + γ·G_(t+1)."""
        returns = rewards
        for _ in range(max(self.index.tolist(), default=0)):
            returns = rewards + gamma * self.following(returns)
        return returns

    @property
    def _owners(self) -> Tensor:
        return self._first[:, None] + self._batch.columns["turn"]
