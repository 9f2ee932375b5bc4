"""The forest plot of differences from a baseline, and accuracy against what it cost."""

import pandas as pd

from workbench.analysis.arms import Arm, evaluated_arms
from workbench.analysis.comparison import baseline_arm, has_results, leading_metric, results_of
from workbench.analysis.findings import name_of, setting_of
from workbench.analysis.metrics import is_share, metric_named
from workbench.analysis.seeds import COSTS, cost_curves
from workbench.runs.run import Runs, load_runs
from workbench.views.charts import Chart, chart
from workbench.views.plot import charts_view
from workbench.views.theme import colour, styles
from workbench.views.view import View

_NOTHING = "No run has finished with an evaluation yet."


def forest(runs: Runs, baseline: str | None = None) -> View:
    """Each method's difference from the baseline in pass@1 and pass@k, with its verdict's interval."""
    found = evaluated_arms(load_runs(runs))
    if not has_results(found):
        return charts_view("Differences", _NOTHING)
    base = baseline_arm(found, baseline)
    return forest_of(results_of(found, base), leading_metric(found), base)


def forest_of(results: pd.DataFrame, leading: str | None, base: Arm) -> View:
    judged = results.dropna(subset="verdict").metric.unique()
    metrics = [name for name in judged if name == leading or name.startswith("pass@")]
    note = f"With {setting_of(base.runs[0])}. The 95% intervals of each panel hold together."
    charts = [forest_chart(results, name) for name in metrics]
    return charts_view(f"Better or worse than {name_of(base)}?", note, charts)


def forest_chart(results: pd.DataFrame, metric: str) -> Chart:
    rows = results[results.metric == metric].dropna(subset="verdict")
    scale, unit = (100, "points") if is_share(metric) else (1, metric)
    series = [
        {"name": "", "colour": colour(row.method), "mark": "dots", "y": [place], "notes": [row.verdict]}
        | {
            "x": [scale * row.difference],
            "low": [scale * row.difference_low],
            "high": [scale * row.difference_high],
        }
        for place, row in enumerate(rows.itertuples())
    ]
    x = {"label": f"{unit} above {rows.baseline.iloc[0]}", "zero": True}
    return chart(series, title=metric, x=x, y={"names": list(rows.method)})


def cost(runs: Runs) -> View:
    """Held-out pass@1 against steps, all generated tokens, and training time."""
    return cost_of(cost_curves(evaluated_arms(load_runs(runs))))


def cost_chart(curves: pd.DataFrame, cost: str) -> Chart:
    start, series = styles(curves.method), []
    metric = metric_named(curves.columns[-1])
    for label, own in curves.groupby("method", sort=False):
        points, scores = own.groupby("point"), own.groupby("point")[metric.name]
        band = {"low": scores.min(), "high": scores.max()} if own.seed.nunique() > 1 else {}
        series.append(start[label] | {"x": points[cost].mean(), "y": scores.mean(), **band})
    y = {"label": f"held-out {metric.title}", "percent": metric.is_share}
    return chart(series, x={"label": COSTS[cost], "whole": True}, y=y, title=f"By {COSTS[cost]}")


def cost_of(curves: pd.DataFrame) -> View:
    charts = [cost_chart(curves, name) for name in COSTS if curves[name].max() > 0]
    note = (
        "Bands span the seeds. Tokens include discarded ones. Time leaves out evaluation, and depends on "
        "what else the machine was doing."
    )
    return charts_view("What it cost", note if charts else _NOTHING, charts)
