"""A stage's memory as JSON and tensors, and back. The tags and the fields' names are part of the format."""

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.episode import Episode, Turn
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Comparison, Problem
from workbench.training.context import Context

T = TypeVar("T")
# Immutable dataclasses, by the tags that checkpoints give them.
RECORDS: dict[str, Any] = {"Problem": Problem, "Comparison": Comparison, "Turn": Turn, "Episode": Episode}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_SCALARS = {type(None), bool, int, float, str}
_REFERENCE = "ref_logprob"


def record(tag: str) -> Callable[[T], T]:
    """Let a frozen dataclass be a stage's memory. It is spelt out only when a checkpoint is really saved."""

    def register(kind: T) -> T:
        RECORDS[tag] = kind
        return kind

    return register


def encode(value: Any, tensors: dict[str, Tensor], where: str) -> Any:
    """Encode a value as [kind, contents]. A JSON scalar or a record stays as it is."""

    def inner(item: Any) -> Any:
        return encode(item, tensors, where)

    if type(value) in _SCALARS or type(value) in RECORDS.values():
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


def decode(encoded: Any, current: Any, tensors: dict[str, Tensor], context: Context) -> Any:
    """Rebuild a stored value.

    Modules and optimisers are restored into `current`, which the stage holds after `start`.
    """

    def inner(item: Any, held: Any = None) -> Any:
        return decode(item, held, tensors, context)

    if not isinstance(encoded, list):
        return encoded
    kind, contents = encoded
    if kind in _SEQUENCES:
        held = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
        return _SEQUENCES[kind](inner(item, held.get(index)) for index, item in enumerate(contents))
    if kind in RECORDS:
        made = RECORDS[kind](**{name: inner(item) for name, item in contents.items() if name != _REFERENCE})
        if _REFERENCE in contents:
            context.columns.references[made] = torch.tensor(inner(contents[_REFERENCE]), dtype=torch.float32)
        return made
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


def spelt_out(tensors: dict[str, Tensor], references: Mapping[Episode, Tensor], record: Any) -> Any:
    """Encode a record's fields.

    Records are immutable, so this can wait for the few checkpoints that are saved.
    """
    kind, fields = (
        next(tag for tag, known in RECORDS.items() if known is type(record)),
        dataclasses.fields(record),
    )
    contents = {field.name: encode(getattr(record, field.name), tensors, kind) for field in fields}
    # Computed again among other episodes, these would round differently.
    if isinstance(record, Episode) and record in references:
        contents[_REFERENCE] = encode(references[record].tolist(), tensors, kind)
    return [kind, contents]


def holds_episodes(encoded: Any) -> bool:
    inner = encoded.values() if isinstance(encoded, dict) else encoded if isinstance(encoded, list) else ()
    return isinstance(encoded, Episode) or any(map(holds_episodes, inner))
