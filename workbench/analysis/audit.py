"""How well token credit agrees with the advantage that Monte Carlo finds.

A table of spans has one row per stretch of a response, in order: `problem`, `response`, `tokens`,
`correct`, `entropy`, and `first` and `second`, the value before it by each half of the continuations.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.intervals import ALPHA

HALVES, CEILING, SHUFFLED, POSITION = (
    "one half against the other",
    "ceiling",
    "shuffled",
    "outcome and position only",
)
_RESAMPLES, _POSITION_BINS = 1000, 12


def advantages(spans: pd.DataFrame, values: pd.Series) -> pd.Series:
    """A_j = V_{j+1} − V_j, where the value after a response's last span is whether it was right."""
    return values.groupby(spans.response).shift(-1).fillna(spans.correct.astype(float)) - values


def true_advantage(spans: pd.DataFrame) -> pd.Series:
    return advantages(spans, (spans["first"] + spans.second) / 2)


def scores(spans: pd.DataFrame, credits: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Correlations with 95% intervals, by a bootstrap over problems. `credits` are means over each span.

    `within` correlates spans once each response's mean is taken away; `between`, whole responses; and
    `size`, entropy with |A|. A signal that does not vary has no correlation, and gets NaN.
    """
    rng, response = np.random.default_rng(0), spans.response
    problems = spans.problem.nunique()
    weights = np.vstack(
        [np.ones(problems), rng.multinomial(problems, np.ones(problems) / problems, _RESAMPLES)]
    )

    def centred(values: pd.Series) -> pd.Series:
        # The first is taken off first, so that a constant leaves exactly 0.
        values = values - values.groupby(response).transform("first")
        return values - values.groupby(response).transform("mean")

    def within(one: pd.Series, other: pd.Series) -> np.ndarray:
        return _correlations(centred(one), centred(other), spans.problem, weights)

    def between(one: pd.Series, other: pd.Series) -> np.ndarray:
        totals = (values.groupby(response).sum() for values in (one, other))
        return _correlations(*totals, spans.problem.groupby(response).first(), weights)  # type: ignore[call-arg]

    truth, halves = true_advantage(spans), [advantages(spans, spans[half]) for half in ("first", "second")]
    share = spans.tokens / spans.tokens.groupby(response).transform("sum")
    found = {("within", name): within(credit, truth) for name, credit in credits.items()}
    found["within", POSITION] = within(_by_position(spans, centred(truth)), truth)
    found["within", SHUFFLED] = within(
        truth.groupby(response).transform(lambda own: rng.permutation(own)), truth
    )
    found |= {("between", name): between(credit * share, truth) for name, credit in credits.items()}
    for level, correlate in (("within", within), ("between", between)):
        found[level, HALVES] = agreement = correlate(*halves)
        # Spearman and Brown give the whole estimate's reliability. The truth would correlate by its root.
        found[level, CEILING] = np.sqrt(2 * agreement.clip(0) / (1 + agreement.clip(0)))
    found["size", "entropy"] = within(spans.entropy, truth.abs())
    rows = [{"level": level, "method": name, **_summary(values)} for (level, name), values in found.items()]
    return pd.DataFrame(rows)


def _correlations(x: pd.Series, y: pd.Series, problem: pd.Series, weights: np.ndarray) -> np.ndarray:
    """Pearson's r under each row of `weights`, which count how often each problem was drawn."""
    x, y = x - x.mean(), y - y.mean()
    sums = (
        pd.DataFrame({"n": 1, "x": x, "y": y, "xx": x * x, "yy": y * y, "xy": x * y}).groupby(problem).sum()
    )
    n, sx, sy, xx, yy, xy = (weights @ sums.to_numpy(float)).T
    spreads = np.array([xx - sx**2 / n, yy - sy**2 / n])
    varies = (spreads > 1e-18 * n + 1e-12 * np.array([xx, yy])).all(0)
    return np.divide(
        xy - sx * sy / n, np.sqrt(np.abs(spreads.prod(0))), np.full(len(n), np.nan), where=varies
    )


def _summary(correlations: np.ndarray) -> dict[str, Any]:
    """The first is the sample's own. Resamples that all agree, as of one problem, give no interval."""
    own, resampled = correlations[0], correlations[1:][~np.isnan(correlations[1:])]
    known = len(resampled) > _RESAMPLES / 2 and np.ptp(resampled) > 0
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2]) if known else (np.nan, np.nan)
    return {"agreement": own, "low": low, "high": high}


def _by_position(spans: pd.DataFrame, truth: pd.Series) -> pd.Series:
    """The mean advantage at that place in other problems' responses with the same outcome."""
    by_response = spans.groupby("response").tokens
    place = _POSITION_BINS * (by_response.cumsum() - spans.tokens) // by_response.transform("sum")
    alike, own = truth.groupby([spans.correct, place]), truth.groupby([spans.correct, place, spans.problem])
    others = alike.transform("size") - own.transform("size")
    return (alike.transform("sum") - own.transform("sum")) / others.clip(1)
