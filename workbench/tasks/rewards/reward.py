"""The base of the rewards that `wb.rewards` makes. Each is an immutable value, and counts by its fields."""

from collections.abc import Collection
from dataclasses import dataclass

from workbench.core.errors import unknown
from workbench.core.task import Task
from workbench.rollout.rewards import Answered, RewardPart

# Beside a table's columns, a reward can read these of any problem.
_OF_ANY_PROBLEM = ("answer", "gold", "solution", "question")


@dataclass(frozen=True)
class Reward:
    name: str

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def columns(self) -> Collection[str]:
        """The columns of the table that it reads."""
        return ()

    def score(self, sample: Answered) -> float:
        raise NotImplementedError

    def for_task(self, task: Task) -> RewardPart:
        self.check_columns(task)
        return lambda samples, _: list(map(self.score, samples))

    def check_columns(self, task: Task) -> None:
        for column in self.columns:
            if column not in (known := [*task.columns, *_OF_ANY_PROBLEM]):
                raise unknown("column", column, known)
