"""Figures for a paper: one column wide, as PDF and SVG, each beside the CSV of exactly what it draws."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator, PercentFormatter, StrMethodFormatter

from workbench.analysis.arms import arms
from workbench.analysis.findings import name_of
from workbench.analysis.seeds import COSTS, pass_curves
from workbench.core.files import atomic, write_text
from workbench.views.curves import Curves
from workbench.views.formats import as_csv
from workbench.views.responses import shortened
from workbench.views.section import Section
from workbench.views.theme import colour, styles

_COLUMN_INCHES, _PLOT_INCHES = 3.3, 2.1
_DASHES = ("-", "--", ":", "-.")
_LONGEST_NAME = 26
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
    "text.parse_math": False,
}
_OVER_TRAINING = {
    "entropy": "Entropy (nats per token)",
    "length": "Length (tokens)",
    "accuracy": "Training accuracy",
}


def write_figures(section: Section, folder: Path, prefix: str) -> None:
    # A user's own matplotlibrc may hand text to LaTeX.
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        for name, figure, table in _figures(section):
            write_text(folder / f"{prefix}{name}.csv", as_csv(table))
            for kind, undated in (("pdf", "CreationDate"), ("svg", "Date")):
                with atomic(folder / f"{prefix}{name}.{kind}") as scratch:
                    figure.savefig(scratch, format=kind, metadata={undated: None})


def _figures(section: Section) -> Iterator[tuple[str, Figure, pd.DataFrame]]:
    if section.base and section.verdicts:
        table = _differences(section)
        yield "differences", _forest(table, name_of(section.base)), table
    if section.base and (table := pass_curves(section.found)).k.max() > 1:
        yield "pass_at_k", _lines(table, "k", "pass@k", "k (samples per problem)", "pass@k"), table
    for cost, words in COSTS.items():
        if (table := section.costs)[cost].max() > 0:
            table = table[["method", "seed", "point", cost, "pass@1"]]
            yield (
                f"accuracy_by_{cost}",
                _lines(table, cost, "pass@1", words.capitalize(), "Held-out pass@1"),
                table,
            )
    curves, found = Curves.of(section.runs), arms(section.runs)
    for name, words in _OVER_TRAINING.items():
        parts = [
            values.rename(name)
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


def _differences(section: Section) -> pd.DataFrame:
    """Each seed against the baseline's mean, with the method's own mean and interval."""
    results = section.results[section.results.metric == "pass@1"].set_index("method")
    seeds = section.seeds[["method", "seed", "pass@1"]]
    seeds = seeds.assign(seed_difference=seeds["pass@1"] - results["mean"][results.baseline.iloc[0]])
    judged = results[["baseline", "difference", "difference_low", "difference_high", "verdict"]]
    shown = seeds.join(judged, on="method")
    return shown[shown.verdict.notna() | (shown.method == shown.baseline)]


def _forest(table: pd.DataFrame, against: str) -> Figure:
    methods = list(table.groupby("method", sort=False))
    figure = Figure((_COLUMN_INCHES, 0.6 + 0.22 * len(methods)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvline(0, color="black", linewidth=0.6)
    for place, (label, own) in enumerate(methods):
        mean, low, high = (100 * own[f"difference{end}"].iloc[0] for end in ("", "_low", "_high"))
        axes.plot(
            100 * own.seed_difference, [place + 0.27] * len(own), "|", color=colour(label), markersize=3.5
        )
        axes.plot([low, high], [place] * 2, color=colour(label), linewidth=1.2)
        axes.plot(mean, place, "o", color=colour(label), markersize=3.5)
    axes.set_yticks(range(len(methods)), [shortened(label, _LONGEST_NAME) for label, _ in methods])
    axes.set_ylim(len(methods) - 0.4, -0.6)
    figure.supxlabel(f"pass@1 against {shortened(against, _LONGEST_NAME)} (points)", fontsize=8)
    return figure


def _lines(table: pd.DataFrame, x: str, y: str, x_words: str, y_words: str) -> Figure:
    """Thin lines are seeds, and thick ones their means."""
    start, handles = styles(table.method), {}
    columns = 3 if max(map(len, start)) <= 14 else 2 if max(map(len, start)) <= 23 else 1
    figure = Figure((_COLUMN_INCHES, _PLOT_INCHES + 0.15 * -(-len(start) // columns)), layout="constrained")
    axes = figure.add_subplot()
    for label, own in table.groupby("method", sort=False):
        style = {"color": start[label]["colour"], "linestyle": _DASHES[start[label]["dash"]]}
        for _, seed in own.groupby("seed"):
            axes.plot(seed[x], seed[y], linewidth=0.35, alpha=0.4, **style)
        mean = own.groupby(own.get("point", own[x]).to_numpy())[[x, y]].mean()
        (handles[label],) = axes.plot(mean[x], mean[y], linewidth=1.3, zorder=3, **style)
    axes.set(xlabel=x_words, ylabel=y_words)
    if x == "k":
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if x == "tokens" else StrMethodFormatter("{x:g}"))
    if y.startswith("pass@") or y == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    names = [shortened(label, 2 * _LONGEST_NAME) for label in handles]
    figure.legend(
        list(handles.values()),
        names,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        columnspacing=1,
    )
    return figure
