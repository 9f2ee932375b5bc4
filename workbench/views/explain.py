"""The parts of a method's notebook that are not curves: its source, its mechanism and its claim."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from workbench.analysis.arms import evaluated_arms
from workbench.analysis.comparison import baseline_arm
from workbench.analysis.findings import claim_sentence, findings, setting_of
from workbench.errors import WorkbenchError
from workbench.runs.run import Runs, load_runs
from workbench.views.embedding import Html
from workbench.views.theme import PALETTE, colours, literal, styled

if TYPE_CHECKING:
    from workbench.training.method import Method


def source(method: "Method", *roles: str) -> Html:
    """The code of the method's own changes, or of its stages in `roles`, as it will run."""
    stages = [part for part in method.parts if (part.role in roles if roles else part.own)] or method.parts
    text = "\n\n".join(
        f"# {part.role}, from {part.owner}\n{part.source or repr(part.stage)}" for part in stages
    )
    card = method.card
    heading = f"<p><b>{html.escape(card.paper)}</b>. Fidelity: {card.fidelity}.</p>" if card else ""
    # JupyterLab styles the class `highlight` to suit its theme.
    return Html(heading + highlight(text, PythonLexer(), HtmlFormatter(cssclass="highlight")), text)


def slider(
    draw: Callable[[Any], Mapping[str, Any]],
    values: Sequence[Any],
    *,
    name: str,
    x: Sequence[Any],
    title: str,
    x_title: str = "",
    y_title: str = "",
    start: Any = None,
) -> go.Figure:
    """A figure with a slider over `values`. `draw(value)` gives each series' numbers, one per entry of `x`.

    Every position is computed now, so the slider works without a kernel. Text in `x` gives bars.
    """
    values, x = list(values), x.tolist() if hasattr(x, "tolist") else list(x)
    frames = [{label: _numbers(series) for label, series in draw(value).items()} for value in values]
    active = values.index(start) if start in values else 0
    figure, bars = go.Figure(), isinstance(x[0], str)
    for index, (label, series) in enumerate(frames[active].items()):
        if len(series) != len(x):
            raise WorkbenchError(f"The series {label!r} has {len(series)} numbers, but x has {len(x)}.")
        shared = {"y": series, "name": literal(label), "hovertemplate": "%{y:.3g}"}
        # Series beside grpo are methods, and keep the colours that they have elsewhere.
        colour = colours(frames[active])[label] if "grpo" in frames[active] else PALETTE[index % len(PALETTE)]
        if bars:
            figure.add_bar(x=list(range(len(x))), marker_color=colour, **shared)
        else:
            figure.add_scatter(
                x=x, mode="lines", line={"color": colour, "dash": "dash" if index % 2 else "solid"}, **shared
            )
    steps = [
        {"label": literal(value), "method": "restyle", "args": [{"y": list(frame.values())}]}
        for value, frame in zip(values, frames, strict=True)
    ]
    everything = np.array([[0.0] * len(x), *(series for frame in frames for series in frame.values())])
    low, high = np.nanmin(everything), np.nanmax(everything)
    margin = 0.06 * (high - low) or 1
    styled(figure, title, "computed by the method's own stages, with no model", height=460)
    if bars:
        figure.update_xaxes(
            tickvals=list(range(len(x))), ticktext=[literal(label) for label in x], showgrid=False
        )
    figure.update_xaxes(title_text=literal(x_title))
    figure.update_yaxes(title_text=literal(y_title), range=[low - margin, high + margin])
    control = {
        "active": active,
        "steps": steps,
        "currentvalue": {"prefix": f"{literal(name)} = "},
        "pad": {"t": 56},
    }
    return figure.update_layout(sliders=[control])


def _numbers(series: Any) -> list[float]:
    return [float(value) for value in (series.tolist() if hasattr(series, "tolist") else series)]


def claim(runs: Runs) -> Html:
    """What the runs say about the first one's claim, and about pass@1."""
    loaded = load_runs(runs)
    found = evaluated_arms(loaded)
    if len(found) < 2:
        return Html("<p>No run has finished yet.</p>", "No run has finished yet.")
    stated = claim_sentence(found[1], found)
    others = findings(found, found[2] if len(found) == 3 else baseline_arm(found, None))
    sentences = [stated, *others] if stated else others
    heading = f"Measured with {setting_of(loaded[0])}, with 95% intervals in brackets:"
    items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in sentences)
    return Html(f"<p>{html.escape(heading)}</p><ul>{items}</ul>", "\n".join([heading, *sentences]))
