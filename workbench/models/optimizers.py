"""The optimisers that the setting `optimizer` names."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from workbench.core.errors import WorkbenchError
from workbench.core.privacy import quoted
from workbench.core.settings import Settings
from workbench.models.protocols import Weights

# Called as torch's optimisers are, with groups of parameters and `lr`.
Factory = Callable[..., Optimizer]
# Embeddings and heads lie outside the numbered layers.
_IN_A_LAYER = re.compile(r"\.\d+\.")


def make_optimizer(settings: Settings, parts: Sequence[Weights], factory: Factory | None = None) -> Optimizer:
    """Make an optimiser over all the `parts`. Its last group holds the last of them."""
    groups: list[dict[str, Any]] = [{"params": [*weights.values()]} for weights in parts]
    adam: dict[str, Any] = {"betas": (settings.adam_beta1, settings.adam_beta2), "eps": settings.adam_epsilon}
    match settings.optimizer:
        case "adamw":
            return torch.optim.AdamW(groups, fused=True, **adam)
        case "adamw_8bit":
            from bitsandbytes.optim import AdamW8bit

            return AdamW8bit(groups, **adam)
        case "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum or 0)
        case "muon":
            return MuonWithAdamW(parts, 0.95 if settings.momentum is None else settings.momentum, adam)
    assert factory, "whoever loads the models supplies the user's factory"
    return _made_by(factory, groups, settings.learning_rate)


def _made_by(factory: Factory, groups: list[dict[str, Any]], rate: float) -> Optimizer:
    try:
        optimizer = factory(groups, lr=rate)
    except (TypeError, ValueError) as error:
        raise WorkbenchError(
            f"optimizer is called as optimizer(params, lr=...), and raised {quoted(error)}"
        ) from error
    if not isinstance(optimizer, Optimizer):
        raise WorkbenchError(f"optimizer returned a {type(optimizer).__name__}, not a torch optimiser.")
    is_bound = isinstance(factory, functools.partial) and "lr" in factory.keywords
    if is_bound or any(group.get("lr") != rate for group in optimizer.param_groups):
        raise WorkbenchError(
            "optimizer has a rate of its own, which the schedule would replace. Set learning_rate."
        )
    return optimizer


class MuonWithAdamW(Optimizer):
    """Muon on the layers' matrices, and AdamW on the rest, for which Muon is not meant.

    Muon's updates are scaled to the size of AdamW's (Liu et al. 2025), so that one rate serves both.
    """

    def __init__(self, parts: Sequence[Weights], momentum: float, adam: dict[str, Any]) -> None:
        self._muon = torch.optim.Muon([torch.zeros(1, 1)], momentum=momentum, adjust_lr_fn="match_rms_adamw")
        self._adamw = torch.optim.AdamW([torch.zeros(1)], fused=True, **adam)
        groups: list[dict[str, Any]] = []
        for weights in parts:
            hidden = {
                name for name, weight in weights.items() if weight.ndim == 2 and _IN_A_LAYER.search(name)
            }
            groups.append(
                self._muon.defaults | {"params": [weights[name] for name in weights if name in hidden]}
            )
            groups.append({"params": [weights[name] for name in weights if name not in hidden]})
        super().__init__([group for group in groups if group["params"]], self._adamw.defaults)

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # The two only lend their rules. Groups and state are this optimiser's, and so are checkpointed.
            rule = self._muon if "ns_steps" in group else self._adamw
            rule.param_groups, rule.state = [group], self.state
            rule.step()
