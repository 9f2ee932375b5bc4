"""A view's words: headings, sentences and tables. `Markup.format` keeps everyone's text as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from markupsafe import Markup

from workbench.views.view import Outputs, View

# For the figures under a view's words. JupyterLab saves a picture of each, which grows with the window.
_WIDEST_FIGURE = (
    "<style>.jp-OutputArea-child:has(.workbench-text) ~ * .jp-RenderedPlotly {max-width: 960px}</style>"
)
# Inline, since a notebook has no style sheet of ours, and in greys that suit either theme.
MUTED = "opacity: 0.75"
MONO = (
    "font: 12px/1.6 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; "
    "display: inline-block; min-width: 8em"
)
_CELL = "text-align: left; vertical-align: top; padding: 3px 14px 3px 0; border-bottom: 1px solid #8884"


class Text(View):
    """Markup for a page, with `plain` text for a terminal."""

    def __init__(self, markup: str = "", plain: str = "") -> None:
        self.markup, self.plain = Markup(markup), plain
        self._outputs = Outputs()

    def __add__(self, other: "Text") -> "Text":
        return Text(self.markup + other.markup, "\n".join(filter(None, [self.plain, other.plain])))

    def become(self, other: "Text") -> None:
        """Take another text's words, wherever this one is shown."""
        if other.markup != self.markup:
            # Sent first, so that words which an interrupt kept from the page are sent by the next call.
            self._outputs.update(other._bundle())
            self.markup, self.plain = other.markup, other.plain

    def summary(self) -> str:
        return self.plain

    def display(self) -> None:
        self._outputs.display(self._bundle())

    def html(self, budget: int = 0) -> Markup:
        # The last two classes keep JupyterLab from reading dollars as maths.
        wrapper = Markup('<div class="workbench-text tex2jax_ignore mathjax_ignore" style="{}">{}</div>')
        return wrapper.format("width: 100%; overflow-wrap: break-word", self.markup)

    def make_widget(self) -> Any:
        return self._outputs.widget(self._bundle())

    def _bundle(self) -> dict[str, Any]:
        return {"text/html": _WIDEST_FIGURE + str(self.html()), "text/plain": self.plain}


def heading(title: str, note: str = "", *, level: int = 3) -> Text:
    style = f"font-size: {22 - 2 * level}px; font-weight: 600; margin: 10px 0 0"
    markup = Markup('<h{0} style="{1}">{2}</h{0}>').format(level, style, title)
    return Text(markup, title) + paragraph(note, style=MUTED)


def paragraph(words: str, *, style: str = "") -> Text:
    markup = Markup('<p style="margin: 2px 0; text-align: left; {}">{}</p>').format(style, words)
    return Text(markup, words.striptags() if isinstance(words, Markup) else words) if words else Text()


def bullets(sentences: Sequence[str]) -> Text:
    items = Markup("").join(Markup("<li>{}</li>").format(sentence) for sentence in sentences)
    return Text(Markup('<ul style="margin: 4px 0">{}</ul>').format(items), "\n".join(sentences))


def span(words: str, style: str) -> Markup:
    return Markup('<span style="{}">{}</span>').format(style, words)


def named(name: str, colour: str) -> Markup:
    return span(name, f"border-left: 4px solid {colour}; padding-left: 6px; font-weight: 600")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], plain: str = "") -> Text:
    def row(tag: str, cells: Sequence[str]) -> Markup:
        # Without headings, a row's first cell is its label.
        styles = [_CELL + "; width: 1%; white-space: nowrap" * (not headings), *[_CELL] * len(cells)]
        made = (
            Markup('<{0} style="{1}">{2}</{0}>').format(tag, *pair)
            for pair in zip(styles, cells, strict=False)
        )
        return Markup('<tr style="background: none">{}</tr>').format(Markup("").join(made))

    frame = Markup(
        '<div style="max-height: 420px; overflow: auto">'
        '<table style="width: 100%; table-layout: auto; font-size: 13px; overflow-wrap: normal">'
        "<thead>{}</thead><tbody>{}</tbody></table></div>"
    )
    head = row("th", headings) if headings else ""
    return Text(frame.format(head, Markup("").join(row("td", cells) for cells in rows)), plain)
