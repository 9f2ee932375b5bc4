"""Figures for a paper: one column wide, as PDF and SVG, each beside the CSV of exactly what it draws."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.analysis.arms import arms
from workbench.analysis.comparison import seed_differences
from workbench.analysis.findings import name_of
from workbench.analysis.metrics import is_share
from workbench.analysis.seeds import COSTS, pass_curves
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, write_text
from workbench.views.charts import Chart, chart, has_rows
from workbench.views.curves import Curves
from workbench.views.embedding import plain
from workbench.views.formats import as_csv
from workbench.views.grid import Figure, figure_of, legend_rows
from workbench.views.outcomes import forest_chart
from workbench.views.responses import shortened
from workbench.views.section import Section
from workbench.views.theme import colour

# In pixels, of which an inch has 96: 3.3 inches, and 8 points.
_COLUMN, _TYPE = 317, 10.7
_LONGEST_NAME, _LEGEND_CHARACTERS, _LEGEND_ROW = 26, 52, 19
_OVER_TRAINING = {
    "entropy": "Entropy (nats per token)",
    "length": "Length (tokens)",
    "accuracy": "Training accuracy",
}


def check_browser() -> None:
    from choreographer.browsers import Chromium

    if not (os.environ.get("BROWSER_PATH") or Chromium.find_browser(skip_local=False)):
        raise WorkbenchError(
            "Figures are written by Chrome or Chromium, and neither was found. Install one, run "
            "`plotly_get_chrome`, or name one in BROWSER_PATH."
        )


def write_figures(section: Section, folder: Path, prefix: str) -> None:
    figures: dict[Path, Figure] = {}
    for name, drawn, table in _figures(section):
        write_text(folder / f"{prefix}{name}.csv", as_csv(table))
        figures |= {folder / f"{prefix}{name}.{kind}": _for_paper(drawn) for kind in ("pdf", "svg")}
    write_images(figures)


def write_images(figures: Mapping[Path, Figure]) -> None:
    """Write each figure in the format that its path names."""
    import kaleido

    with ExitStack() as files:
        orders: list[Any] = [
            {
                "fig": plain(figure, 6),
                "path": files.enter_context(atomic(path)),
                "opts": {
                    "format": path.suffix[1:],
                    **{key: figure["layout"][key] for key in ("width", "height")},
                },
            }
            for path, figure in figures.items()
        ]
        if orders:
            # MathJax would be fetched from the network.
            kaleido.write_fig_from_object_sync(orders, kopts={"mathjax": False}, cancel_on_error=True)


def _for_paper(drawn: Chart) -> Figure:
    figure = figure_of([drawn])
    layout, names = figure["layout"], [trace["name"] for trace in figure["data"] if trace["showlegend"]]
    below = 40 + _LEGEND_ROW * legend_rows(names, _LEGEND_CHARACTERS)
    layout |= {
        "width": _COLUMN,
        "height": below + 8 + (22 * len(drawn["y"]["names"]) if has_rows(drawn) else 160),
        "margin": {"l": 44, "r": 10, "t": 8, "b": below},
        "font": {"color": "black", "size": _TYPE, "family": "sans-serif"},
        "paper_bgcolor": "white",
    }
    for axis in ("xaxis", "yaxis"):
        layout[axis]["automargin"] = True
        layout[axis]["title"]["font"]["size"] = _TYPE
    layout["legend"] |= {"maxheight": below, "xref": "container"}
    return figure


def _figures(section: Section) -> Iterator[tuple[str, Chart, pd.DataFrame]]:
    if (metric := section.metric) and section.base:
        yield from _of_results(section, metric, name_of(section.base))
    curves, found = Curves.of(section.runs), arms(section.runs)
    for name, words in _OVER_TRAINING.items():
        parts = [
            (curves.smoothed(values.to_frame()).iloc[:, 0])
            .rename(name)
            .rename_axis("step")
            .reset_index()
            .assign(method=arm.label, seed=run.settings.seed)
            for arm in found
            for run, (_, values) in zip(
                (run for run in arm.runs if run.last_step),
                curves.values(arm.label, name).items(),
                strict=False,
            )
        ]
        if parts and len(table := pd.concat(parts)[["method", "seed", "step", name]]):
            steps = "Step" + f" (mean of {curves.window})" * (curves.window > 1)
            yield f"{name}_in_training", _lines(table, "step", name, steps, words), table


def _of_results(section: Section, metric: str, against: str) -> Iterator[tuple[str, Chart, pd.DataFrame]]:
    if section.verdicts:
        table = _differences(section, metric)
        yield "differences", _forest(section.results, table, metric, against), table
    if metric == "pass@1" and (table := pass_curves(section.found)).k.max() > 1:
        yield "pass_at_k", _lines(table, "k", "pass@k", "k (samples per problem)", "pass@k"), table
    for cost, words in COSTS.items():
        if (table := section.costs)[cost].max() > 0:
            table = table[["method", "seed", "point", cost, metric]]
            yield (
                f"accuracy_by_{cost}",
                _lines(table, cost, metric, words.capitalize(), f"Held-out {metric}"),
                table,
            )


def _differences(section: Section, metric: str) -> pd.DataFrame:
    """Each seed against the baseline's mean, or its run on that build, with the method's own interval."""
    results = section.results[section.results.metric == metric].set_index("method")
    seeds = section.seeds[["method", "seed", metric]]
    assert section.base is not None
    by_seed = pd.concat(seed_differences(arm, section.base, metric) for arm in section.found)
    seeds = seeds.assign(seed_difference=by_seed.to_numpy())
    judged = results[["baseline", "difference", "difference_low", "difference_high", "verdict"]]
    shown = seeds.join(judged, on="method")
    return shown[shown.verdict.notna() | (shown.method == shown.baseline)]


def _forest(results: pd.DataFrame, table: pd.DataFrame, metric: str, against: str) -> Chart:
    drawn = forest_chart(results, metric)
    scale, unit = (100, " (points)") if is_share(metric) else (1, "")
    rows = [*drawn["y"]["names"], table.baseline.iloc[0]]
    seeds = [
        {"name": "", "colour": colour(label), "mark": "seeds"}
        | {"x": scale * own.seed_difference, "y": [rows.index(label) + 0.3] * len(own)}
        for label, own in table.groupby("method", sort=False)
    ]
    return chart(
        [*drawn["series"], *seeds],
        x={"label": f"{metric} against {shortened(against, _LONGEST_NAME)}{unit}", "zero": True},
        y={"names": [shortened(label, _LONGEST_NAME) for label in rows]},
    )


def _lines(table: pd.DataFrame, x: str, y: str, x_words: str, y_words: str) -> Chart:
    """Thin lines are seeds, and thick ones their means."""
    series = []
    for label, own in table.groupby("method", sort=False):
        start = {"name": shortened(label, 2 * _LONGEST_NAME), "colour": colour(label)}
        series += [start | {"x": seed[x], "y": seed[y], "mark": "thin"} for _, seed in own.groupby("seed")]
        mean = own.groupby(own.get("point", own[x]).to_numpy())[[x, y]].mean()
        series.append(start | {"x": mean[x], "y": mean[y]})
    return chart(
        series, x={"label": x_words, "log": 2 * (x == "k")}, y={"label": y_words, "percent": is_share(y)}
    )
