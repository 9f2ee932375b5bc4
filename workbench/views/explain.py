"""The parts of a method's notebook that are not curves: its source, its mechanism and its claim."""

import html
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from workbench.analysis.arms import evaluated_arms
from workbench.analysis.comparison import baseline_arm, has_results
from workbench.analysis.findings import findings, judge_claim, setting_of
from workbench.core.errors import WorkbenchError
from workbench.runs.run import Runs, load_runs
from workbench.views.charts import Charts, chart
from workbench.views.embedding import Html
from workbench.views.theme import PALETTE, colour

if TYPE_CHECKING:
    from workbench.core.method import Method


def source(method: "Method", *roles: str) -> Html:
    """The code of the method's own changes, or of its stages in `roles`, as it will run."""
    stages = [part for part in method.parts if (part.role in roles if roles else part.own)] or method.parts
    text = "\n\n".join(
        f"# {part.role}, from {part.owner}\n{part.source or repr(part.stage)}" for part in stages
    )
    card = method.card
    paper = card and f'<a href="{html.escape(card.link)}"><b>{html.escape(card.paper)}</b></a>'
    heading = f"<p>{paper}. Fidelity: {card.fidelity}.</p>" if card else ""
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
) -> Charts:
    """A figure with a slider over `values`. `draw(value)` gives each series' numbers, one per entry of `x`.

    Every position is computed now, so the slider works without a kernel. Text in `x` gives bars.
    """
    values, x = list(values), x.tolist() if hasattr(x, "tolist") else list(x)
    frames = [{str(label): _numbers(series) for label, series in draw(value).items()} for value in values]
    for label, series in (item for frame in frames for item in frame.items()):
        if len(series) != len(x):
            raise WorkbenchError(f"The series {label!r} has {len(series)} numbers, but x has {len(x)}.")
    bars = isinstance(x[0], str)
    everything = np.array([0, *(y for frame in frames for series in frame.values() for y in series)])
    axes: Any = {
        "x": {"label": x_title, "names": x if bars else None},
        "y": {"label": y_title, "range": [np.nanmin(everything), np.nanmax(everything)]},
    }
    shape = {"x": list(range(len(x))) if bars else x, "mark": "bars" if bars else "line"}

    def series_of(frame: dict[str, list[float]]) -> Iterator[dict[str, Any]]:
        for index, (label, y) in enumerate(frame.items()):
            # Series beside grpo are methods, and keep the colours that they have elsewhere.
            own = colour(label) if "grpo" in frame else PALETTE[index % len(PALETTE)]
            yield {"name": label, "colour": own, "dash": index % 2, "y": y, **shape}

    control = {
        "name": name,
        "labels": list(map(str, values)),
        "start": values.index(start) if start in values else 0,
    }
    note = "Computed by the method's own stages, with no model."
    return Charts(title, note, [[chart(series_of(frame), **axes)] for frame in frames], control)


def _numbers(series: Any) -> list[float]:
    return [float(value) for value in (series.tolist() if hasattr(series, "tolist") else series)]


def claim(runs: Runs) -> Html:
    """What the runs say about the first one's claim, and about pass@1."""
    loaded = load_runs(runs)
    found = evaluated_arms(loaded)
    if not has_results(found):
        return Html("<p>No run has finished yet.</p>", "No run has finished yet.")
    first, *rest = (arm for arm in found if not arm.untrained)
    judged = judge_claim(first, found)
    others = findings(found, rest[0] if len(rest) == 1 else baseline_arm(found, None))
    sentences = [judged.sentence, *others] if judged else others
    heading = f"Measured with {setting_of(loaded[0])}, with 95% intervals in brackets:"
    items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in sentences)
    return Html(f"<p>{html.escape(heading)}</p><ul>{items}</ul>", "\n".join([heading, *sentences]))
