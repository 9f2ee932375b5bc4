"""The reward that search agents share."""

from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.episode import Episode
from workbench.core.stages import stage
from workbench.core.values import NonNegative
from workbench.tasks.checking.commitments import marked_answer
from workbench.tasks.checking.overlap import word_f1


@stage(needs=["correct"])
@dataclass(frozen=True)
class AnswerF1:
    """R = the word F1 of the marked answer, or −`format_penalty` without one or after an invalid action.

    What the task accepts has an F1 of 1. With any overlap, using two different tools adds `tools_bonus`.
    """

    format_penalty: NonNegative = 1.0
    tools_bonus: NonNegative = 0.0

    def __call__(self, batch: Batch) -> Tensor:
        return torch.tensor(list(map(self._of, batch.episodes)), dtype=torch.float64)

    def _of(self, episode: Episode) -> float:
        answer, infos = marked_answer(episode.reply), [turn.info for turn in episode.turns]
        if (
            episode.truncated
            or not (answer or episode.correct)
            or not all(info.get("valid", True) for info in infos)
        ):
            return -self.format_penalty
        overlap = 1.0 if episode.correct else word_f1(answer or "", episode.problem.answer)
        return overlap + self.tools_bonus * (
            overlap > 0 and len({info.get("tool") or "" for info in infos} - {""}) > 1
        )
