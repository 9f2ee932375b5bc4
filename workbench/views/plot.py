"""Charts under controls.

With a kernel the controls are ipywidgets, and each position is drawn when it is asked for. Without one they
are plotly's own, over a sample of the positions. Either way the figure's caption names the position, so that
a busy kernel cannot part the label from what is drawn.
"""

import base64
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup

from workbench.core.progress import has_live_front_end
from workbench.views.charts import Chart, ends, literal, name_of
from workbench.views.embedding import as_json, plain, render
from workbench.views.grid import CLEAR, Figure, figure_of, title_height
from workbench.views.responses import spread
from workbench.views.text import Text, heading
from workbench.views.theme import GREY
from workbench.views.view import NOTEBOOK_BYTES, Outputs, Stack, View

if TYPE_CHECKING:
    import plotly.graph_objects as go

Position = tuple[int, ...]
_DIGITS, _HEADROOM, _MOST_BUTTONS, _LONGEST_LIST = 6, 52, 3, 4
# No button may upload a figure.
_CONFIG = {"displaylogo": False, "showSendToCloud": False, "modeBarButtonsToRemove": ["select2d", "lasso2d"]}
# What may differ between two positions' layouts. The axes are left alone, and with them a person's zoom.
_CHANGING = ("title", "shapes", "annotations")


class Control(NamedTuple):
    """A slider or a menu. At most `embedded` of its positions are offered without a kernel."""

    name: str
    labels: Sequence[str]
    start: int = 0
    is_menu: bool = False
    embedded: int = 12


class Frame(NamedTuple):
    """What one position of the controls shows. Every position has the same axes.

    `text` is called once the figure has been sent, so that the browser draws meanwhile.
    """

    charts: Sequence[Chart]
    text: Callable[[], Text] | None = None


class Plot(View):
    """`draw` takes each control's position. Unless it `computes`, the controls are always plotly's own."""

    def __init__(self, draw: Callable[..., Frame], *controls: Control, computes: bool = True) -> None:
        self.controls = controls
        self.embeds = self._computes = computes and any(control.labels[1:] for control in controls)
        self.frame = functools.lru_cache(32)(draw)
        self.position = tuple(control.start for control in controls)
        self._text, self._outputs = Text(), Outputs()
        self._figure_widget: Any = None
        self._figures: list[tuple[str, go.Figure]] | None = None

    @classmethod
    def of(cls, charts: Sequence[Chart]) -> "Plot":
        return cls(lambda: Frame(charts))

    def summary(self) -> str:
        charts, text = self.frame(*self.position)
        return text().plain if text else "\n".join(line for chart in charts for line in ends(chart))

    def titled_figures(self) -> Iterator[tuple[str, "go.Figure"]]:
        import plotly.graph_objects as go

        if self._figures is None:
            self._figures = [
                (name_of(chart), go.Figure(figure_of([chart | {"title": ""}], name_of(chart))))
                for chart in self.frame(*self.position).charts
            ]
        return iter(self._figures)

    def display(self) -> None:
        from IPython.display import display

        if is_live := self._computes and has_live_front_end():
            display(self._control_widgets)
        self._outputs.display(
            _bundle(self._figure(self.position) if is_live else self._embedded(NOTEBOOK_BYTES))
        )
        if self._renewed_text():
            self._text.display()

    def html(self, budget: int) -> Markup:
        figure = plain(self._embedded(budget), _DIGITS) | {"config": _CONFIG | {"responsive": True}}
        return Markup(render("plot.html", figure=figure)) + (
            self._text.html() if self._renewed_text() else ""
        )

    def make_widget(self) -> Any:
        import ipywidgets
        import plotly.graph_objects as go

        if self._computes:
            # Only a FigureWidget keeps its zoom inside a widget. It weighs 5 MB, so nothing else uses one.
            self._figure_widget = go.FigureWidget(plain(self._figure(self.position), _DIGITS))
            self._figure_widget._config = self._figure_widget._config | _CONFIG
            parts = [self._control_widgets, self._figure_widget]
        else:
            parts = [self._outputs.widget(_bundle(self._embedded(NOTEBOOK_BYTES)))]
        return ipywidgets.VBox([*parts, self._text.widget] if self._renewed_text() else parts)

    def redraw(self) -> None:
        """Draw again, since the data has changed."""
        self.frame.cache_clear()
        self.move_to(self.position)

    def withdraw(self) -> None:
        """Take the figure out of the notebook."""
        self._outputs.update({"text/plain": ""})

    def move_to(self, position: Position) -> None:
        figure = self._figure(position)
        self.position, self._figures = position, None
        if self._outputs:
            self._outputs.update(_bundle(figure))
        if (widget := self._figure_widget) is not None:
            widget.data = ()
            widget.add_traces(plain(figure["data"], _DIGITS))
            widget.layout.update({name: figure["layout"][name] for name in _CHANGING}, overwrite=True)
        self._renewed_text()

    def _renewed_text(self) -> bool:
        if text := self.frame(*self.position).text:
            self._text.become(text())
        return text is not None

    def _figure(self, position: Position, headroom: int = 0) -> Figure:
        chosen = zip(self.controls, position, strict=True)
        caption = "; ".join(
            f"{one.name}: {one.labels[at]}" for one, at in chosen if one.labels[1:] or not one.is_menu
        )
        return figure_of(self.frame(*position).charts, caption, headroom=headroom)

    @functools.cached_property
    def _control_widgets(self) -> Any:
        import ipywidgets

        widgets: list[Any] = []
        for control, at in zip(self.controls, self.position, strict=True):
            shared = {"description": control.name, "style": {"description_width": "initial"}, "value": at}
            if control.is_menu:
                widget = ipywidgets.Dropdown(
                    options=[pair[::-1] for pair in enumerate(control.labels)], **shared
                )
            else:
                widget = ipywidgets.IntSlider(max=len(control.labels) - 1, readout=False, **shared)
                widget.layout = {"width": "420px", "max_width": "95%", "margin": "2px 24px 2px 2px"}
            widget.observe(lambda _: self.move_to(tuple(one.value for one in widgets)), "value")
            widgets.append(widget)
        offered = [
            widget for widget, control in zip(widgets, self.controls, strict=True) if control.labels[1:]
        ]
        return ipywidgets.HBox(offered, layout={"flex_flow": "row wrap"})

    def _embedded(self, budget: int) -> Figure:
        """Hold the start, and each control moved alone, as traces that plotly's controls show and hide."""
        start, headroom = self.position, _HEADROOM * any(control.labels[1:] for control in self.controls)
        figures = {start: self._figure(start, headroom)}
        for index, control in enumerate(self.controls):
            room = budget / len(self.controls) if self._computes else float("inf")
            for at in spread(range(len(control.labels)), control.embedded):
                if room > 0 and (position := (*start[:index], at, *start[index + 1 :])) not in figures:
                    figures[position] = self._figure(position, headroom)
                    room -= len(as_json(figures[position]["data"], _DIGITS))
        traces = [
            trace | {"visible": position == start}
            for position, figure in figures.items()
            for trace in figure["data"]
        ]
        return {"data": traces, "layout": figures[start]["layout"] | _plotly_controls(self.controls, figures)}


