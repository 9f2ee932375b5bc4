"""What procedures that combine trained policies share: task vectors, and points on a front."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd
from torch import Tensor

from workbench.components.from_dpo import FromDpo
from workbench.components.procedure import ProcedureRunner
from workbench.components.rewards import check_several
from workbench.core.errors import WorkbenchError
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.core.values import Count
from workbench.models.backends import stock
from workbench.models.protocols import Sampler, Weights
from workbench.models.sources import locate
from workbench.rollout.rewards import PREFIX
from workbench.runs.run import Run
from workbench.tasks.functions import label_of
from workbench.training.context import Context
from workbench.training.evaluation import evaluate
from workbench.training.preflight import check_pools, without_overlong


def moved(start: Weights, models: Sequence[Weights], amounts: Sequence[float]) -> dict[str, Tensor]:
    """Merge weights as θ₀ + Σ c_i·(θ_i − θ₀)."""
    pairs = list(zip(models, amounts, strict=True))
    return {
        name: base.detach() + sum(c * (own[name] - base.detach()) for own, c in pairs)
        for name, base in start.items()
    }


def simplex(size: int, parts: int) -> Iterator[tuple[float, ...]]:
    """Yield all weights that add up to 1 in steps of 1 / `parts`."""
    counts = (split for split in product(range(parts + 1), repeat=size) if sum(split) == parts)
    return (tuple(count / parts for count in split) for split in counts)


def spelt(amounts: Sequence[float]) -> str:
    return ", ".join(f"{amount:.3g}" for amount in amounts)


class Front:
    """Points, each measured on validation problems, which choose, and on those that the run is judged by."""

    def __init__(self, context: Context, samples: int) -> None:
        self._context, self._samples, self._rows = context, samples, list[dict[str, Any]]()
        self.tokens = 0
        context.rollouts.task = without_overlong(
            context.task, context.models, context.settings, "validation"
        )[0]

    def measure(self, model: Sampler, kind: str, point: str, *, chooses: bool = False) -> pd.Series:
        """Evaluate the model. Returns its means on validation; `chooses` counts what they cost."""
        context, settings, first = self._context, self._context.settings, len(self._rows)
        for split in dict.fromkeys(["validation", settings.eval_split]):
            context.rollouts.settings = settings.model_copy(
                update={"eval_split": split, "eval_samples": self._samples}
            )
            samples = evaluate(context, model).rename(columns={"correct": "accuracy"})
            means = samples.filter(regex=f"^(accuracy|length|kl|score|{PREFIX}.*)$").astype(float).mean()
            self._rows.append({"kind": kind, "point": point, "split": split, **means})
            self.tokens += int(samples.length.sum()) * (chooses and split == "validation")
        context.rollouts.settings = settings
        return pd.Series(self._rows[first])

    def table(self, kind: str, point: str) -> pd.DataFrame:
        """Tabulate the merges that were measured, and mark the chosen one."""
        table = pd.DataFrame(self._rows)
        return table.assign(chosen=(table.kind == kind) & (table.point == point))


@dataclass(frozen=True)
class OneForEachReward(FromDpo):
    """The base of a procedure that trains one DPO policy on each entry of `rewards`, and combines them."""

    grid_parts: Count = 4
    front_samples: Count = 4

    def check_request(self, settings: Settings, task: Task) -> None:
        check_pools(task, settings, "validation")
        check_several(settings, "Combining policies")
        if any(problem.comparisons for problem in task.train):
            raise WorkbenchError(
                f"{task.name} has its own comparisons, so every reward would get one policy."
            )

    def specialists(self, runner: ProcedureRunner) -> list[Run]:
        names = runner.settings.rewards or []
        weights = runner.settings.reward_weights or [1.0] * len(names)
        return [
            runner.train(
                f"{place}: {label_of(name)}",
                self.dpo(),
                share=1 / len(names),
                rewards=[name],
                reward_weights=[weight],
            )
            for place, (name, weight) in enumerate(zip(names, weights, strict=True), 1)
        ]


def weights_of(context: Context, model: str) -> dict[str, Tensor]:
    """Read another model's or a run's weights, for a policy with no adapter. Theirs is merged in first."""
    policy, found = context.models.policy, dict(stock.read_merged(locate(model)).named_parameters())
    if {name: weight.shape for name, weight in found.items()} != {
        name: weight.shape for name, weight in policy.weights.items()
    }:
        raise WorkbenchError(f"{model} has another architecture than {context.settings.model}.")
    return {name: weight.detach().to(policy.host.network.device) for name, weight in found.items()}
