"""Every run in a folder: a table, one or two of them followed, and a form that starts another."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import ipywidgets
import pandas as pd
from markupsafe import Markup, escape

from workbench.core.errors import WorkbenchError
from workbench.core.progress import has_live_front_end
from workbench.tasks.names import BUILT_IN
from workbench.tasks.presets import PRESETS
from workbench.views import text
from workbench.views.listing import COLUMNS, Listing
from workbench.views.theme import colour
from workbench.views.view import Stack, View
from workbench.views.watch import Watch

_SECONDS_BETWEEN_LOOKS = 2
_FORMATS: dict[str, Callable[[Any], str]] = {
    "Held-out pass@1": "{:.1%}".format,
    "Change": lambda gain: f"{100 * gain:+.1f}",
    "Entropy": "{:.3g}".format,
    "Started (UTC)": lambda time: time[:16].replace("T", " "),
}
_NEWEST = "the newest"
# Only a folder's latest dashboard follows it, so that running a cell again leaves nothing behind.
_timers: dict[Path, asyncio.TimerHandle] = {}


class Launch(NamedTuple):
    """A sentence on a run that was started, and while it lives, what stops it."""

    news: str
    stop: Callable[[], None] | None = None


class Launcher(Protocol):
    methods: list[str]

    def start(self, form: Mapping[str, str]) -> None: ...

    def launches(self) -> list[Launch]: ...


class Controls(View):
    """ipywidgets, which are left out wherever no kernel could answer them."""

    def __init__(self, *rows: list[Any]) -> None:
        self._box = ipywidgets.VBox([ipywidgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows])

    def summary(self) -> str:
        return ""

    def display(self) -> None:
        from IPython.display import display

        if has_live_front_end():
            display(self._box)

    def html(self, budget: int) -> Markup:
        return Markup()

    def make_widget(self) -> Any:
        return self._box


class Dashboard(Stack):
    def __init__(self, folder: Path, launcher: Launcher) -> None:
        self.listing, self.launcher = Listing(folder), launcher
        self.sort = _field(ipywidgets.Dropdown, "Sort by", options=COLUMNS, value=COLUMNS[-1])
        self.descending = ipywidgets.Checkbox(True, description="descending", indent=False)
        self.follow = _field(ipywidgets.Dropdown, "Follow", 340, options=[(_NEWEST, "")])
        self.beside = _field(ipywidgets.Dropdown, "Compare with", 380, options=[("none", "")])
        self.form = {
            "method": _field(ipywidgets.Combobox, "Method", options=launcher.methods, value="grpo"),
            "preset": _field(ipywidgets.Dropdown, "Preset", 140, options=list(PRESETS), value="tiny"),
            "task": _field(ipywidgets.Combobox, "Task", options=list(BUILT_IN), placeholder="the preset's"),
            "steps": _field(ipywidgets.Text, "Steps", 150, placeholder="the preset's"),
            "seed": _field(ipywidgets.Text, "Seed", 90, value="0"),
            "more": _field(
                ipywidgets.Text, "More settings", 420, placeholder="learning_rate=3e-4 kl_weight=0"
            ),
        }
        self.start = ipywidgets.Button(description="Start", button_style="primary")
        self.refusal, self.launches = ipywidgets.HTML(), ipywidgets.VBox()
        self._table, self.watch = text.Text(), Watch([])
        self._drawn: Any = None
        self._is_refreshing = False
        super().__init__(
            self._table,
            Controls(
                [self.sort, self.descending],
                [*self.form.values(), self.start],
                [self.refusal],
                [self.launches],
                [self.follow, self.beside],
            ),
            self.watch,
        )
        self.start.on_click(lambda _: self._start())
        for control in (self.sort, self.descending, self.follow, self.beside):
            control.observe(lambda _: self.refresh(), "value")
        self.refresh()
        if has_live_front_end():
            self._keep_looking()

    def refresh(self) -> None:
        if self._is_refreshing:  # New options move a menu, which asks for this again.
            return
        self._is_refreshing = True
        try:
            table, note = self.listing.read()
            ordered = table.sort_values(self.sort.value, ascending=not self.descending.value, kind="stable")
            self._table.become(text.heading("Runs", note) + _as_text(ordered))
            self._list_launches()
            self._follow(table)
        finally:
            self._is_refreshing = False

    def _follow(self, table: pd.DataFrame) -> None:
        for menu in (self.follow, self.beside):
            if (options := (menu.options[0], *zip(table.index, table.index, strict=True))) != menu.options:
                chosen, menu.options = menu.value, options
                menu.value = chosen if chosen in table.index else ""
        newest = [*table.index[table.Status == "running"], *table.index, ""][0]
        folders = list(dict.fromkeys(filter(None, [self.follow.value or newest, self.beside.value])))
        # Drawing again what has not changed would take away the pointer's tooltip.
        if (state := table.loc[folders].to_csv()) != self._drawn:
            self._drawn, self.watch.runs = state, [self.listing.runs[folder] for folder in folders]
            self.watch.refresh()

    def _list_launches(self) -> None:
        launches = self.launcher.launches()
        for launch in launches[len(self.launches.children) :]:
            button = ipywidgets.Button(description="Stop", layout={"width": "70px", "flex": "none"})
            button.on_click(lambda _, stop=launch.stop: stop())
            self.launches.children += (ipywidgets.HBox([button, ipywidgets.HTML()]),)
        for launch, row in zip(launches, self.launches.children, strict=True):
            row.children[0].disabled, row.children[1].value = launch.stop is None, str(escape(launch.news))

    def _start(self) -> None:
        try:
            self.launcher.start({name: field.value.strip() for name, field in self.form.items()})
        except WorkbenchError as error:
            self.refusal.value = str(text.span(str(error), "color: var(--jp-error-color1)"))
        else:
            self.refusal.value, self.follow.value = "", ""
            self.refresh()

    def _keep_looking(self) -> None:
        def look() -> None:
            self._keep_looking()
            with suppress(WorkbenchError, OSError):  # A run that is deleted while it is read goes next time.
                self.refresh()

        if earlier := _timers.get(self.listing.folder):
            earlier.cancel()
        _timers[self.listing.folder] = asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_LOOKS, look)


def _field(kind: Any, name: str, width: int = 220, **options: Any) -> Any:
    return kind(
        description=name,
        style={"description_width": "initial"},
        layout={"width": f"{width}px", "max_width": "95%"},
        **options,
    )


def _as_text(table: pd.DataFrame) -> text.Text:
    rows, lines = [], []
    for folder, row in table.iterrows():
        method = text.named(row.Method, colour(row.Method))
        cells = ("n/a" if pd.isna(row[name]) else _FORMATS.get(name, str)(row[name]) for name in COLUMNS[1:])
        rows.append([Markup('<span title="{}">{}</span>').format(folder, method), *cells])
        lines.append(f"{folder}: {row.Status}, {row.Steps} steps")
    return text.table(COLUMNS, rows, "\n".join(lines[:20]))
