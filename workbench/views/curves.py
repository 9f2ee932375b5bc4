"""Metrics over training."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from workbench.analysis.arms import arms, left_out
from workbench.analysis.findings import setting_of
from workbench.analysis.metrics import metric_named
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.charts import Chart, chart
from workbench.views.plot import Control, Frame, Plot, charts_view
from workbench.views.text import heading
from workbench.views.theme import column_styles, styles
from workbench.views.view import Stack, View

_MOST_POINTS = 400
_STEPS_PER_SMOOTHING = 20
STEP_AXIS = {"label": "step", "whole": True}
NO_STEPS = "No step has been logged yet."


class Curves:
    """The metrics of some arms. A line is the mean over seeds, and its band their range."""

    def __init__(self, tables: Mapping[str, Sequence[pd.DataFrame]]) -> None:
        self.tables = {
            label: [table.set_index("step") for table in seeds if len(table)]
            for label, seeds in tables.items()
        }
        self.styles = styles(tables)
        self.steps = max((len(table) for seeds in self.tables.values() for table in seeds), default=0)
        self.window = 2 * (self.steps // (2 * _STEPS_PER_SMOOTHING)) + 1

    @classmethod
    def of(cls, runs: list[Run]) -> "Curves":
        return cls({arm.label: [run.metrics for run in arm.runs] for arm in arms(runs)})

    def note(self, runs: list[Run]) -> str:
        notes = [" and ".join(dict.fromkeys(map(setting_of, runs)))]
        notes += [
            "lines are means over seeds, and bands their range"
            if any(len(one) > 1 for one in self.tables.values())
            else "one seed"
        ]
        if not self.steps:
            return NO_STEPS if any(run.origin == "trained" for run in runs) else f"With {notes[0]}."
        return f"With {'; '.join(notes)}.{left_out(runs)}"

    def values(self, label: str, name: str) -> pd.DataFrame:
        """Steps × seeds. Seeds on a token budget end at different steps; the table stops with the first."""
        seeds = [table[name].astype(float) for table in self.tables[label] if name in table]
        return pd.concat(seeds, axis=1, join="inner").dropna(how="all") if seeds else pd.DataFrame()

    def series(self, name: str, *, smooth: bool = False) -> list[dict[str, Any]]:
        found = []
        for label in self.tables:
            if len(logged := self.values(label, name)):
                kept = extremes(logged.mean(axis=1))
                drawn = self.smoothed(logged) if smooth else logged
                as_logged = {"logged": logged.mean(axis=1).iloc[kept]} if smooth else {}
                found.append(self.styles[label] | over_seeds(drawn.iloc[kept]) | as_logged)
        return found

    def smoothed(self, values: pd.DataFrame) -> pd.DataFrame:
        if values.empty:
            return values
        every_step = values.reindex(range(values.index.min(), values.index.max() + 1))
        return every_step.rolling(self.window, center=True, min_periods=1).mean().loc[values.index]

    def chart(self, name: str, rules: Sequence[dict[str, Any]] = (), *, smooth: bool = False) -> Chart:
        series = self.series(name, smooth=smooth)
        return chart(series, title=title_of(name), x=STEP_AXIS, y=axis_of(name), rules=rules)

    def plot(self, charts: Callable[[bool], list[Chart]]) -> Plot | None:
        """Offer the charts as logged, and smoothed if the runs are long enough."""
        labels = ["as logged", f"mean of {self.window} steps"][: 1 + (self.window > 1)]
        smoothing = Control("Curves", labels, is_menu=True)
        return Plot(lambda at: Frame(charts(bool(at))), smoothing, computes=False) if self.steps else None


def extremes(values: pd.Series) -> list[int]:
    """Thin a long curve to its ends and each stretch's extremes, so that no spike is lost."""
    if len(values) <= _MOST_POINTS:
        return list(range(len(values)))
    known = values.reset_index(drop=True).dropna()
    stretches = known.groupby(known.index // math.ceil(2 * len(values) / _MOST_POINTS))
    return sorted({0, len(values) - 1, *stretches.idxmin(), *stretches.idxmax()})


def over_seeds(values: pd.DataFrame) -> dict[str, Any]:
    band = {"low": values.min(axis=1), "high": values.max(axis=1)} if values.shape[1] > 1 else {}
    return {"x": values.index, "y": values.mean(axis=1), **band}


def title_of(name: str) -> str:
    """A column that nobody has described keeps its name as it is spelt."""
    title = metric_named(name).title
    return title if "_" in title or "@" in title else title[:1].upper() + title[1:]


def axis_of(name: str) -> dict[str, Any]:
    return {
        "label": metric_named(name).unit + " per token" * (name == "kl"),
        "percent": metric_named(name).is_share,
        "zero": name not in ("entropy", "accuracy", "pair_accuracy") and not name.endswith("_logprob"),
    }


def metric(runs: Runs, *names: str, title: str = "Over training") -> View:
    """Columns of `run.metrics`, one panel each. Lines are means over seeds, and bands their range."""
    if not names:
        raise WorkbenchError('Name at least one metric, as in metric(runs, "accuracy").')
    loaded = load_runs(runs)
    curves = Curves.of(loaded)
    known = {column for seeds in curves.tables.values() for table in seeds for column in table}
    for name in set(names) - known if curves.steps else ():
        raise unknown("metric", name, known)
    plot = curves.plot(lambda smooth: [curves.chart(name, smooth=smooth) for name in names])
    return Stack(heading(title, curves.note(loaded)), plot)


def lines(table: pd.DataFrame, *, title: str, y_title: str = "") -> View:
    """Each column of `table` against its index. A column named after a method has that method's colour."""
    start = column_styles(list(map(str, table.columns)))
    x: dict[str, Any] = {"label": str(table.index.name or ""), "whole": table.index.dtype.kind in "iu"}
    named = table.index.dtype.kind not in "iuf"
    if named:
        x["names"], table = list(map(str, table.index)), table.reset_index(drop=True)
    series = []
    for label, column in table.sort_index().astype(float).items():
        known = column.dropna()
        known = known.iloc[extremes(known)]
        series.append(start[str(label)] | {"x": known.index, "y": known, "mark": "bars" if named else "line"})
    return charts_view(title, "", [chart(series, x=x, y={"label": y_title, "zero": named})])