def _plotly_controls(controls: Sequence[Control], figures: dict[Position, Figure]) -> dict[str, Any]:
    """`figures` begins with the start. There is at most one slider and one menu."""
    start, layout = next(iter(figures)), {}
    titles = title_height(figures[start]["layout"])
    owners = [position for position, figure in figures.items() for _ in figure["data"]]
    offered = {
        index: positions
        for index in range(len(controls))
        if len(positions := sorted(one for one in figures if one == start or one[index] != start[index])) > 1
    }
    kinds = {index: "updatemenus" if controls[index].is_menu else "sliders" for index in offered}
    for index, positions in offered.items():
        others_at_rest = {
            f"{kinds[other]}[0].active": offered[other].index(start) for other in offered if other != index
        }
        choices = [
            {
                "label": literal(controls[index].labels[position[index]]),
                "method": "update",
                "args": [
                    {"visible": [owner == position for owner in owners]},
                    {name: figures[position]["layout"][name] for name in _CHANGING} | others_at_rest,
                ],
            }
            for position in positions
        ]
        made = {"active": positions.index(start), "y": 1, "yanchor": "bottom", "bordercolor": GREY}
        if controls[index].is_menu:
            kind = {"type": "buttons", "direction": "right"} if len(choices) <= _MOST_BUTTONS else {}
            made |= {
                "buttons": choices,
                "x": 0.6 * (len(offered) > 1),
                "xanchor": "left",
                "pad": {"b": titles + 6},
                **kind,
            }
        else:
            made |= {
                "steps": choices,
                "len": 0.55,
                "pad": {"b": titles + 2},
                "currentvalue": {"visible": False},
            }
            made |= {"bgcolor": GREY, "tickcolor": CLEAR, "ticklen": 0, "font": {"size": 10}}
        layout[kinds[index]] = [made]
    return layout


def _bundle(figure: Figure) -> dict[str, Any]:
    """JupyterLab draws the first of these with its own copy of plotly.js. nbconvert takes the second."""
    import plotly.io

    figure = plain(figure | {"data": list(map(_packed, figure["data"]))}, _DIGITS)
    page = plotly.io.to_html(figure, dict(_CONFIG), include_plotlyjs=False, full_html=False, validate=False)
    return {"application/vnd.plotly.v1+json": figure | {"config": _CONFIG}, "text/html": _plotly_tag() + page}


def _packed(trace: dict[str, Any]) -> dict[str, Any]:
    """Put arrays in plotly's binary form, since a notebook's file gives each number of a list a line."""
    return trace | {
        name: {
            "dtype": "f4",
            "shape": ",".join(map(str, values.shape)),
            "bdata": base64.b64encode(values.astype("<f4").tobytes()).decode(),
        }
        for name, values in trace.items()
        if isinstance(values, np.ndarray) and values.size > _LONGEST_LIST
    }


@functools.cache
def _plotly_tag() -> str:
    """Give the tag that fetches plotly.js. Its hash of 5 MB is too slow to take for each figure."""
    import plotly.io

    page = plotly.io.to_html({}, include_plotlyjs="cdn", full_html=False, validate=False)
    return str(re.findall(r"<script[^>]* src=.*?</script>", page)[0])


def charts_view(title: str, note: str, charts: Sequence[Chart] = ()) -> Stack:
    """Put charts under a heading. A chart with no title of its own is known by that heading."""
    titled = [chart | {"name": title} for chart in charts]
    return Stack(heading(title, note), Plot.of(titled) if charts else None)
