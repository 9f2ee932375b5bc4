"""pass@k of trained models against the untrained one."""

import plotly.graph_objects as go

from workbench.analysis.arms import UNTRAINED
from workbench.analysis.comparison import pass_at_k_curves
from workbench.analysis.findings import setting_of
from workbench.runs.run import Runs, load_runs
from workbench.views.theme import band, colours, empty, literal, styled

_TITLE = "Held-out pass@k"


def pass_at_k(runs: Runs) -> go.Figure:
    """Unbiased pass@k at the end of training, with 95% intervals over problems and seeds."""
    loaded = load_runs(runs)
    curves = pass_at_k_curves(loaded)
    if curves.empty:
        return empty(_TITLE, "Nothing has been evaluated yet.")
    figure, palette = go.Figure(), colours(curves.method)
    for label, curve in curves.groupby("method", sort=False):
        if len(curve) > 1:
            figure.add_trace(band(curve.k, curve.low, curve.high, palette[label], label))
        bars = {"array": list(curve.high - curve["mean"]), "arrayminus": list(curve["mean"] - curve.low)}
        figure.add_scatter(
            x=list(curve.k),
            y=list(curve["mean"]),
            customdata=curve[["low", "high"]].to_numpy().tolist(),
            error_y=bars if len(curve) == 1 else None,
            name=literal(label),
            mode="lines+markers",
            line={"color": palette[label], "width": 2, "dash": "dash" if label == UNTRAINED else "solid"},
            legendgroup=label,
            hovertemplate="%{y:.1%} (%{customdata[0]:.1%} to %{customdata[1]:.1%})",
        )
    over = (
        "problems and seeds" if curves.seeds.min() > 1 else "problems, and over seeds where there are several"
    )
    over = "problems (one seed)" if curves.seeds.max() == 1 else over
    styled(figure, _TITLE, f"{setting_of(loaded[0])}; 95% intervals over {over}")
    figure.update_xaxes(type="log", tickvals=sorted(set(curves.k)), title_text="k (samples per problem)")
    return figure.update_yaxes(tickformat=".0%", title_text="problems solved")
