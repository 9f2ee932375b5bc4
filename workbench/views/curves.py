"""Metrics over training."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from workbench.analysis.arms import arms, left_out
from workbench.analysis.findings import setting_of
from workbench.analysis.metrics import metric_named
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.charts import Chart, Charts, chart
from workbench.views.theme import column_styles, styles

_MOST_POINTS = 200
_STEPS_PER_SMOOTHING = 20
STEP_AXIS = {"label": "step", "whole": True}
NO_STEPS = "No step has been logged yet."


class Curves:
    """The metrics of some arms. A line is the mean over seeds, and its band their range."""

    def __init__(self, tables: Mapping[str, Sequence[pd.DataFrame]], *, smooth: bool = True) -> None:
        self.tables = {
            label: [table.set_index("step") for table in seeds if len(table)]
            for label, seeds in tables.items()
        }
        self.styles = styles(tables)
        self.steps = max((len(table) for seeds in self.tables.values() for table in seeds), default=0)
        self.window = 2 * (self.steps // (2 * _STEPS_PER_SMOOTHING)) + 1 if smooth else 1

    @classmethod
    def of(cls, runs: list[Run]) -> "Curves":
        return cls({arm.label: [run.metrics for run in arm.runs] for arm in arms(runs)})

    def note(self, runs: list[Run]) -> str:
        notes = [" and ".join(dict.fromkeys(map(setting_of, runs)))]
        notes += ["bands span the seeds" if any(len(one) > 1 for one in self.tables.values()) else "one seed"]
        notes += [f"smoothed over {self.window} steps"] if self.window > 1 else []
        if not self.steps:
            return NO_STEPS if any(run.origin == "trained" for run in runs) else f"With {notes[0]}."
        return f"With {'; '.join(notes)}.{left_out(runs)}"

    def values(self, label: str, name: str) -> pd.DataFrame:
        """Steps × seeds. Seeds on a token budget end at different steps; the table stops with the first."""
        seeds = [table[name].astype(float) for table in self.tables[label] if name in table]
        if not seeds:
            return pd.DataFrame()
        values = (
            pd.concat(seeds, axis=1, join="inner").rolling(self.window, center=True, min_periods=1).mean()
        )
        # Smoothing has averaged what thinning skips. Without it, each stretch's highest point is kept.
        stride = math.ceil(self.steps / _MOST_POINTS)
        values = values.dropna(how="all")
        if self.window > 1 or stride == 1:
            return values.iloc[sorted({*range(0, len(values), stride), *range(len(values))[-1:]})]
        return values.loc[values.mean(axis=1).groupby(values.index // stride).idxmax()]

    def series(self, name: str) -> list[dict[str, Any]]:
        found = {label: self.values(label, name) for label in self.tables}
        return [self.styles[label] | over_seeds(values) for label, values in found.items() if len(values)]

    def chart(self, name: str, rules: Sequence[dict[str, Any]] = ()) -> Chart:
        return chart(self.series(name), title=title_of(name), x=STEP_AXIS, y=axis_of(name), rules=rules)


def over_seeds(values: pd.DataFrame) -> dict[str, Any]:
    band = {"low": values.min(axis=1), "high": values.max(axis=1)} if values.shape[1] > 1 else {}
    return {"x": values.index, "y": values.mean(axis=1), **band}


def title_of(name: str) -> str:
    """A column that nobody has described keeps its name as it is spelt."""
    title = metric_named(name).title
    return title if "_" in title or "@" in title else title[:1].upper() + title[1:]


def axis_of(name: str) -> dict[str, Any]:
    return {
        "label": metric_named(name).unit,
        "percent": metric_named(name).is_share,
        "zero": name not in ("entropy", "accuracy", "pair_accuracy") and not name.endswith("_logprob"),
    }


def metric(runs: Runs, *names: str, title: str = "Over training") -> Charts:
    """Columns of `run.metrics`, one panel each. Lines are means over seeds, and bands their range."""
    if not names:
        raise WorkbenchError('Name at least one metric, as in metric(runs, "accuracy").')
    loaded = load_runs(runs)
    curves = Curves.of(loaded)
    known = {column for seeds in curves.tables.values() for table in seeds for column in table}
    for name in set(names) - known if curves.steps else ():
        raise unknown("metric", name, known)
    return Charts(title, curves.note(loaded), [[curves.chart(name) for name in names if curves.steps]])


def lines(table: pd.DataFrame, *, title: str, y_title: str = "") -> Charts:
    """Each column of `table` against its index. A column named after a method has that method's colour."""
    start = column_styles(list(map(str, table.columns)))
    x: dict[str, Any] = {"label": str(table.index.name or ""), "whole": table.index.dtype.kind in "iu"}
    named = table.index.dtype.kind not in "iuf"
    if named:
        x["names"], table = list(map(str, table.index)), table.reset_index(drop=True)
    table = table.sort_index().iloc[:: max(1, len(table) // (5 * _MOST_POINTS))].astype(float)
    series = [
        start[str(label)] | {"x": table.index, "y": column, "mark": "bars" if named else "line"}
        for label, column in table.items()
    ]
    return Charts(title, "", [[chart(series, x=x, y={"label": y_title, "zero": named})]])
