"""Checkpoints: trainable weights and the stages' memory, as safetensors and JSON. Nothing is pickled."""

import dataclasses
import json
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.policy import Policy
from workbench.runs.lineage import REWARD_FILE
from workbench.tasks.task import Comparison, Problem
from workbench.training.batch import Batch
from workbench.training.context import Context
from workbench.training.episode import Episode, Shelf, Turn
from workbench.training.stages import Stage, holder_of, memory_of, name_of

_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (Problem, Comparison, Turn, Episode, Shelf)}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_SCALARS = {type(None), bool, int, float, str}
_SAMPLER, _REFERENCE = "sampler.", "ref_logprob"


class Checkpoint:
    """The run as it is now. Without `copy`, its weights may be the live ones, so it must be saved at once."""

    def __init__(self, context: Context, counters: dict[str, Any], *, copy: bool = False) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._state: dict[str, Any] = {"counters": counters, "stages": encode_memory(context, self._tensors)}
        self._state["problems"] = _encode(context.problem_state, self._tensors, "A problem's state")
        self._state["sampler_synced"] = context.lag.synced
        self._references = context.reference_cache.copy()
        self._sampler = {_SAMPLER + name: weight for name, weight in context.lag.weights.items()}
        weights = context.policy.trainable().items()
        self._weights = {name: weight.detach().to("cpu", copy=copy).contiguous() for name, weight in weights}
        # With this and its settings, the checkpoint can be prompted without its task.
        self._prompting = {"instruction": context.task.instruction}
        trained: list[dict[str, Tensor]] = getattr(context.method.stage("update"), "reward_models", list)()
        self._reward = {
            f"{place}.{name}": one for place, own in enumerate(trained) for name, one in own.items()
        }

    def save(self, folder: Path) -> None:
        folder.mkdir()
        save_file(self._weights, folder / "weights.safetensors", self._prompting)
        if self._reward:
            save_file(self._reward, folder / REWARD_FILE)
        state = json.dumps(self._state, default=self._spelt_out)
        save_file(self._tensors | self._sampler, folder / "state.safetensors")
        (folder / "state.json").write_text(state, encoding="utf-8")

    def _spelt_out(self, record: Any) -> Any:
        """Records are immutable, so this can wait for the few checkpoints that are saved."""
        kind, fields = type(record).__name__, dataclasses.fields(record)
        contents = {one.name: _encode(getattr(record, one.name), self._tensors, kind) for one in fields}
        # Computed again among other episodes, these would round differently.
        if isinstance(record, Episode) and record in self._references:
            contents[_REFERENCE] = _encode(self._references[record].tolist(), self._tensors, kind)
        return [kind, contents]


def load_weights(policy: Policy, folder: Path) -> None:
    weights, trainable = load_file(folder / "weights.safetensors"), policy.trainable()
    if {name: w.shape for name, w in weights.items()} != {name: w.shape for name, w in trainable.items()}:
        raise WorkbenchError(f"{folder} holds the weights of another model or LoRA rank.")
    policy.set_weights(weights)


def load_checkpoint(context: Context, folder: Path) -> dict[str, Any]:
    """Restore weights and memory in place. Returns the counters that were saved."""
    state = json.loads((folder / "state.json").read_bytes())
    load_weights(context.policy, folder)
    tensors = load_file(folder / "state.safetensors")
    for key, (stage, _) in _keyed_stages(context).items():
        holder = holder_of(stage)
        for name, encoded in state["stages"].get(key, {}).items():
            object.__setattr__(holder, name, _decode(encoded, getattr(holder, name, None), tensors, context))
    context.problem_state = _decode(state["problems"], None, tensors, context)
    context.lag.synced = state["sampler_synced"]
    context.lag.weights = {
        name.removeprefix(_SAMPLER): one.clone() for name, one in tensors.items() if name.startswith(_SAMPLER)
    }
    return dict(state["counters"])


def encode_memory(context: Context, tensors: dict[str, Tensor]) -> dict[str, dict[str, Any]]:
    return {
        key: {name: _encode(value, tensors, f"{name_of(stage)}.{name}") for name, value in memory.items()}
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


def _encode(value: Any, tensors: dict[str, Tensor], where: str) -> Any:
    """A JSON scalar or a record as it is; anything else as [kind, contents]."""

    def inner(item: Any) -> Any:
        return _encode(item, tensors, where)

    if type(value) in _SCALARS or type(value) in _RECORDS.values():
        return value
    kind = type(value).__name__
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        key = str(len(tensors))
        tensors[key] = torch.as_tensor(value).detach().to("cpu", copy=True).contiguous()
        if isinstance(value, np.ndarray):
            return ["array", key]
        return ["tensor" if value.is_cpu else "device_tensor", key]
    if isinstance(value, dict):
        return ["counter" if kind == "Counter" else "dict", [[inner(k), inner(v)] for k, v in value.items()]]
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, deque):
        return ["deque", [value.maxlen, inner(list(value))]]
    if type(value) in _SEQUENCES.values():
        return [kind, [item if type(item) in _SCALARS else inner(item) for item in value]]
    if isinstance(value, Batch):
        return ["Batch", inner([value.episodes, value.columns, value.max_new_tokens])]
    if isinstance(value, np.random.Generator):
        return ["generator", inner(value.bit_generator.state)]
    if hasattr(value, "state_dict"):
        return ["state_dict", inner(value.state_dict())]
    raise WorkbenchError(
        f"{where} holds a {kind}, which cannot be checkpointed. Keep numbers, text, containers, tensors, "
        "episodes, batches, or objects with state_dict(); make anything constant a dataclass field."
    )


def _decode(encoded: Any, current: Any, tensors: dict[str, Tensor], context: Context) -> Any:
    """`current` is what the stage holds after `start`: modules and optimisers are restored into it."""

    def inner(item: Any, held: Any = None) -> Any:
        return _decode(item, held, tensors, context)

    if not isinstance(encoded, list):
        return encoded
    kind, contents = encoded
    if kind in _SEQUENCES:
        held = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
        return _SEQUENCES[kind](inner(item, held.get(index)) for index, item in enumerate(contents))
    if kind in _RECORDS:
        record = _RECORDS[kind](
            **{name: inner(item) for name, item in contents.items() if name != _REFERENCE}
        )
        if _REFERENCE in contents:
            context.reference_cache[record] = torch.tensor(inner(contents[_REFERENCE]), dtype=torch.float32)
        return record
    match kind:
        case "tensor" | "device_tensor":
            tensor = tensors[contents].to("cpu" if kind == "tensor" else context.settings.device, copy=True)
            if isinstance(current, Tensor) and current.requires_grad:
                current.data.copy_(tensor)  # An optimiser may hold this very tensor.
                return current
            return tensor
        case "array":
            return tensors[contents].numpy().copy()
        case "dict" | "counter":
            held = current if isinstance(current, dict) else {}
            items = {inner(key): inner(item, held.get(inner(key))) for key, item in contents}
            if isinstance(current, defaultdict):
                return defaultdict(current.default_factory, items)
            return Counter(items) if kind == "counter" else items
        case "path":
            return Path(contents)
        case "deque":
            return deque(inner(contents[1]), contents[0])
        case "Batch":
            episodes, columns, max_new_tokens = inner(contents)
            return Batch(episodes, columns, max_new_tokens, _context=context)
        case "generator":
            generator = current or np.random.default_rng()
            generator.bit_generator.state = inner(contents)
            return generator
    if current is None:
        raise WorkbenchError("A stage's modules and optimisers must be made in its start(), to be restored.")
    current.load_state_dict(inner(contents))
    return current
