"""A replay buffer: rewarded episodes, kept by problem, that can be trained on again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.core.batch import Batch
from workbench.core.episode import Episode
from workbench.training.columns import trainable_tokens
from workbench.training.context import Context

REPLAYED = "replayed"
# An episode, its reward, and its score where the method may see one.
Entry = tuple[Episode, float, float | None]


def entries_of(batch: Batch) -> list[Entry]:
    """Turn the batch's scorable episodes into entries of a replay buffer."""
    batch = batch[~batch.reward.isnan()]
    scores = batch.score.tolist() if "score" in batch.columns else [None] * len(batch)
    episodes = (replace(episode.to_keep(), origin=REPLAYED) for episode in batch.episodes)
    return list(zip(episodes, batch.reward.tolist(), scores, strict=True))


class ReplayBuffer:
    """The newest `per_problem` distinct episodes of each problem, and `capacity` of them in all.

    When it is full, the problem that was seen longest ago goes. Keep it in a stage's memory.
    """

    def __init__(self, per_problem: int, capacity: int) -> None:
        self._per_problem, self._capacity = per_problem, capacity
        self.entries: dict[str, list[Entry]] = {}

    def __len__(self) -> int:
        return sum(map(len, self.entries.values()))

    def add(self, batch: Batch) -> None:
        for episode, reward, score in entries_of(batch):
            kept = [
                entry for entry in self.entries.pop(episode.problem.id, []) if _ids(entry[0]) != _ids(episode)
            ]
            kept.append((episode, reward, score))
            self.entries[episode.problem.id] = kept[-self._per_problem :]
        excess = len(self) - self._capacity
        while excess > 0 and len(self.entries) > 1:
            excess -= len(self.entries.pop(next(iter(self.entries))))

    @staticmethod
    def as_group(context: Context, entries: Sequence[Entry], group: int | None = None) -> Batch:
        """Make a group of replayed episodes, with the rewards that they got when sampled.

        It is new unless one is named.
        """
        group = context.new_group() if group is None else group
        episodes, rewards, scores = zip(*entries, strict=True)
        copies = [replace(episode, group=group) for episode in episodes]
        batch = Batch.from_episodes(copies, context.settings.max_new_tokens, context)
        batch = batch.replace(reward=rewards, score=scores, mask=trainable_tokens(batch, context.settings))
        if context.method.label_free:
            del batch.columns["correct"], batch.columns["score"]
        return batch

    def state_dict(self) -> dict[str, Any]:
        return self.entries

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.entries = state


def _ids(episode: Episode) -> list[tuple[int, ...]]:
    return [turn.sampled for turn in episode.turns]
