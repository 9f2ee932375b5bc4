"""Whether each method in a mix changes anything. One that does not must not pass for having been tried."""

import torch

from workbench.core.method import Method
from workbench.models.host import copy_of
from workbench.training.context import Context
from workbench.training.step import train_step

_MOST_STEPS = 8


class IdleParts:
    """After the run, its first steps are taken again without each part, until the weights differ.

    That usually costs one step, and needs no knowledge of what the stages read.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._watches = context, bool(context.original.added) and context.step == 0
        weights = context.models.policy.weights if self._watches else {}
        self._start = copy_of(weights, "cpu")
        self._checksums = [_checksum(context)] if self._watches else []

    def after_a_step(self) -> None:
        if self._watches and self._context.step <= _MOST_STEPS:
            self._checksums.append(_checksum(self._context))

    def warnings(self) -> list[str]:
        if len(set(self._checksums)) < 2:
            return []
        mix, steps = self._context.original, len(self._checksums) - 1
        when = "in this run" if steps == self._context.step else f"in the first {steps} steps"
        return [
            f"{name} changed nothing {when}: {mix.name} gave the same weights without it."
            for name, _ in mix.added
            if self._repeats(mix.without(name))
        ]

    def _repeats(self, method: Method) -> bool:
        policy = self._context.models.policy
        trained, version = copy_of(policy.weights, "cpu"), policy.version
        try:
            policy.set_weights(self._start)
            policy.version, context = 0, self._context.with_method(method)
            for step, checksum in enumerate(self._checksums[1:], start=1):
                context.begin(step)
                train_step(context)
                if _checksum(context) != checksum:
                    return False
        except Exception:  # The rest cannot even run without that part.
            return False
        finally:
            policy.set_weights(trained)
            policy.version = version
        return True


def _checksum(context: Context) -> float:
    offered = (model for hooks in context.method.hooks for model in hooks.reward_models())
    models = (context.models.policy.weights, *offered)
    return float(
        sum(weight.detach().cpu().sum(dtype=torch.float64) for model in models for weight in model.values())
    )
