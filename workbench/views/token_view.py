"""A view of text, which our own script draws: what it shows first, and answers to what it then asks.

A page holds as many answers as fit. A live kernel gives the rest, through `kernel.py`.
"""

import base64
import functools
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from markupsafe import Markup

from workbench.core.errors import WorkbenchError
from workbench.views import kernel
from workbench.views.embedding import as_json, asset, plain, render
from workbench.views.view import NOTEBOOK_BYTES, Outputs, View

Question = tuple[Any, ...]


class TokenView(View):
    # Files in assets/. The last one defines the function that draws this view, under its own name.
    scripts: tuple[str, ...]
    embeds = True

    @functools.cached_property
    def id(self) -> str:
        return uuid.uuid4().hex

    def opening(self) -> dict[str, Any]:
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
        opening = plain(self.opening())
        return {"kind": self.scripts[-1], "opening": opening, "answers": _packed(self.sample(), budget)}

    def display(self) -> None:
        Outputs().display(self.bundle())

    def make_widget(self) -> Any:
        return Outputs().widget(self.bundle())

    def html(self, budget: int) -> Markup:
        return Markup(render("view.html", view=self, library="", state=self.state(budget)))

    def bundle(self) -> dict[str, str]:
        state = self.state(NOTEBOOK_BYTES) | kernel.register(self.id, self._reply)
        page = render("view.html", view=self, library=library(self.scripts), state=state)
        return {"text/html": page, "text/plain": self.summary()}

    def _reply(self, question: Sequence[Any]) -> str:
        return as_json(self.ask(*question))


@functools.cache
def library(scripts: tuple[str, ...]) -> Markup:
    style = f"const STYLE = {json.dumps(asset('view.css'))};"
    return Markup("\n".join([style, *(asset(f"{name}.js") for name in ("core", "source", *scripts))]))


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
