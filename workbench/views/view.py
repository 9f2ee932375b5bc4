"""What every view is: a script, what it draws first, and answers to the questions that it then asks.

A page holds as many answers as fit. A live kernel gives the rest, through `kernel.py`.
"""

import base64
import functools
import json
import math
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from markupsafe import Markup

from workbench.core.errors import WorkbenchError
from workbench.views import kernel
from workbench.views.embedding import asset, render

Question = tuple[Any, ...]
T = TypeVar("T")
# Of compressed answers. A notebook with eight full views stays under 2 MB.
NOTEBOOK_BYTES = 130_000
_DIGITS = 4


class View:
    # Files in assets/. The last one defines the function that draws this view, under its own name.
    scripts: tuple[str, ...]

    @functools.cached_property
    def id(self) -> str:
        return uuid.uuid4().hex

    def opening(self) -> dict[str, Any]:
        raise NotImplementedError

    def summary(self) -> str:
        """Plain text, for a terminal and for a page that runs no scripts."""
        raise NotImplementedError

    def sample(self) -> Iterator[tuple[Question, Any]]:
        """Questions with their answers, the most wanted first. A `partial` answer is renewed when live."""
        return iter(())

    def ask(self, name: str, *arguments: Any) -> Any:
        """The question "name" is answered by the method `on_name`."""
        if not hasattr(self, f"on_{name}"):
            raise WorkbenchError(f"{type(self).__name__} cannot answer {name!r}.")
        return getattr(self, f"on_{name}")(*arguments)

    def answered(self, *question: Any) -> tuple[Question, Any]:
        return question, self.ask(*question)

    def state(self, budget: int) -> dict[str, Any]:
        opening = json.loads(as_json(self.opening()))
        return {"kind": self.scripts[-1], "opening": opening, "answers": _packed(self.sample(), budget)}

    def _repr_html_(self) -> str:
        state = self.state(NOTEBOOK_BYTES) | kernel.register(self.id, self._reply)
        return render("view.html", view=self, library=library(self.scripts), state=state)

    def _reply(self, question: Sequence[Any]) -> str:
        return as_json(self.ask(*question))

    def __repr__(self) -> str:
        return self.summary()


@functools.cache
def library(scripts: tuple[str, ...]) -> Markup:
    style = f"const STYLE = {json.dumps(asset('view.css'))};"
    return Markup("\n".join([style, *(asset(f"{name}.js") for name in ("core", "source", *scripts))]))


def as_json(value: Any) -> str:
    """Arrays are rounded, and what is not a finite number becomes null."""
    return json.dumps(_plain(value), separators=(",", ":"), allow_nan=False)


class Ready(list[Any]):
    """A long list that holds only what JSON can, and so is not searched."""


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | pd.Series | pd.Index):
        return rounded(np.asarray(value)) if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, list | tuple) and not isinstance(value, Ready):
        return [_plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def rounded(values: np.ndarray, digits: int = _DIGITS) -> Ready:
    """To so many significant digits. Whole numbers lose none."""
    values, finite = values.astype(float), np.isfinite(values)
    size = np.log10(np.abs(values), out=np.zeros_like(values), where=finite & (values != 0))
    scale = 10.0 ** np.clip(digits - 1 - np.floor(size), 0, 22)
    short = np.round(np.where(finite, values, 0) * scale) / scale
    return Ready((short if finite.all() else np.where(finite, short, np.array(None))).tolist())


def _packed(answers: Iterable[tuple[Question, Any]], budget: int) -> str:
    """Lines of JSON, deflated, up to the first that would exceed the budget."""
    packer, packed = zlib.compressobj(), b""
    for pair in answers:
        before = packer.copy()
        more = packer.compress(f"{as_json(pair)}\n".encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
        if len(packed) + len(more) > budget:
            packer = before
            break
        packed += more
    return base64.b64encode(packed + packer.flush()).decode()


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` evenly spaced items: the last, the first, then ever finer, so that any few are fair."""
    spaced = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int).tolist()
    inner = sorted(range(1, len(spaced) - 1), key=lambda place: -(place & -place))
    return [items[index] for index in dict.fromkeys([*spaced[-1:], *spaced[:1], *(spaced[i] for i in inner)])]
