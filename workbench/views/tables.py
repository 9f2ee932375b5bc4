"""A report's tables, as text that HTML, Markdown and LaTeX all set."""

import math
from typing import Any, NamedTuple

import pandas as pd

from workbench.analysis.estimators import optional_means
from workbench.analysis.findings import amount, span
from workbench.analysis.intervals import MOST_SEEDS
from workbench.analysis.metrics import is_share, metric_named
from workbench.core.progress import counted


class Cell(NamedTuple):
    value: str
    interval: str = ""
    verdict: str = ""

    def __str__(self) -> str:
        value = f"{self.value} ({self.interval})" if self.interval else self.value
        return ", ".join(filter(None, [value, self.verdict]))


class Table(NamedTuple):
    """Each row begins with a method's name."""

    heading: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""


def verdict_table(results: pd.DataFrame, metric: str, against: str) -> Table:
    rows, greedy = [], {row.method: row for row in results[results.metric == "greedy"].itertuples()}
    heading, unit = (f"{metric} (%)", " in points,") if is_share(metric) else (metric, "")
    columns = ["Method", "Seeds", heading, "Difference", "Verdict", "Detectable", "Seeds to settle"]
    for row in results[results.metric == metric].itertuples():
        cells = [Cell(row.method), Cell(str(row.seeds)), _level(row)]
        if isinstance(row.verdict, str):
            difference = _difference(row)
            cells += [difference._replace(verdict=""), Cell("", verdict=difference.verdict)]
            cells += [Cell(amount(row.detectable, metric).strip("?")), Cell(_seeds(row.seeds_needed))]
        elif row.method == row.baseline:
            cells += [Cell(""), Cell("", verdict="baseline")]
        cells += [Cell("")] * (len(columns) - len(cells))
        rows.append(cells + ([_level(greedy[row.method])] if greedy else []))
    margin = amount(results[results.metric == metric].margin.max(), metric)
    note = (
        f"Intervals are 95%, over problems and seeds. Differences are{unit} paired over problems, and "
        "widened for the number of methods. Results are from the last step, unless validation chose one. "
        f"Equivalent is within {margin} either way. A detectable difference gets a verdict four times in "
        "five. The seeds to settle are each method's total, were the observed difference the true one."
    )
    return Table(f"Verdicts against {against}", columns + ["Greedy (%)"] * bool(greedy), rows, note)


def equal_steps_table(results: pd.DataFrame, against: str) -> Table:
    if results.empty:
        return Table("", [], [])
    rows = [
        [Cell(label), Cell(str(own.step.iloc[0])), *map(_difference, own.itertuples())]
        for label, own in results.groupby("method", sort=False)
    ]
    method, *metrics = _headings(results, "points")
    note = "Each is taken at the last step at which it and the baseline were both evaluated."
    return Table(f"Differences from {against} at equal steps", [method, "Step", *metrics], rows, note)


def results_table(results: pd.DataFrame, seeds: pd.DataFrame) -> Table:
    formats = {
        "steps": ("Steps", "{:,.0f}"),
        "tokens": ("Tokens", "{:,.0f}"),
        "seconds": ("Time (s)", "{:,.0f}"),
    }
    spent = seeds.groupby("method")[[name for name in formats if name in seeds]].mean()
    rows = [
        [Cell(label), *map(_level, own.itertuples())]
        + [
            Cell("" if math.isnan(mean) else formats[name][1].format(mean))
            for name, mean in spent.loc[label].items()
        ]
        for label, own in results.groupby("method", sort=False)
    ]
    return Table("Held-out results", [*_headings(results, "%"), *(formats[name][0] for name in spent)], rows)


def differences_table(results: pd.DataFrame, leading: str | None, against: str) -> Table:
    compared = results.dropna(subset="verdict").method
    others = results[(results.metric != leading) & results.method.isin(compared)]
    rows = [
        [Cell(label), *map(_difference, own.itertuples())]
        for label, own in others.groupby("method", sort=False)
    ]
    note = "Each column is corrected for the number of methods, but not for the number of columns."
    return Table(f"Differences from {against} in the other metrics", _headings(others, "points"), rows, note)


def tasks_table(results: pd.DataFrame, against: str) -> Table:
    rows = []
    for row in results.itertuples():
        difference = _difference(row) if isinstance(row.verdict, str) else Cell("")
        rows.append(
            [
                Cell(row.method),
                Cell(f"{row.task}, {counted(row.problems, 'problem')}"),
                _level(row),
                difference,
            ]
        )
    note = "Corrected for the number of methods and of tasks. In the other tables, each problem counts alike."
    return Table("Task by task", ["Method", "Task", "pass@1 (%)", f"Difference from {against}"], rows, note)


def categories_table(results: pd.DataFrame, against: str) -> Table:
    def cell(row: Any) -> Cell:
        return _level(row)._replace(verdict=row.verdict if row.verdict in ("better", "worse") else "")

    if results.empty:
        return Table("", [], [])
    rows = [
        [Cell(label), *map(cell, own.itertuples())] for label, own in results.groupby("method", sort=False)
    ]
    sizes = results.groupby("category", sort=False).problems.first()
    columns = [f"{name or 'none'} ({counted(count, 'problem')})" for name, count in sizes.items()]
    note = f"Verdicts are against {against}, corrected for the number of methods and of categories."
    return Table(
        "pass@1 (%) by category", ["Method", *columns], rows, f"{note} The others show no difference."
    )


