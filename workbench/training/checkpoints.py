"""Checkpoints: trainable weights and the stages' memory, as safetensors and JSON. Nothing is pickled."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from workbench.models.backends.stock import fitted
from workbench.models.policy import Policy
from workbench.runs.lineage import REWARD_FILE
from workbench.training.context import Context
from workbench.training.encoding import decode, encode, spelt_out
from workbench.training.stages import Stage, holder_of, memory_of, name_of

_SAMPLER = "sampler."


class Checkpoint:
    """The run as it is now. Without `copy`, its weights may be the live ones, so it must be saved at once."""

    def __init__(self, context: Context, counters: dict[str, Any], *, copy: bool = False) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._state: dict[str, Any] = {"counters": counters, "stages": encode_memory(context, self._tensors)}
        self._state["problems"] = encode(context.problem_state, self._tensors, "A problem's state")
        self._state["sampler_synced"] = context.lag.synced
        self._references = context.reference_cache.copy()
        self._sampler = {_SAMPLER + name: weight for name, weight in context.lag.weights.items()}
        weights = context.policy.trainable().items()
        self._weights = {name: weight.detach().to("cpu", copy=copy).contiguous() for name, weight in weights}
        # With this and its settings, the checkpoint can be prompted without its task.
        self._prompting = {"instruction": context.task.instruction}
        trained = [weights for offered in context.method.hooks("reward_models") for weights in offered()]
        self._reward = {
            f"{place}.{name}": one for place, own in enumerate(trained) for name, one in own.items()
        }

    @property
    def nbytes(self) -> int:
        """Of its copies."""
        return sum(one.nbytes for own in (self._weights, self._tensors, self._reward) for one in own.values())

    def save(self, folder: Path) -> None:
        folder.mkdir()
        save_file(self._weights, folder / "weights.safetensors", self._prompting)
        if self._reward:
            save_file(self._reward, folder / REWARD_FILE)
        state = json.dumps(self._state, default=partial(spelt_out, self._tensors, self._references))
        save_file(self._tensors | self._sampler, folder / "state.safetensors")
        (folder / "state.json").write_text(state, encoding="utf-8")


def load_weights(policy: Policy, folder: Path) -> None:
    stored = load_file(folder / "weights.safetensors")
    policy.set_weights(fitted(stored, policy.trainable(), folder, policy.settings.precision))


def train_only_what_it_did(policy: Policy, folder: Path) -> None:
    """A run may have adapted fewer layers than a new one would, and its optimiser knows only those."""
    load_weights(policy, folder)
    with safe_open(folder / "weights.safetensors", "pt") as file:
        stored = {name.replace("language_model.", "") for name in file.keys()}  # noqa: SIM118 (it is no dict)
    policy.freeze([name for name in policy.trainable() if name.replace("language_model.", "") not in stored])


def load_checkpoint(context: Context, folder: Path) -> dict[str, Any]:
    """Restore weights and memory in place. Returns the counters that were saved."""
    state = json.loads((folder / "state.json").read_bytes())
    load_weights(context.policy, folder)
    tensors = load_file(folder / "state.safetensors")
    for key, (stage, _) in _keyed_stages(context).items():
        holder = holder_of(stage)
        for name, encoded in state["stages"].get(key, {}).items():
            object.__setattr__(holder, name, decode(encoded, getattr(holder, name, None), tensors, context))
    context.problem_state = decode(state["problems"], None, tensors, context)
    context.lag.synced = state["sampler_synced"]
    context.lag.weights = {
        name.removeprefix(_SAMPLER): one.clone() for name, one in tensors.items() if name.startswith(_SAMPLER)
    }
    return dict(state["counters"])


def unclaimed_memory(context: Context, folder: Path) -> list[str]:
    """A warning for each stage whose state the checkpoint holds, and which the run no longer has."""
    stored = json.loads((folder / "state.json").read_bytes())["stages"]
    return [
        f"The checkpoint holds the state of {key}, which is not a stage of this method, and so goes unused."
        for key in stored
        if key not in _keyed_stages(context)
    ]


def encode_memory(context: Context, tensors: dict[str, Tensor]) -> dict[str, dict[str, Any]]:
    return {
        key: {name: encode(value, tensors, f"{name_of(stage)}.{name}") for name, value in memory.items()}
        for key, (stage, original) in _keyed_stages(context).items()
        if (memory := memory_of(stage, original))
    }


def _keyed_stages(context: Context) -> dict[str, tuple[Stage, Stage]]:
    """Each stage of the run, with the method's own of which it is a copy."""
    keyed: dict[str, tuple[Stage, Stage]] = {}
    for part, original in zip(context.method.parts, context.original.parts, strict=True):
        key = f"{part.role}.{name_of(part.stage)}"
        while key in keyed:
            key += "'"
        keyed[key] = part.stage, original.stage
    return keyed
