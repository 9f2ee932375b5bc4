"""Metrics over training."""

import math

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from workbench.analysis.arms import arms
from workbench.analysis.findings import setting_of
from workbench.errors import WorkbenchError, unknown
from workbench.runs.run import Runs, load_runs
from workbench.views.theme import band, colours, empty, literal, styled

_LABELS = {
    "entropy": "entropy (nats per token)",
    "accuracy": "training accuracy",
    "grad_norm": "gradient norm",
    "tied_share": "share of groups with equal rewards",
    "truncated_share": "share of answers cut off",
    "length": "length (tokens)",
    "kl": "KL from the start (nats per token)",
}
_MOST_POINTS = 300
_MOST_MARKERS = 30
_STEPS_PER_SMOOTHING = 20


def entropy(runs: Runs) -> go.Figure:
    """The mean entropy of sampled tokens at each step."""
    return metric(runs, "entropy", title="Entropy over training")


def metric(runs: Runs, *names: str, title: str = "Over training") -> go.Figure:
    """Columns of `run.metrics`, one panel each. Lines are means over seeds, and bands their range."""
    if not names:
        raise WorkbenchError('Name at least one metric, as in metric(runs, "accuracy").')
    loaded = load_runs(runs)
    tables = {arm.label: [run.metrics.set_index("step") for run in arm.runs] for arm in arms(loaded)}
    longest = max(len(table) for seeds in tables.values() for table in seeds)
    if not longest:
        return empty(title, "No step has been logged yet.")
    known = {column for seeds in tables.values() for table in seeds for column in table}
    for name in set(names) - known:
        raise unknown("metric", name, known)

    window = 2 * (longest // (2 * _STEPS_PER_SMOOTHING)) + 1
    across = min(len(names), 2)
    down = math.ceil(len(names) / across)
    headings = [literal(_LABELS.get(name, name)) for name in names]
    figure = make_subplots(
        down, across, subplot_titles=headings if across > 1 else None, vertical_spacing=0.3 / down
    )
    palette = colours(tables)
    for label, seeds in tables.items():
        shown = [(index, name) for index, name in enumerate(names) if any(name in table for table in seeds)]
        for index, name in shown:
            values = pd.concat([table[name] for table in seeds if name in table], axis=1).astype(float)
            # Seeds on a token budget end at different steps; the mean stops with the first.
            values = (
                values.loc[: min(table.index.max() for table in seeds if len(table))]
                if len(values)
                else values
            )
            smooth = values.rolling(window, center=True, min_periods=1).mean()
            smooth = smooth.iloc[:: math.ceil(longest / _MOST_POINTS)].dropna(how="all")
            place = {"row": index // across + 1, "col": index % across + 1}
            if len(seeds) > 1:
                figure.add_trace(
                    band(smooth.index, smooth.min(axis=1), smooth.max(axis=1), palette[label], label), **place
                )
            line = go.Scatter(
                x=list(smooth.index),
                y=list(smooth.mean(axis=1)),
                name=literal(label),
                mode="lines+markers" if longest <= _MOST_MARKERS else "lines",
                line={"color": palette[label], "width": 2},
                legendgroup=label,
                showlegend=index == shown[0][0],
                hovertemplate="%{y:.4g}",
            )
            figure.add_trace(line, **place)

    notes = [" and ".join(dict.fromkeys(map(setting_of, loaded)))]
    notes += ["bands span the seeds"] if any(len(seeds) > 1 for seeds in tables.values()) else ["one seed"]
    notes += [f"smoothed over {window} steps"] if window > 1 else []
    styled(figure, title, "; ".join(notes), height=160 + 240 * down)
    figure.update_annotations(font_size=13).update_xaxes(title_text="step", row=down)
    figure.update_xaxes(dtick=1 if longest <= 8 else None)
    if across == 1:
        return figure.update_yaxes(title_text=headings[0])
    return figure.update_layout(margin_t=116).update_yaxes(rangemode="tozero")


def lines(table: pd.DataFrame, *, title: str, y_title: str = "") -> go.Figure:
    """Each column of `table` against its index. A column named after a method has that method's colour."""
    figure, palette = go.Figure(), colours(map(str, table.columns))
    for label, series in table.sort_index().items():
        known = series.dropna()
        figure.add_scatter(
            x=list(known.index),
            y=list(known),
            name=literal(label),
            mode="lines+markers" if len(known) <= _MOST_MARKERS else "lines",
            line={"color": palette[str(label)], "width": 2},
            hovertemplate="%{y:.4g}",
        )
    styled(figure, title, "").update_xaxes(title_text=literal(table.index.name or ""))
    return figure.update_yaxes(title_text=literal(y_title))
