"""Spikes and steps that fail. The run keeps their whole batch, and a checkpoint to branch from."""

import math
import statistics
from typing import Any

from workbench.runs.writer import Save
from workbench.training.checkpoints import Checkpoint
from workbench.training.context import Context

_NORMS_REMEMBERED, _NORMS_NEEDED = 20, 5
_MOST_SPIKES, _STEPS_APART = 3, 10
# Those from before this step and the last.
_STATES_HELD = 2


class StepSnapshots:
    """Gives what saves the state before a step, for as long as `spike_memory_mb` has room for it."""

    def __init__(self, context: Context) -> None:
        self._context, self._room = context, context.settings.spike_memory_mb * 1e6 / _STATES_HELD
        # Weights and Adam's two moments. What else the stages hold is known once it has been copied.
        self._size = 3 * sum(weight.nbytes for weight in context.models.policy.weights.values())

    def __call__(self, counters: dict[str, Any]) -> Save | None:
        if self._size > self._room:
            return None
        state = Checkpoint(self._context, counters, copy=True)
        self._size = max(self._size, state.nbytes)
        return state.save if self._size <= self._room else None


def spike(context: Context, norm: float, recent: list[float], earlier: list[dict[str, Any]]) -> str | None:
    """Describe this step's gradient norm, if it is a spike worth keeping. `recent` gains the norm."""
    usual = statistics.median(recent) if len(recent) >= _NORMS_NEEDED else math.inf
    if norm > 0:
        recent[:] = [*recent, norm][-_NORMS_REMEMBERED:]
    # Each costs a checkpoint, so one that follows closely, or follows many, must dwarf those before it.
    crowded = len(earlier) >= _MOST_SPIKES or any(
        context.step - incident["step"] < _STEPS_APART for incident in earlier
    )
    bar = max([usual, *(incident["grad_norm"] for incident in earlier if crowded)])
    if norm <= context.settings.spike_factor * bar:
        return None
    return f"The gradient norm was {norm:.3g}, {norm / usual:,.0f} times its recent median of {usual:.3g}."
