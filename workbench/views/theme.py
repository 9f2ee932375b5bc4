"""One look for every figure."""

import html
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go

from workbench.analysis.arms import UNTRAINED

# Okabe and Ito's colour-blind-safe set, with two of Tol's.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933")
GREY = "#80868b"
_GRID = "rgba(128,128,128,0.18)"


def colours(labels: Iterable[str]) -> dict[str, str]:
    """A method keeps its colour from figure to figure, unless another in the same figure has taken it."""
    chosen = {UNTRAINED: GREY, "grpo": PALETTE[0]}
    others = PALETTE[1:]
    for label in sorted(set(labels) - chosen.keys()):
        start = zlib.crc32(label.encode()) % len(others)
        in_turn = others[start:] + others[:start]
        chosen[label] = next((colour for colour in in_turn if colour not in chosen.values()), in_turn[0])
    return chosen


def literal(text: object) -> str:
    """Plotly reads tags in labels, and JupyterLab reads dollars as maths."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def band(x: Sequence[Any], low: Sequence[Any], high: Sequence[Any], colour: str, label: str) -> go.Scatter:
    return go.Scatter(
        x=[*x, *list(x)[::-1]],
        y=[*high, *list(low)[::-1]],
        mode="lines",
        fill="toself",
        fillcolor=colour,
        opacity=0.12,
        line={"width": 0},
        legendgroup=label,
        showlegend=False,
        hoverinfo="skip",
    )


def styled(figure: go.Figure, title: str, subtitle: str, height: int = 400) -> go.Figure:
    figure.update_layout(
        template="none",
        title={
            "text": literal(title),
            "subtitle": {"text": literal(subtitle), "font": {"size": 12}},
            "x": 0.01,
        },
        font={"family": "system-ui, sans-serif", "size": 13, "color": "#30343a"},
        height=height,
        margin={"l": 76, "r": 20, "t": 84, "b": 52},
        hovermode="x unified",
        showlegend=True,
        paper_bgcolor="white",
        plot_bgcolor="white",
    )
    figure.update_xaxes(gridcolor=_GRID, zeroline=False, automargin=True, title_font_size=13)
    figure.update_yaxes(
        gridcolor=_GRID, zerolinecolor="rgba(128,128,128,0.5)", automargin=True, title_font_size=13
    )
    return figure.update_xaxes(title_standoff=8).update_yaxes(title_standoff=14, exponentformat="none")


def empty(title: str, reason: str) -> go.Figure:
    return (
        styled(go.Figure(), title, reason, height=120).update_xaxes(visible=False).update_yaxes(visible=False)
    )
