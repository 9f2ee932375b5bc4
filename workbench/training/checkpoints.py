"""Checkpoints: trainable weights and the stages' memory, as safetensors and JSON. Nothing is pickled."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from workbench.core.method import Part
from workbench.core.stages import holder_of, memory_of, name_of
from workbench.models.backends.stock import fitted
from workbench.models.model import Model
from workbench.runs.lineage import REWARD_FILE
from workbench.runs.run import read_state
from workbench.training.context import Context
from workbench.training.encoding import decode, encode, spelt_out

_SAMPLER = "sampler."


class Checkpoint:
    """The run as it is now. Without `copy`, its weights may be the live ones, so it must be saved at once."""

    def __init__(self, context: Context, counters: dict[str, Any], *, copy: bool = False) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._state: dict[str, Any] = {"counters": counters, "stages": encode_memory(context, self._tensors)}
        self._state["problems"] = encode(context.problem_state, self._tensors, "A problem's state")
        self._references = context.columns.references.copy()
        self._sampler: dict[str, Tensor] = {}
        if "sampler" in (models := context.models):
            self._state["sampler_version"] = models.lagging.version
            self._sampler = {_SAMPLER + name: weight for name, weight in models.lagging.weights.items()}
        weights = models.policy.weights.items()
        self._weights = {name: weight.detach().to("cpu", copy=copy).contiguous() for name, weight in weights}
        self._prompting = {"instruction": context.task.instruction}
        trained = [weights for hooks in context.method.hooks for weights in hooks.reward_models()]
        self._reward = {
            f"{place}.{name}": weight for place, own in enumerate(trained) for name, weight in own.items()
        }

    @property
    def nbytes(self) -> int:
        """The size of the tensors that it has copied."""
        return sum(
            tensor.nbytes for own in (self._weights, self._tensors, self._reward) for tensor in own.values()
        )

    def save(self, folder: Path) -> None:
        folder.mkdir()
        save_file(self._weights, folder / "weights.safetensors", self._prompting)
        if self._reward:
            save_file(self._reward, folder / REWARD_FILE)
        state = json.dumps(self._state, default=partial(spelt_out, self._tensors, self._references))
        save_file(self._tensors | self._sampler, folder / "state.safetensors")
        (folder / "state.json").write_text(state, encoding="utf-8")


def instruction_in(folder: Path) -> str:
    """Read the task's instruction, with which a checkpoint can be prompted as it was in training."""
    with safe_open(folder / "weights.safetensors", "pt") as file:
        return str((file.metadata() or {}).get("instruction", ""))


def load_weights(policy: Model, folder: Path) -> None:
    stored = load_file(folder / "weights.safetensors")
    policy.set_weights(fitted(stored, policy.weights, folder, policy.host.settings.precision))


def train_only_what_it_did(policy: Model, folder: Path) -> None:
    """Load a checkpoint, and freeze the layers that it did not adapt, which its optimiser does not know."""
    load_weights(policy, folder)
    with safe_open(folder / "weights.safetensors", "pt") as file:
        stored = {name.replace("language_model.", "") for name in file.keys()}  # noqa: SIM118 (it is no dict)
    policy.host.freeze([name for name in policy.weights if name.replace("language_model.", "") not in stored])


def load_checkpoint(context: Context, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """Restore weights and memory in place. Returns the counters, and warnings of unused memory."""
    state, tensors, policy = (
        read_state(folder),
        load_file(folder / "state.safetensors"),
        context.models.policy,
    )
    load_weights(policy, folder)
    policy.version = state["counters"]["step"]
    unclaimed = list(state["stages"])
    for part, stored in _claimed(list(_memories(context)), unclaimed):
        holder = holder_of(part.stage)
        for name, encoded in stored.items():
            object.__setattr__(holder, name, decode(encoded, getattr(holder, name, None), tensors, context))
    context.problem_state = decode(state["problems"], None, tensors, context)
    lagging = {
        name.removeprefix(_SAMPLER): weight.clone()
        for name, weight in tensors.items()
        if name.startswith(_SAMPLER)
    }
    if lagging:
        context.models["sampler"] = policy.with_weights(policy.name, lagging, state["sampler_version"])
    return dict(state["counters"]), [
        f"The checkpoint holds the state of a {entry['role']} stage ({', '.join(entry['memory'])}), "
        "which is not a stage of this method, and so goes unused."
        for entry in unclaimed
        if entry["memory"]
    ]


def _claimed(
    stages: list[tuple[Part, dict[str, Any]]], entries: list[dict[str, Any]]
) -> Iterator[tuple[Part, dict[str, Any]]]:
    """Pair stages with their stored memory, which leaves `entries`. No class's name plays a part.

    An entry goes to a stage of its role with the same fields. A stage may also gain fields as it runs, so
    what is left goes to one from the same method that has some of them.
    """

    def is_alike(entry: dict[str, Any], part: Part, memory: dict[str, Any]) -> bool:
        return bool(entry["memory"].keys() == memory.keys())

    def has_grown(entry: dict[str, Any], part: Part, memory: dict[str, Any]) -> bool:
        return bool(entry["method"] == part.owner and entry["memory"].keys() > memory.keys())

    waiting = dict(enumerate(stages))
    for suits in (is_alike, has_grown):
        for index, (part, memory) in list(waiting.items()):
            own = (entry for entry in entries if entry["role"] == part.role and suits(entry, part, memory))
            if entry := next(own, None):
                entries.remove(entry)
                del waiting[index]
                yield part, entry["memory"]


def encode_memory(context: Context, tensors: dict[str, Tensor]) -> list[dict[str, Any]]:
    return [
        {
            "role": part.role,
            "method": part.owner,
            "memory": {
                name: encode(value, tensors, f"{name_of(part.stage)}.{name}")
                for name, value in memory.items()
            },
        }
        for part, memory in _memories(context)
    ]


def _memories(context: Context) -> Iterator[tuple[Part, dict[str, Any]]]:
    """Yield each stage that can hold state, with what it holds now."""
    for part, original in zip(context.method.parts, context.original.parts, strict=True):
        if holder_of(part.stage) is not None:
            yield part, memory_of(part.stage, original.stage)
