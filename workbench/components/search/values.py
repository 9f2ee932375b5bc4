"""What a response so far is worth, by a model that is trained beside the search."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from workbench.components.search.tree import Node
from workbench.components.side_model import Loss, SideModel, value_model
from workbench.components.value_model import ValueModel
from workbench.core.batch import Batch, scatter
from workbench.core.episode import Ids, Row, only_turn
from workbench.core.errors import WorkbenchError
from workbench.core.stages import name_of
from workbench.training.columns import trainable_tokens
from workbench.training.context import Context
from workbench.training.update import usual_epochs


class PrefixValues(SideModel):
    """A head on a copy of the policy, or on the `shared` policy itself. It is read just after a token."""

    def __init__(self, context: Context, *, shared: bool = False) -> None:
        name = "value_model"
        super().__init__(
            context, ValueModel(name, context.models.policy, None) if shared else value_model(context, name)
        )

    @staticmethod
    def of_run(context: Context) -> "PrefixValues":
        """Return the value model by which the run's rollout stage searches."""
        rollout = context.method.stage("rollout")
        if not isinstance(values := getattr(rollout, "values", None), PrefixValues):
            raise WorkbenchError(f"The update trains a search's values, and {name_of(rollout)} keeps none.")
        return values

    def of(self, sequences: Sequence[Ids]) -> Tensor:
        return self.model.after(sequences)

    def of_nodes(self, nodes: Sequence[Node]) -> Tensor:
        return self.of([node.prompt + node.written.ids for node in nodes])

    def of_tokens(self, batch: Batch) -> Tensor:
        with batch.context.rollouts.stopwatch.phase("score"):
            return scatter(self.model.values(_units(batch)), batch.sampled)

    def backpropagate(self, batch: Batch, loss: Loss) -> None:
        """Add the value loss's gradient to a shared head, which is clipped and stepped with the policy."""
        self.add_gradient(batch, _units(batch), _of_flat(batch, loss), 0)

    def fit(
        self, batch: Batch, loss_for: Callable[[Batch], Loss], rate_factor: float, head_rate: float
    ) -> Tensor:
        """Train a separate value model on the batch. Returns its steps' mean loss and gradient norm."""
        self.set_rates(batch.context, rate_factor, head_rate)
        parts = (batch[rows] for epoch in usual_epochs(batch) for rows in epoch)
        taken = [self.step(part, _units(part), _of_flat(part, loss_for(part))) for part in parts]
        return torch.tensor(taken).mean(0)


def _of_flat(batch: Batch, loss: Loss) -> Loss:
    return lambda rows, values: loss(rows, scatter(values, batch.sampled[rows]))


def _units(batch: Batch) -> list[list[Row]]:
    turns = (only_turn(episode, "A value of each prefix") for episode in batch.episodes)
    return [[Row(turn.context, (*turn.sampled, 0), (False, *[True] * len(turn.sampled)))] for turn in turns]


def along(ending: Node, targets: dict[Node, float]) -> tuple[tuple[int, float], ...]:
    """List where each step on the way to `ending` ends, with its value target, for a turn's
    `info["targets"]`.
    """
    return tuple((len(node.written.ids) - 1, targets[node]) for node in ending.lineage() if node in targets)


def step_targets(batch: Batch) -> Tensor:
    """Return the steps' value targets as [B, T], with NaN elsewhere and where the run trains on none."""
    targets = torch.full(batch.sampled.shape, torch.nan)
    for row, episode in enumerate(batch.episodes):
        for position, target in episode.turns[0].info.get("targets", ()):
            targets[row, position] = target
    return targets.where(trainable_tokens(batch, batch.context.settings), torch.nan)
