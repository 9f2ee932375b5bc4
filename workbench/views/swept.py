"""A result against a swept value, with each seed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import Any

import pandas as pd

from workbench.analysis.arms import Arm, arms, differences, experiments, training_settings
from workbench.analysis.comparison import compared_metrics
from workbench.analysis.estimators import BY_PROBLEM
from workbench.analysis.findings import setting_of
from workbench.analysis.metrics import metric_named
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.charts import chart
from workbench.views.plot import charts_view
from workbench.views.theme import colour
from workbench.views.view import View

_LOGARITHMIC_FROM, _MOST_TICKS = 9, 10


def against(runs: Runs, parameter: str, metric: str = "pass@1") -> View:
    """A held-out result, or a column of `run.metrics`, against a setting or a hyperparameter."""
    loaded = load_runs(runs)
    if parameter not in (known := {name for run in loaded for name in _parameters(run)}):
        raise unknown("parameter", parameter, known)
    finished = [run for run in loaded if run.status == "finished" and parameter in _parameters(run)]
    found = [arm for own in experiments(finished) for arm in arms(own)]
    if not found:
        raise WorkbenchError(f"None of the runs that have {parameter} has finished.")
    metric = "pass@k" if metric == f"pass@{found[0].k}" != "pass@1" else metric
    held_out = metric in (*compared_metrics(), *BY_PROBLEM)
    if not held_out and metric not in (columns := {name for run in finished for name in run.metrics}):
        raise unknown("metric", metric, [*compared_metrics(), *columns])

    values = [_parameters(arm.runs[0])[parameter] for arm in found]
    x, places = _axis(parameter, values)
    lines = defaultdict(list)
    for arm, place in zip(found, places, strict=True):
        lines[_label(arm, found, parameter)].append((place, arm))
    series = [one for label, points in lines.items() for one in _series(label, points, metric, held_out)]
    described = metric_named(metric)
    y = {
        "label": f"held-out {described.title}" if held_out else described.title,
        "percent": described.is_share,
    }
    note = f"With {' and '.join(dict.fromkeys(map(setting_of, finished)))}. "
    note += "Rings are seeds, and lines join their means"
    note += " at the last evaluation." if held_out else " over the last tenth of the steps."
    note += f" {len(loaded) - len(finished)} unfinished or other runs are left out." * (finished != loaded)
    return charts_view(f"{described.title} against {parameter}", note, [chart(series, x=x, y=y)])


def swept(runs: list[Run]) -> list[str]:
    """Find the numbers in which finished runs of one method differ."""
    finished = [run for run in runs if run.status == "finished"]
    names = (
        name
        for method in dict.fromkeys(run.name for run in finished)
        for own in [[run for run in finished if run.name == method]]
        for name in differences(own, _others)
        if all(_is_number(_others(run).get(name)) for run in own)
    )
    return list(dict.fromkeys(names))


def _parameters(run: Run) -> dict[str, Any]:
    return {name: value for name, value in run.settings if name != "seed"} | run.info["method"][
        "hyperparameters"
    ]


def _others(run: Run) -> dict[str, Any]:
    """What keeps two runs of a method from lying on one line."""
    return training_settings(run) | run.settings.conditions | run.info["method"]["hyperparameters"]


def _label(arm: Arm, found: list[Arm], parameter: str) -> str:
    run = arm.runs[0]
    namesakes = [other.runs[0] for other in found if other.runs[0].name == run.name]
    # A limit on evaluation that is not set follows the one on training.
    apart = [name for name in differences(namesakes, _others) if name not in (parameter, f"eval_{parameter}")]
    details = ", ".join(f"{name}={_others(run).get(name)}" for name in apart)
    return f"{run.name} ({details})" if details else run.name


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _axis(parameter: str, values: list[Any]) -> tuple[dict[str, Any], list[float]]:
    """Return the axis, and each value's place on it."""
    if not all(map(_is_number, values)):
        names = list(dict.fromkeys(map(str, values)))
        return {"label": parameter, "names": names}, [names.index(str(value)) for value in values]
    ticks = sorted(set(values))
    is_wide = ticks[0] > 0 and ticks[-1] >= _LOGARITHMIC_FROM * ticks[0]
    return {"label": parameter, "log": 10 * is_wide, "ticks": ticks * (len(ticks) <= _MOST_TICKS)}, values


def _series(
    label: str, points: list[tuple[float, Arm]], metric: str, held_out: bool
) -> Iterator[dict[str, Any]]:
    seeds = pd.DataFrame(
        {"arm": index, "x": place, "y": result, "note": f"seed {run.settings.seed}"}
        for index, (place, arm) in enumerate(sorted(points, key=lambda point: point[0]))
        for run, result in zip(arm.runs, _results(arm, metric, held_out), strict=True)
    )
    means, start = seeds.groupby("arm")[["x", "y"]].mean(), {"name": label, "colour": colour(label)}
    yield start | {"x": means.x, "y": means.y}
    yield start | {"x": seeds.x, "y": seeds.y, "notes": list(seeds.note), "mark": "seeds"}


def _results(arm: Arm, metric: str, held_out: bool) -> list[float]:
    if held_out:
        evaluated = all(run.steps("evaluations") for run in arm.runs)
        return list(arm.table(metric).mean(axis=1)) if evaluated else [math.nan] * len(arm.runs)
    columns = (run.metrics.reindex(columns=[metric])[metric] for run in arm.runs)
    return [column.tail(math.ceil(len(column) / 10)).mean() for column in columns]
