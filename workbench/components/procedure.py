"""A procedure is what is not one training run: a function that composes runs, its parts, into one."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
from torch import Tensor

from workbench.components.rewards import load_rewards
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic
from workbench.core.method import Card, Method, Part
from workbench.core.settings import Settings
from workbench.core.stages import PROCEDURE
from workbench.core.task import Task
from workbench.models.named import Models
from workbench.models.sources import Source
from workbench.runs.run import PARTS, WHOLE_WEIGHTS, Run
from workbench.training.context import Context
from workbench.training.preflight import without_overlong

UNDER_WAY = "under_way"


class Outcome(NamedTuple):
    """Either a `part` that began as the procedure did, or `evaluation`: a table of held-out samples.

    `weights` are those of the whole model that was evaluated. `tokens` were generated outside the parts.
    `measures` are further columns of the last evaluation, by problem id. `trees` are a search's.
    """

    part: Run | None = None
    evaluation: pd.DataFrame | None = None
    weights: Mapping[str, Tensor] | None = None
    results: pd.DataFrame | None = None
    measures: pd.DataFrame | None = None
    tokens: int = 0
    trees: pd.DataFrame | None = None
    warnings: tuple[str, ...] = ()


@dataclass
class ProcedureRunner:
    """What a procedure works with. A part that is finished is loaded, so a procedure resumes as runs do."""

    settings: Settings
    task: Task
    source: Source
    folder: Path
    usual_method: Method
    run: Callable[..., Run]
    parts: dict[str, Run] = field(default_factory=dict)

    def train(self, name: str, method: Method, *, share: float, **changes: Any) -> Run:
        """Train one of the procedure's runs, with its settings but for `changes`, and a `share` of its steps
        or tokens.
        """
        own: dict[str, Any] = self.settings.model_dump() | {"runs_dir": self.folder / PARTS, "mirror": None}
        for limit in ("steps", "token_budget", "token_log_budget"):
            own[limit] = own[limit] and math.ceil(own[limit] * share)
        self.parts[name] = self.run(method, **own | changes)
        return self.parts[name]

    def keep(self, name: str, make: Callable[[], dict[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
        """Make some tables once, and store them until the procedure ends, so that it resumes after them."""
        if not (kept := self.folder / UNDER_WAY / name).exists():
            tables = make()
            with atomic(kept) as scratch:
                scratch.mkdir()
                for table, rows in tables.items():
                    rows.to_parquet(scratch / f"{table}.parquet")
        return {file.stem: pd.read_parquet(file) for file in sorted(kept.iterdir())}

    @contextmanager
    def at_the_start(self, *, whole: bool = True) -> Iterator[Context]:
        """Give a context with the starting model. If `whole`, all of its weights can be set."""
        alone = {"devices": 1, "reference": None, "optimizer": "adamw"} | (
            WHOLE_WEIGHTS | {"load_in_4bit": False} if whole else {}
        )
        settings = self.settings.model_copy(update=alone)
        with closing(
            Models(self.source, settings, self.task.instruction, takes_turns=self.task.interactive)
        ) as models:
            task, _ = without_overlong(self.task, models, settings)
            yield Context(self.usual_method, settings, task, models, load_rewards)


class Procedure(Method):
    """It is listed, configured, swept and reported as a method is.

    Its one stage takes a `ProcedureRunner`.
    """

    @classmethod
    def of(cls, work: Callable[[ProcedureRunner], Outcome], *, name: str, card: Card) -> Self:
        return cls(name, (Part(PROCEDURE, work, name, own=True),), card)

    def replace(self, *, name: str | None = None, **others: Any) -> Self:
        """Rename the procedure, which has no stages to replace."""
        if others or name is None:
            raise WorkbenchError(f"{self.name} is a procedure, which has no stages to replace.")
        return type(self)(name, self.parts, self.card)