def searches_table(points: dict[str, pd.DataFrame]) -> Table:
    """`points` has each method's. Of a strategy, only the costliest sizes and the method's own are given."""
    rows = []
    for label, own in points.items():
        costliest = own.spent_tokens >= 0.95 * own.groupby("strategy").spent_tokens.transform("max")
        for row in own[own.own | costliest].assign(metric="pass@1").itertuples():
            cells = [f"{row.strategy}, {row.size:g}" + " (its own)" * row.own, f"{row.spent_tokens:,.0f}"]
            cells += [f"{row.scorer_calls:,.1f}"]
            plain = [Cell(amount(value, "pass@1")) for value in (row.vote, row.ceiling)]
            lead = _difference(row) if isinstance(row.verdict, str) else Cell("")
            rows.append([Cell(label), *map(Cell, cells), _level(row), *plain, lead])
    columns = [
        "Method",
        "Strategy, size",
        "Tokens",
        "Scorer calls",
        "Accuracy (%)",
        "Vote (%)",
        "Ceiling (%)",
    ]
    note = (
        "Costs are per answer. The vote and the pass@k ceiling get as many tokens in plain samples of the "
        "same model. Leads are corrected for the number of a method's strategies and sizes."
    )
    return Table("Search at test time", [*columns, "Lead over the vote (points)"], rows, note)


def efficiency_table(seeds: pd.DataFrame, reach: pd.DataFrame, target: float, against: str) -> Table:
    """Without rows in `reach`, only the tied groups."""
    tied = {"tied_share": "Tied as sampled (%)", "trained_tied_share": "Tied as trained (%)"}
    shares = seeds.set_index("method").filter(tied).dropna(how="all")
    rows = []
    for label, own in shares.groupby("method", sort=False):
        cells = [_cell("tied_share", *own[name].agg(["mean", "min", "max"]), signed=False) for name in own]
        cells = cells if len(own) > 1 else [cell._replace(interval="") for cell in cells]
        if label in reach.index:
            tokens, each = reach.loc[label]
            there = sorted(filter(math.isfinite, each))
            ends = " to ".join(dict.fromkeys(map(_tokens, there[:1] + there[-1:])))
            cells += [Cell(_tokens(tokens)), Cell(f"{len(there)} of {len(each)}", ends)]
        rows.append([Cell(label), *cells] + [Cell("")] * 2 * (len(reach) > 0 and label not in reach.index))
    columns, note = ["Method", *map(tied.__getitem__, shares)], "Brackets span the seeds."
    if len(reach):
        columns += [f"Tokens to reach {amount(target, 'pass@1')}%", "Seeds that reach it"]
        note += (
            f" The target is the final pass@1 of {against}. Tokens include discarded ones, and are read "
            "where the mean curve first meets it. Noise makes a first crossing early, for the baseline too, "
            "and these figures carry no verdict."
        )
    return Table("Tied groups" + " and cost" * (len(reach) > 0), columns, rows, note)


def _tokens(count: float) -> str:
    return "not reached" if math.isinf(count) else f"{float(f'{count:.3g}'):,.0f}"


def trials_table(tuning: pd.DataFrame) -> Table:
    rows = []
    for label, own in tuning.groupby("method", sort=False):
        scores = {
            row.tried: "failed" if pd.isna(row.validation) else amount(row.validation, row.metric)
            for row in own.itertuples()
        }
        chosen = [row.tried + ", at the grid's edge" * row.at_edge for row in own[own.chosen].itertuples()]
        tried = "; ".join(f"{values}: {score}" for values, score in scores.items())
        name = own.tried.iloc[0].partition("=")[0]
        short = tried.replace(f"{name}=", "") if tried.count("=") == len(scores) else tried
        rows.append([Cell(label), Cell("; ".join(chosen) or "none"), Cell(short)])
    metrics = " or ".join(name + " (%)" * is_share(name) for name in tuning.metric.unique())
    seeds = " or ".join(tuning.seed.unique())
    note = f"Chosen on validation problems, by the mean over seed {seeds}, which the results do not use."
    return Table("Tuning", ["Method", "Chosen", f"Validation {metrics} of each trial"], rows, note)


def _headings(results: pd.DataFrame, share: str) -> list[str]:
    return [
        "Method",
        *(
            f"{name} ({share if is_share(name) else metric_named(name).unit or 'mean'})"
            for name in results.metric.unique()
        ),
    ]


def _level(row: Any) -> Cell:
    return _cell(row.metric, row.mean, row.low, row.high, signed=False)


def _difference(row: Any) -> Cell:
    cell = _cell(row.metric, row.difference, row.difference_low, row.difference_high, signed=True)
    return cell if math.isnan(row.difference) else cell._replace(verdict=row.verdict)


def _cell(metric: str, value: float, low: float, high: float, *, signed: bool) -> Cell:
    if math.isnan(value) and metric in optional_means():  # It does not apply to this method.
        return Cell("")
    return Cell(amount(value, metric, signed=signed), span(low, high, metric, signed=signed))


def _seeds(count: float) -> str:
    return "" if math.isnan(count) else f"over {MOST_SEEDS}" if math.isinf(count) else f"{count:.0f}"
