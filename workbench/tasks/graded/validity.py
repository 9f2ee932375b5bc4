"""How far a JSON text gets before its schema rejects it. Runs in a `bounded.Worker`."""

import json
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any, NoReturn

import json_repair
from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from workbench.core.errors import WorkbenchError


def check_schema(schema: Any) -> None:
    try:
        _validator(schema).check_schema(schema)
    except exceptions.SchemaError as error:
        raise WorkbenchError(f"the schema is not valid ({error.message:.120})") from None


def progress(schema: Any, text: str) -> tuple[bool, float]:
    """Whether it is valid as it stands, and the share of it that comes before its faults."""
    syntax = None
    try:
        value = json.loads(text, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        value = json_repair.loads(text) if text.startswith(("{", "[")) else None
        if not value:
            return False, 0.0
        syntax = error.pos / len(text)
    except ValueError:
        return False, 0.0
    try:
        # An empty registry, since the default one would fetch whatever a reference names.
        fault = exceptions.best_match(_validator(schema)(schema, registry=Registry()).iter_errors(value))
    except Unresolvable as error:
        raise WorkbenchError(f"the schema refers to {error.ref}, which is outside it") from None
    share = 1.0 if fault is None else _share_before(value, fault.absolute_path)
    return fault is None and syntax is None, share * (1 if syntax is None else syntax)


def _validator(schema: Any) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _share_before(value: Any, path: Iterable[str | int]) -> float:
    """With the offending value blanked, and keys sorted, so that neither padding it nor reordering pays."""
    parent, *keys = [value], 0, *path
    whole = parent
    for key in keys[:-1]:
        parent = parent[key]  # type: ignore[index]
    texts = []
    for stand_in in ("", 0):
        parent[keys[-1]] = stand_in  # type: ignore[index]
        texts.append(json.dumps(whole[0], separators=(",", ":"), sort_keys=True, ensure_ascii=False))
    return len(commonprefix(texts)) / len(texts[0])  # noqa: RUF071 (not paths)
