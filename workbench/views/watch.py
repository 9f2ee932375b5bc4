"""Runs as they go: in the notebook that trains one, or followed from their folders."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pandas as pd
from markupsafe import Markup

from workbench.analysis.arms import run_names
from workbench.analysis.findings import setting_of
from workbench.runs.run import Run
from workbench.views import text
from workbench.views.curves import NO_STEPS, Curves
from workbench.views.plot import Frame, Plot
from workbench.views.responses import abridged, distinct, responses_in
from workbench.views.theme import colour
from workbench.views.view import Stack

_PANELS = ("accuracy", "reward", "entropy", "length", "grad_norm", "tied_share")
_SECONDS_BETWEEN_FRAMES = 2.0
# Drawing never takes more than this share of a run's time.
_MOST_OF_THE_TIME = 0.03


class Watch(Stack):
    """`unwritten` gives a table's rows that the training process has not stored yet.

    `reruns` says that the cell which shows this goes on with an interrupted run if it is run again.
    The curves of the runs `beside` are drawn too.
    """

    def __init__(
        self,
        runs: list[Run],
        unwritten: Callable[[str], list[pd.DataFrame]] = lambda table: [],
        *,
        reruns: bool = False,
        beside: Sequence[Run] = (),
    ) -> None:
        self.runs, self._unwritten, self._reruns, self._beside = runs, unwritten, reruns, beside
        self._metrics: dict[Run, pd.DataFrame] = {}
        self._status, self._plot, self._samples = text.Text(), Plot(self._curves), text.Text()
        super().__init__(self._status, self._plot, self._samples)
        self.refresh()

    def refresh(self) -> None:
        self._beside = [run for run in self._beside if run.path.is_dir()]  # The cell may have deleted one.
        self._metrics = {run: self._rows(run, "metrics") for run in [*self.runs, *self._beside]}
        names = self._names()
        lines = [self._progress(run, names[run]) for run in self.runs]
        self._status.become(sum(lines, text.Text()))
        self._plot.redraw()
        self._samples.become(self._latest_samples(self.runs[0]) if self.runs else text.Text())

    def fold(self) -> None:
        """Leave only the lines that say how the runs ended."""
        self._plot.withdraw()
        self._samples.become(text.Text())

    def _names(self) -> dict[Run, str]:
        """Name each run after its method, which has its colour, unless it shares that with another."""
        names = dict(zip(self._metrics, run_names(list(self._metrics)), strict=True))
        labels = [label for label, _ in names.values()]
        return {run: label if labels.count(label) == 1 else name for run, (label, name) in names.items()}

    def _curves(self) -> Frame:
        names = self._names()
        curves = Curves({name: [self._metrics[run]] for run, name in names.items()})
        charts = [curves.chart(name) for name in _PANELS]
        charts[0]["title"] = "Accuracy (● held out)"
        for run, name in names.items():
            held_out = self._rows(run, "evaluations", ["step", "correct"]).groupby("step").correct.mean()
            dots = {"mark": "dots", "x": held_out.index, "y": held_out, "notes": ["held out"] * len(held_out)}
            charts[0]["series"].append(curves.styles[name] | dots)
        return Frame([chart | {"height": 130} for chart in charts])

    def _rows(self, run: Run, table: str, columns: list[str] | None = None) -> pd.DataFrame:
        unwritten = self._unwritten(table) if run in self.runs else []
        parts = [run.read(table, columns), *(rows[columns or slice(None)] for rows in unwritten)]
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def _progress(self, run: Run, name: str) -> text.Text:
        status, settings, metrics = run.status, run.settings, self._metrics[run]
        note, share = f"{status.capitalize()}, with {setting_of(run)}.", float(status == "finished")
        if status == "failed":
            note += f" {run.info.get('error')}"
        if len(metrics):
            step = int(metrics.step.iloc[-1])
            share = min(1.0, settings.share_done(step, metrics.generated_tokens.iloc[-1]))
            note += f" Step {step}" + (f" of {settings.steps}" if settings.steps else "")
            if status == "running" and share > 0:
                seconds = metrics.time_step.tail(20).mean() * len(metrics) * (1 / share - 1)
                note += f", about {f'{seconds / 60:.0f} min' if seconds > 120 else f'{seconds:.0f} s'} left"
        note += "." if len(metrics) else f" {NO_STEPS}"
        title = name if ", seed " in name else f"{name}, seed {settings.seed}"
        words = Markup("{} {}").format(text.named(title, colour(name)), note)
        if status == "interrupted":
            words += self._how_to_go_on(run)
        bar = Markup(
            '<div style="height: 4px; background: linear-gradient(to right, {0} {1:.0%}, #8884 0)"></div>'
        )
        return text.paragraph(words) + text.Text(bar.format(colour(name), share))

    def _how_to_go_on(self, run: Run) -> Markup:
        if self._reruns:
            return Markup(" To go on, run this cell again.")
        advice = Markup(" To go on, run <code>wb.resume({})</code>").format(repr(str(run.path)))
        return advice + ("." if run.info["method"]["built_in"] else ", and add your method as method=.")

    def _latest_samples(self, run: Run) -> text.Text:
        if not len(metrics := self._metrics[run]):
            return text.Text()
        step, episodes = int(metrics.step.iloc[-1]), next(reversed(self._unwritten("episodes")), None)
        episodes = run.at("episodes", step) if episodes is None else episodes
        if episodes.empty:
            return text.Text()
        group = episodes[episodes.group == episodes.group.iloc[0]]
        rows = [
            [
                ("! not judged" if one["error"] else "✓ correct" if one["correct"] else "✗ wrong")
                + ", cut off" * one["truncated"]
                + f" ×{one['count']}",
                text.span(one["response"], text.MONO),
            ]
            for one in distinct(responses_in(group), 4, longest=1200)
        ]
        asked = text.paragraph(text.span(abridged(group.prompt.iloc[0], 2000), text.MONO))
        gold = text.paragraph(group.gold.iloc[0] and f"Gold answer: {group.gold.iloc[0]}", style=text.MUTED)
        return text.heading(f"Samples from step {step}", level=4) + asked + gold + text.table([], rows)


# The view of the last run that this kernel trained, by the number of its cell.
_LATEST: dict[int, Watch] = {}


@contextmanager
def watching(
    run: Run, unwritten: Callable[[str], list[pd.DataFrame]], *, reruns: bool
) -> Iterator[Callable[[], None]]:
    """Display the run, and yield what to call after each step.

    However many runs a cell trains, it keeps one figure: of its last two, as a method and its baseline.
    """
    from IPython import get_ipython

    cell = get_ipython().execution_count
    earlier = _LATEST.pop(cell, None)
    beside = [other for other in earlier.runs if other.path != run.path] if earlier else []
    view = Watch([run], unwritten, reruns=reruns, beside=beside)
    if earlier:
        earlier.fold()
    _LATEST.clear()
    _LATEST[cell] = view
    view.display()
    due = 0.0

    def refresh() -> None:
        nonlocal due
        if (started := time.monotonic()) >= due:
            view.refresh()
            due = started + max(_SECONDS_BETWEEN_FRAMES, (time.monotonic() - started) / _MOST_OF_THE_TIME)

    try:
        yield refresh
    finally:
        view.refresh()
