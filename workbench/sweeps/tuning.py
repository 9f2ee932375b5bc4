"""Choose a method's settings from its trials, which saw only validation problems, and what to try next."""

import statistics
from collections import defaultdict
from itertools import product
from typing import Any

import pandas as pd

from workbench.analysis.arms import Arm
from workbench.analysis.comparison import leading_metric
from workbench.analysis.estimators import by_problem
from workbench.analysis.verdicts import MARGIN
from workbench.core.errors import WorkbenchError
from workbench.runs.run import load_run
from workbench.sweeps.items import Item, spelt

Point = dict[str, Any]


class Trials:
    """A row's trials, once all have ended. A point's score is its seeds' mean, if they all finished."""

    def __init__(self, trials: list[Item]) -> None:
        tune = trials[0].level.tune
        assert tune is not None
        self._tune, self._by_point = tune, defaultdict[str, list[Item]](list)
        for trial in trials:
            self._by_point[spelt(trial.tried)].append(trial)
        self.metric = _metric(tune.metric, [trial for trial in trials if trial.state == "finished"])
        self._scores = self._means(self.metric)
        self._merits = self._calibration() if self.metric == "brier" else self._scores

    @property
    def best(self) -> Point | None:
        """A tie goes to the first."""
        point = max(self._merits, key=self._merits.__getitem__, default=None)
        return None if point is None else self._by_point[point][0].tried

    def further(self) -> list[Item]:
        """Make the trials that must come before a choice: of a name not yet varied, or beyond an edge."""
        if (best := self.best) is None:
            return []
        for name, given in self._tune.grid.items():
            values = given if len(self._values(name)) == 1 else []
            if not values and len(self._values(name)) < len(given) + self._tune.widen:
                values = beyond(best[name], self._values(name))
            others = {
                other: [best[other]] if self._tune.one_at_a_time else self._values(other) for other in best
            }
            points = product(*(others | {name: values}).values())
            if trials := [
                trial for point in points for trial in self._at(dict(zip(best, point, strict=True)))
            ]:
                return trials
        return []

    def rows(self) -> list[dict[str, Any]]:
        best = self.best or {}
        at_edge = any(_is_at_an_edge(value, self._values(name)) for name, value in best.items())
        return [
            {
                "method": own[0].row,
                "tried": point,
                "seed": ", ".join(str(trial.job.settings.seed) for trial in own),
                "metric": self.metric,
                "validation": self._scores.get(point),
                "chosen": own[0].tried == best,
                "at_edge": own[0].tried == best and at_edge,
            }
            for point, own in self._by_point.items()
        ]

    def _means(self, metric: str) -> dict[str, float]:
        return {
            point: statistics.fmean(_score(trial, metric) for trial in own)
            for point, own in self._by_point.items()
            if all(trial.state == "finished" for trial in own)
        }

    def _calibration(self) -> dict[str, float]:
        """Rank only the points that keep their accuracy: to be wrong always, and say so, scores well too."""
        accuracy = self._means("pass@1")
        floor = max(accuracy.values(), default=0) - MARGIN
        return {point: -brier for point, brier in self._scores.items() if accuracy[point] >= floor}

    def _values(self, name: str) -> list[Any]:
        values = [own[0].tried[name] for own in self._by_point.values()]
        return [value for index, value in enumerate(values) if value not in values[:index]]

    def _at(self, point: Point) -> list[Item]:
        """Make a trial for each seed, unless the point has been tried or lies outside what is allowed."""
        patterns = self._by_point[spelt(self.best or {})]
        try:
            jobs = [pattern.job.changed(**point) for pattern in patterns]
        except WorkbenchError:
            return []
        if spelt(tried := jobs[0].typed(point)) in self._by_point:
            return []
        return [Item(patterns[0].label, job, patterns[0].level, patterns[0].section, tried) for job in jobs]


def beyond(best: Any, values: list[Any]) -> list[Any]:
    """Give the next value past the edge at which `best` lies: as many times further, or from 0 as much."""
    if not _is_at_an_edge(best, values):
        return []
    inner = min((value for value in _numbers(values) if value != best), key=lambda value: abs(value - best))
    outer = best * best / inner if best * inner > 0 else 2 * best - inner
    return [round(outer) if isinstance(best, int) else float(f"{outer:.2g}")]


def _is_at_an_edge(best: Any, values: list[Any]) -> bool:
    numbers = _numbers(values)
    return len(numbers) > 1 and best in (min(numbers), max(numbers))


def _numbers(values: list[Any]) -> list[float]:
    return [value for value in values if type(value) in (int, float)]


def tuning_table(items: list[Item]) -> pd.DataFrame:
    """One row per point. `at_edge` marks a choice that is the least or the greatest number tried."""
    of_rows = {id(item.trials): item.trials for item in items if item.trials}.values()
    return pd.DataFrame(row for trials in of_rows for row in Trials(trials).rows())


def _metric(asked: str, finished: list[Item]) -> str:
    """Take the sweep file's metric. Where no response can be correct, all trials would tie in pass@k."""
    if not asked.startswith("pass@"):
        return asked
    leading = leading_metric([Arm(trial.row, [load_run(str(trial.folder))]) for trial in finished])
    return leading if leading and leading != "pass@1" else asked


def _score(trial: Item, metric: str) -> float:
    run = load_run(str(trial.folder))
    return float(by_problem(metric, run.at("evaluations", run.result_step)).mean())
