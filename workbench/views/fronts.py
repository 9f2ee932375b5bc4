"""What a reward cost in KL, whether it still follows the gold reward, and the Pareto front of merges."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import arms
from workbench.analysis.findings import setting_of
from workbench.analysis.fronts import hypervolume, reward_curves, undominated
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Run, RunLike, Runs, load_run, load_runs
from workbench.views.charts import Chart, chart
from workbench.views.plot import charts_view
from workbench.views.theme import GREY, PALETTE, styles
from workbench.views.view import View

_KL_AXIS = {"label": "KL from the start (nats per response)", "zero": True}
_NO_KL = "No evaluation has a KL. That takes kl_log_share above 0, and eval_temperature equal to temperature."
_LOWER_IS_BETTER = ("length", "kl")


def _curves(runs: list[Run]) -> dict[str, pd.DataFrame]:
    found = {arm.label: reward_curves(arm) for arm in arms(run for run in runs if run.steps("evaluations"))}
    return {label: own.dropna(subset=["kl", "gold"]) for label, own in found.items() if own.kl.notna().any()}


def _path(own: pd.DataFrame, y: Any) -> dict[str, Any]:
    notes = [f"step {step:.0f}" for step in own.step]
    return {"x": own.kl.clip(lower=0), "y": y, "mark": "path", "notes": notes}


def _note(runs: list[Run]) -> str:
    return (
        f"With {' and '.join(dict.fromkeys(map(setting_of, runs)))}. A point is one evaluation, over seeds."
    )


def frontier(runs: Runs) -> View:
    """Held-out gold reward against KL from the starting model. Higher at the same KL is better."""
    title, curves = "Reward against KL", _curves(loaded := load_runs(runs))
    if not curves:
        return charts_view(title, _NO_KL)
    series = [style | _path(curves[label], curves[label].gold) for label, style in styles(curves).items()]
    return charts_view(title, _note(loaded), [chart(series, x=_KL_AXIS, y={"label": "gold reward"})])


def proxy(runs: Runs) -> View:
    """The reward that was trained on, beside the gold one. Over-optimisation is where they part."""
    title, curves = "Proxy against gold reward", _curves(loaded := load_runs(runs))
    if not curves:
        return charts_view(title, _NO_KL)
    start = styles(curves)
    charts = [
        chart(
            [start[label] | _path(own, own[name]) for label, own in curves.items()],
            title=heading,
            x=_KL_AXIS,
            y={"label": "held-out mean"},
        )
        for name, heading in (("proxy", "Proxy: the run's rewards"), ("gold", "Gold: the task's own"))
    ]
    parted = [
        f" Under {label}, gold peaks at step {own.step[peak]:.0f} and ends "
        f"{own.gold[peak] - own.gold.iloc[-1]:.3f} lower, while the proxy goes on rising."
        for label, own in curves.items()
        if own.gold[peak := own.gold.idxmax()] > own.gold.iloc[-1] and own.proxy.iloc[-1] > own.proxy[peak]
    ]
    return charts_view(title, _note(loaded) + "".join(parted), charts)


def pareto(run: RunLike, x: str | None = None, y: str | None = None) -> View:
    """A merge's points in two columns of `run.results`: its first two rewards, or length and accuracy."""
    stored = load_run(run)
    if "kind" not in (results := stored.results):
        raise WorkbenchError(f"{stored.name} has no merges. Give a finished peo, mixing_po or long_to_short.")
    rewards = [name for name in results if name.startswith("reward_")]
    usual = rewards[:2] if len(rewards) > 1 else ["length", "accuracy"]
    axes = [x or usual[0], y or usual[1]]
    for name in set(axes) - set(known := results.select_dtypes("float")):
        raise unknown("column", name, known)
    signs = np.array([-1 if name in _LOWER_IS_BETTER else 1 for name in axes])
    chooser, shown = (
        results[results.split == split].reset_index(drop=True)
        for split in ("validation", stored.settings.eval_split)
    )
    shown["on_front"], corner, areas = False, (shown[axes].to_numpy() * signs).min(0), []
    for kind, own in chooser[chooser.kind != "start"].groupby("kind", sort=False):
        shown.loc[own.index, "on_front"] = kept = undominated(own[axes].to_numpy() * signs)
        areas.append(
            f"{hypervolume(shown.loc[own.index[kept], axes].to_numpy() * signs, corner):.3g} for {kind}"
        )
    note = (
        f"With {setting_of(stored)}, one seed, on {stored.settings.eval_split} problems. "
        "A line joins the points that none of their kind beat on validation. "
        f"The area that they dominate is {', '.join(areas)}."
    )
    charts = [_points(shown, *axes, fronts=True)]
    if "score" in shown and shown.kl.notna().any():
        charts.append(_points(shown, "kl", "score", fronts=False))
    return charts_view("Pareto front", note, charts)


def _points(shown: pd.DataFrame, x: str, y: str, *, fronts: bool) -> Chart:
    def marks(own: pd.DataFrame, name: str, colour: str, mark: str) -> dict[str, Any]:
        notes = list(own.kind + " at " + own.point)
        return {"name": name, "colour": colour, "x": own[x], "y": own[y], "mark": mark, "notes": notes}

    series = [marks(own, "start", GREY, "dots") for own in [shown[shown.kind == "start"]] if len(own)]
    for colour, (kind, own) in zip(
        PALETTE, shown[shown.kind != "start"].groupby("kind", sort=False), strict=False
    ):
        series.append(marks(own, kind, colour, "dots"))
        series += [marks(own[own.on_front].sort_values(x), "", colour, "line")] * fronts
    series.append(marks(shown[shown.chosen], "the run's result", PALETTE[-1], "dots"))
    return chart(series, x={"label": x}, y={"label": y}, title=f"{y} against {x}")
