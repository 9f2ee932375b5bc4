"""What a run keeps of its method: a fingerprint, and a description that holds none of the user's texts."""

import copy
import dataclasses
import typing
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.fingerprint import Fingerprint, fingerprint
from workbench.core.method import Method, Part
from workbench.core.privacy import without_texts
from workbench.core.stages import definition, hyperparameters_of, name_of
from workbench.methods import catalog


def with_renamed(method: Method, names: dict[str, Any]) -> Method:
    """Replace the values of hyperparameters by the mapping `names`.

    The result is only hashed, and never run.
    """
    parts = []
    for part in method.parts:
        stage = copy.copy(part.stage)
        for field in hyperparameters_of(stage):
            if isinstance(value := getattr(stage, field), str) and value in names:
                object.__setattr__(stage, field, names[value])
        parts.append(dataclasses.replace(part, stage=stage))
    return dataclasses.replace(method, parts=tuple(parts))


def fingerprint_of(method: Method, own_optimizer: Any = None) -> Fingerprint:
    stages = tuple((part.role, part.stage) for part in method.parts)
    return fingerprint((method.label_free, stages, *[own_optimizer] * bool(own_optimizer)))


def description_of(method: Method) -> dict[str, Any]:
    try:
        defaults = catalog.method(method.name).hyperparameters
        built_in = fingerprint_of(catalog.method(method.name, **method.hyperparameters)) == fingerprint_of(
            method
        )
    except WorkbenchError:
        defaults, built_in = {}, False
    shown = [text for part in method.parts for text in _public_values(part)]
    return {
        "name": method.name,
        "built_in": built_in,
        "hyperparameters": {name: _recorded(value, shown) for name, value in method.hyperparameters.items()},
        "defaults": defaults,
        "card": method.card and asdict(method.card),
        "metrics": [asdict(metric) for hooks in method.hooks for metric in hooks.declared_metrics],
        "manages_context": any(hooks.manage_context for hooks in method.hooks),
        "stages": [
            {
                "role": part.role,
                "name": name_of(part.stage),
                "from": part.owner,
                "source": part.source if is_ours(part) else without_texts(part.source or "?"),
            }
            for part in method.parts
        ],
    }


def is_ours(part: Part) -> bool:
    return str(definition(part.stage).__module__).startswith("workbench.")


def _public_values(part: Part) -> Iterator[Any]:
    for field, kind in hyperparameters_of(part.stage).items():
        if is_ours(part) or typing.get_origin(kind) is Literal:
            yield getattr(part.stage, field)


def _recorded(value: Any, public: list[Any]) -> Any:
    """Return what may be stored of a hyperparameter.

    Free text in the user's own stage may be a key, so it is hashed.
    """
    if isinstance(value, list | tuple):
        return [
            _recorded(item, [*public, *value] if any(value is own for own in public) else public)
            for item in value
        ]
    if (
        value is None
        or isinstance(value, int | float)
        or (isinstance(value, str) and any(value is own for own in public))
    ):
        return value
    return value.item() if isinstance(value, np.number) else f"hash {fingerprint(value).digest[:8]}"
