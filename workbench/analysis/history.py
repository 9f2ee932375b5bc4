"""How a run's metrics ended, whether they drifted, and since when."""

import math
from collections.abc import Callable

import pandas as pd

from workbench.analysis.estimators import by_problem
from workbench.analysis.gold import has_gold
from workbench.analysis.intervals import Interval, interval
from workbench.runs.run import Run

_STEPS_FOR_A_DRIFT, _STANDARD_ERRORS = 6, 3
_OUTCOMES = ("step", "problem_id", "correct", "truncated", "score", "pair_accuracy")


class History:
    """A run's metrics, as a beginning and an end of about a tenth of it each."""

    def __init__(self, run: Run) -> None:
        self.run, self.settings, self.metrics = run, run.settings, run.metrics.set_index("step")
        steps = len(self.metrics)
        self.window = max(steps // 10, min(5, steps // 2), 1)
        self.first, self.last = self.metrics[: self.window], self.metrics[-self.window :]
        self.can_drift = steps >= _STEPS_FOR_A_DRIFT

    @property
    def has_gold(self) -> bool:
        return bool(self.metrics.accuracy.any()) or has_gold(self.run, "episodes", self.run.last_step)

    def end(self, name: str) -> float:
        return float(self.last[name].mean())

    def start(self, name: str) -> float:
        """A drift may be fast, so it is measured from the first three steps."""
        return float(self.first[name][:3].mean())

    def change(self, values: pd.Series) -> int:
        """1 or −1 where the end differs from the beginning by more than steps differ among themselves."""
        first, last = values[: self.window], values[-self.window :]
        noise, gap = _deviation(values) * math.sqrt(2 / self.window), last.mean() - first.mean()
        # One odd step can move a mean, so the medians must go half as far.
        real = abs(gap) > _STANDARD_ERRORS * noise and (last.median() - first.median()) / gap > 0.5
        return int(math.copysign(1, gap)) if real else 0

    def since(self, values: pd.Series, holds: Callable[[pd.Series], pd.Series]) -> int:
        """Where the last unbroken stretch began. A running median ignores lone steps, and keeps edges."""
        failing = ~holds(values.rolling(min(self.window, 9) | 1, center=True, min_periods=1).median())
        earlier = values.index[:-1][failing[:-1]]
        return int(values.index[values.index > max(earlier, default=0)][0])

    def departure(self, values: pd.Series) -> int:
        """Since when a drift has stayed a quarter of the way to its end, or up to half if it is noisy."""
        start, end = values[: min(3, self.window)].mean(), values[-self.window :].mean()
        share = min(max(0.25, 2 * _deviation(values) / (abs(end - start) or 1)), 0.5)
        return self.since(values, lambda smooth: (smooth - start) / (end - start) > share)

    def at_the_end(self) -> str:
        first, last = self.last.index[[0, -1]]
        return f"step {last}" if first == last else f"steps {first} to {last}"

    def branch(self, step: int, change: str) -> str:
        """The call that goes back to before `step`."""
        if self.run.origin != "trained":
            return f"a restart from before step {step}, with `{change}`"
        return f"`wb.resume(run, step={self.run.checkpoint_before(step)}, {change})`"

    def changes_near(self, step: int) -> str:
        """A sentence on what a resume changed at about that step, which is then the likeliest cause."""
        for event in reversed(self.run.info["history"]):
            changes = [
                "the method" if name == "method_hash" else f"{name} from {old} to {new}"
                for name, (old, new) in event["changes"].items()
                if name == "method_hash" or not (name.endswith("_hash") or name in ("steps", "token_budget"))
            ]
            if changes and (after := event["step"]) and abs(step - after) <= self.window:
                return f" A resume after step {after} changed {', '.join(changes)}: suspect that first."
        return ""

    def lever(self, setting: str) -> str:
        """A setting with its value, which an imported run may not know."""
        value = getattr(self.settings, setting)
        return f"`{setting}`" + ("" if value is None else f" from {value:g}")

    @property
    def slower(self) -> str:
        rate = self.settings.learning_rate
        return "learning_rate / 5" if rate is None else f"learning_rate={rate / 5:.2g}"


def _deviation(values: pd.Series) -> float:
    """Estimate a metric's per-step noise from its first differences, which a trend hardly touches."""
    return float(values.diff().abs().mean() * math.sqrt(math.pi) / 2)


def held_out_ends(run: Run) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Read the outcomes of the first and the latest evaluation, if there are two."""

    def outcomes(step: int) -> pd.DataFrame:
        stored = run.columns_at("evaluations", step)
        return run.at("evaluations", step, [name for name in _OUTCOMES if name in stored])

    steps = run.evaluated_steps
    return (outcomes(steps[0]), outcomes(steps[-1])) if steps[1:] else None


def held_out_gain(before: pd.DataFrame, after: pd.DataFrame, metric: str = "pass@1") -> Interval:
    now, then = by_problem(metric, after).dropna().align(by_problem(metric, before).dropna(), join="inner")
    return interval(now.to_numpy()[None], then.to_numpy()[None])
