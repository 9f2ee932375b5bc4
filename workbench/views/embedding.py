"""Put views into HTML and JSON, with everyone's text kept as text."""

import functools
import json
import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

ASSETS = Path(__file__).parent / "assets"
_DIGITS = 4


def asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


class Ready(list[Any]):
    """A long list that holds only what JSON can, and so is not searched."""


def as_json(value: Any, digits: int = _DIGITS) -> str:
    return json.dumps(plain(value, digits), separators=(",", ":"), allow_nan=False)


def plain(value: Any, digits: int = _DIGITS) -> Any:
    """Convert to JSON's types. Numbers are rounded, and what is not a finite number becomes None."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: plain(item, digits) for key, item in value.items()}
    if isinstance(value, np.ndarray | pd.Series | pd.Index):
        return rounded(np.asarray(value), digits) if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, list | tuple) and not isinstance(value, Ready):
        return [plain(item, digits) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.{digits}g}") if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def rounded(values: np.ndarray, digits: int = _DIGITS) -> Ready:
    """To so many significant digits. Whole numbers lose none."""
    values, finite = values.astype(float), np.isfinite(values)
    size = np.log10(np.abs(values), out=np.zeros_like(values), where=finite & (values != 0))
    scale = 10.0 ** np.clip(digits - 1 - np.floor(size), 0, 22)
    short = np.round(np.where(finite, values, 0) * scale) / scale
    return Ready((short if finite.all() else np.where(finite, short, np.array(None))).tolist())
