"""A value model with its optimiser, which trains beside the policy as a critic or a reward model does."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from workbench.components.value_model import ValueModel
from workbench.core.batch import Batch
from workbench.core.errors import BadStepError
from workbench.models.host import copy_of
from workbench.models.protocols import Units
from workbench.training.context import Context
from workbench.training.defaults import set_rate

# Given some of a batch's rows and their values: their part of the loss.
Loss = Callable[[slice, Tensor], Tensor]


class SideModel:
    def __init__(self, context: Context, model: ValueModel) -> None:
        self.model, self.optimizer = model, context.models.optimizer(model.body, model.heads())

    def set_rates(self, context: Context, factor: float, head_rate: float) -> float:
        """Set the learning rates, and return the body's.

        The head starts from nothing, so it has a rate of its own.
        """
        rate = set_rate(self.optimizer, context, context.step, factor)
        self.optimizer.param_groups[-1]["lr"] = head_rate
        return rate

    def add_gradient(self, batch: Batch, units: Units, loss: Loss, max_norm: float) -> tuple[float, float]:
        """Backpropagate the loss, and return it with the gradient's norm."""
        total, norm = self.model.backpropagate_values(units, loss, max_norm)
        if not math.isfinite(norm):
            name = self.model.name.replace("_", " ")
            raise BadStepError(f"The {name}'s gradient at step {batch.context.step} is not finite.", batch)
        return total, norm

    def step(self, batch: Batch, units: Units, loss: Loss) -> tuple[float, float]:
        """Backpropagate the loss and step the optimiser. Returns the loss and the gradient's norm."""
        taken = self.add_gradient(batch, units, loss, batch.context.settings.max_grad_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return taken

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.model.parameters, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.set_weights(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])


def value_model(context: Context, name: str) -> ValueModel:
    """Add a model of that name, which starts as a copy of the policy."""
    policy = context.models.policy
    context.models[name] = model = ValueModel(name, policy, copy_of(policy.weights))
    return model
