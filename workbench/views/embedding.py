"""Put views into HTML, with everyone's text kept as text."""

import functools
from pathlib import Path
from typing import Any

import jinja2

ASSETS = Path(__file__).parent / "assets"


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


class Html:
    """Markup that a notebook displays, with plain text for a terminal."""

    def __init__(self, markup: str, text: str) -> None:
        self.markup, self.text = markup, text

    def _repr_html_(self) -> str:
        # The classes keep JupyterLab from reading dollars as maths.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.markup}</div>'

    def __repr__(self) -> str:
        return self.text
