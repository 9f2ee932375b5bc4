"""The kinds of value that settings and hyperparameters take, read from whatever a person types."""

import json
import os
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from workbench.core.errors import WorkbenchError


def refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def json_text(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        raise ValueError('Input should be a JSON object, such as {"name": "value"}') from None


def _strings(value: Any) -> Any:
    """Accept one string, or several as a list or in JSON."""
    if isinstance(value, str):
        return json_text(value) if value.startswith('["') else [value]
    return list(value) or None if isinstance(value, list | tuple) else value


def _names(value: Any) -> Any:
    """Accept modules' names in any order: as a collection, in JSON, or with commas between."""
    if isinstance(value, str):
        value = json_text(value) if value.startswith("[") else [name.strip() for name in value.split(",")]
    if not isinstance(value, list | tuple | set):
        return value
    return None if list(value) in ([], ["all-linear"]) else sorted(set(map(str, value)))


def _off_or_at_least_1(value: float) -> float:
    if 0 < value < 1:
        raise ValueError("Input should be at least 1, or 0 for off")
    return value


Whole = Annotated[int, BeforeValidator(refuse_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(refuse_bool), Field(ge=1)]
NonNegative = Annotated[float, BeforeValidator(refuse_bool), Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[NonNegative, Field(gt=0)]
Share = Annotated[NonNegative, Field(le=1)]
PositiveShare = Annotated[Share, Field(gt=0)]
PathText = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]

Names = Annotated[list[Annotated[str, Field(min_length=1)]] | None, BeforeValidator(_names)]
BelowOne = Annotated[NonNegative, Field(lt=1)]
Strings = Annotated[list[Annotated[str, Field(min_length=1)]] | None, BeforeValidator(_strings)]
Cap = Annotated[NonNegative, AfterValidator(_off_or_at_least_1)]
# vLLM and verl write −1 for off.
TopK = Annotated[Whole, BeforeValidator(lambda value: 0 if value in (-1, "-1") else value)]


def invalid(error: ValidationError, name: str = "") -> WorkbenchError:
    """Turn pydantic's first complaint into an error of one line."""
    first = error.errors()[0]
    name = name or ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return WorkbenchError(f"{name} is missing.")
    if name == "warmup_steps" and first["type"] in ("int_from_float", "int_parsing"):
        return WorkbenchError(
            f"warmup_steps cannot be {first['input']!r:.80}. A share of the run is warmup_share."
        )
    return WorkbenchError(
        f"{name} cannot be {first['input']!r:.80}: {first['msg'].removeprefix('Value error, ')}."
    )
