"""What a run chose to train on, the help that it gave, and the variants that it made."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup

from workbench.analysis.arms import evaluated_arms, run_names
from workbench.analysis.findings import setting_of
from workbench.analysis.visits import PREDICTED, calibration, visits
from workbench.core.problem import VARIANT_MARK
from workbench.runs.run import Run, Runs, load_runs
from workbench.views import text
from workbench.views.charts import Chart, chart
from workbench.views.curves import NO_STEPS, STEP_AXIS, Curves
from workbench.views.plot import charts_view
from workbench.views.responses import abridged, spread
from workbench.views.theme import GREY, PALETTE, colour, free_colours
from workbench.views.view import Stack, View

_MOST_CATEGORIES, _MOST_ROWS, _MOST_MARKS, _MOST_CHARACTERS, _STRETCHES = 8, 10, 8, 400, 12
_SHARE = {"percent": True, "zero": True}
_VISIT = "display: inline-block; margin: 1px 4px 1px 0; padding: 0 6px; border-radius: 4px; background: {}"
_SOLVED, _RESCUED, _FAILED = "#0a84d048", "#e69f0060", "#8883"
_KEY = (
    "A visit gives the unaided responses that were right. Blue has some; amber has none, but was rescued; "
    "grey has none."
)
_PREDICTS = {"predicted_success": "success", "predicted_credit": "mean |A|"}


def curriculum(runs: Runs) -> View:
    """What the first run sampled and predicted, beside every run's tied groups and held-out accuracy."""
    title, loaded = "What was sampled", load_runs(runs)
    if (table := _visits(loaded[0])).empty:
        return charts_view(title, NO_STEPS)
    stretch = table.step.groupby((table.step - 1) * _STRETCHES // table.step.max()).transform("mean")
    shares = pd.crosstab(stretch, table.category, normalize="index")
    series = [
        {"name": name, "colour": shade, "x": shares.index, "y": shares[name]}
        for name, shade in zip(shares, _other_colours(loaded), strict=False)
    ]
    charts = [
        chart(series, title=f"Problems of {loaded[0].name}", x=STEP_AXIS, y={"label": "share"} | _SHARE)
    ]
    charts += [_calibration(table, name) for name in PREDICTED if table.filter([name]).notna().any(axis=None)]
    charts += [Curves.of(loaded).chart("tied_share"), *_held_out(loaded)]
    return charts_view(title, _note(loaded), charts)


def guidance(runs: Runs) -> View:
    """The help that the first run gave failed groups, and whether their problems were later solved alone."""
    title, loaded = "Who got which help", load_runs(runs)
    tables = [_visits(run) for run in loaded]
    if (table := tables[0]).empty:
        return charts_view(title, NO_STEPS)
    failed = [own[own.success == 0] for own in tables]
    helped = failed[0].dropna(subset="help")
    if helped.empty:
        return charts_view(title, f"{_note(loaded)} No failed group was given help.")
    names, outcome = sorted(failed[0].category.unique()), helped.help.where(helped.rescued, "none worked")
    # Levels of one tier are counted together. Each row below gives its own.
    kinds = outcome.str.replace(r" \d+$", "", regex=True)
    counts = pd.crosstab(helped.category, kinds).sort_index(axis=1, key=lambda one: one == "none worked")
    shades = _other_colours(loaded)
    given = [(kind, next(shades), counts[kind]) for kind in counts]
    sets = [
        ("rescued", next(shades), helped[helped.rescued]),
        ("not rescued", GREY, helped[~helped.rescued]),
    ]
    for (label, _), own in list(zip(run_names(loaded), failed, strict=True))[1:2]:
        sets.append((f"failed under {label}", colour(label), own[own.step >= helped.step.min()]))
    later = [(name, shade, own.groupby("category").next_success.mean()) for name, shade, own in sets]
    charts = [
        _bars(given, names, "The help that gave a first success", {"label": "failed groups", "zero": True}),
        _bars(later, names, "Unaided, at the problem's next visit", {"label": "share correct"} | _SHARE),
    ]
    examples = helped[helped.rescued] if helped.rescued.any() else helped
    revisited = examples.dropna(subset="next_success")
    examples = (revisited if len(revisited) else examples).drop_duplicates("problem_id")
    rows = [
        _row([one.prompt, one.guidance, one.response], table[table.problem_id == one.problem_id])
        for _, one in examples.iloc[sorted(spread(range(len(examples)), _MOST_ROWS))].iterrows()
    ]
    note = (
        f"{_note(loaded)} Help rescued {helped.rescued.sum():,} of {len(helped):,} failed groups. Problems "
        "that help can rescue are easier to begin with, so the second chart shows no cause."
    )
    headings = ["Problem", "Its first help", "The response", "Each visit"]
    return Stack(charts_view(title, note, charts), _ledger(headings, rows))


def variants(runs: Runs) -> View:
    """The first run's trees of easier variants, with the success at each node."""
    title, loaded = "Trees of variants", load_runs(runs)
    if (table := _visits(loaded[0])).empty:
        return charts_view(title, NO_STEPS)
    paths = table.problem_id.str.split(VARIANT_MARK)
    table = table.assign(depth=paths.str.len() - 1, root=paths.str[0])
    if not table.depth.any():
        return charts_view(title, f"{_note(loaded)} It trained on no variant.")
    origins = table.root.map(table[table.depth == 0].groupby("root").category.first())
    means = table.pivot_table(index="depth", columns=origins.fillna("other"), values="success")
    series = [
        {"name": name, "colour": shade, "x": means.index, "y": means[name]}
        for name, shade in zip(means, _other_colours(loaded), strict=False)
    ]
    x, y = {"label": "depth in the tree", "whole": True}, {"label": "share correct"} | _SHARE
    largest = table.groupby("root").problem_id.nunique().nlargest(2).index
    rows = [
        _row([_indent(own.depth.iloc[0]) + own.prompt.iloc[0]], own)
        for _, own in table[table.root.isin(largest)].groupby("problem_id")
    ]
    charts = [chart(series, title="Success in training, by the root's category", x=x, y=y)]
    ledger = _ledger(["The two largest trees", "Each visit"], rows[: 4 * _MOST_ROWS])
    return Stack(charts_view(title, _note(loaded), charts), ledger)


def _visits(run: Run) -> pd.DataFrame:
    table = visits(run)
    common = table.category.isin(table.category.value_counts().index[:_MOST_CATEGORIES])
    return table.assign(category=table.category.replace("", "all").where(common, "other"))


def _other_colours(runs: list[Run]) -> Iterator[str]:
    return free_colours({colour(label) for label, _ in run_names(runs)})


def _note(runs: list[Run]) -> str:
    return f"{run_names(runs)[0][1]}, with {setting_of(runs[0])}."


def _calibration(table: pd.DataFrame, name: str) -> Chart:
    bins, what = calibration(table, name), _PREDICTS[name]
    ends = [0, max(bins.predicted.max(), bins.observed.max())]
    notes = [f"{count:,} groups" for count in bins.groups]
    series: list[dict[str, Any]] = [
        {"name": "", "colour": GREY, "dash": 2, "x": ends, "y": ends},
        {
            "name": "",
            "colour": PALETTE[0],
            "mark": "dots",
            "x": bins.predicted,
            "y": bins.observed,
            "notes": notes,
        },
    ]
    axes: Any = {"x": {"label": f"predicted {what}"}, "y": {"label": f"observed {what}"}}
    return chart(series, title="Predicted against observed, for what was chosen", **axes)


def _held_out(runs: list[Run]) -> Iterator[Chart]:
    series = [
        (arm.label, colour(arm.label), pd.concat(arm.evaluations).groupby("category").correct.mean())
        for arm in evaluated_arms(runs)
    ]
    if series and 1 < len(names := list(series[0][2].index)) <= _MOST_CATEGORIES:
        yield _bars(series, names, "Held-out pass@1", {"label": "share correct"} | _SHARE)


def _bars(series: list[tuple[str, str, pd.Series]], names: list[str], title: str, y: dict[str, Any]) -> Chart:
    bars = [
        {"name": name, "colour": shade, "mark": "bars", "x": [*range(len(names))], "y": values.reindex(names)}
        for name, shade, values in series
    ]
    return chart(bars, title=title, x={"names": names}, y=y)


def _ledger(headings: list[str], rows: list[list[Markup]]) -> View:
    return text.table(headings, rows) + text.paragraph(_KEY, style=text.MUTED)


def _indent(depth: int) -> str:
    return "   " * (depth - 1) + "└─ " if depth else ""


def _row(texts: list[str], history: pd.DataFrame) -> list[Markup]:
    marks = [
        text.span(
            f"step {visit.step}: {round(visit.success * visit.samples)}/{visit.samples}"
            + (f", then {visit.help}" if visit.rescued else ""),
            _VISIT.format(_SOLVED if visit.success else _RESCUED if visit.rescued else _FAILED),
        )
        for visit in history.iloc[sorted(spread(range(len(history)), _MOST_MARKS))].itertuples()
    ]
    return [
        *(text.span(abridged(words, _MOST_CHARACTERS), text.MONO) for words in texts),
        Markup(" ").join(marks),
    ]
