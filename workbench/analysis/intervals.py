"""Intervals for a table of seeds × problems, with both taken as random samples."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

ALPHA = 0.05


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def interval(values: np.ndarray, baseline: np.ndarray | None = None, alpha: float = ALPHA) -> Interval:
    """A t interval for the mean of `values`, or for its difference from `baseline`, paired over problems.

    The variance is that between seeds plus that between problems, less the sampling noise that both
    contain. Degrees of freedom are Satterthwaite's. With one seed only the problems' part can be known.
    """
    tables = [values] if baseline is None else [values, baseline]
    by_problem = values.mean(0) - (0 if baseline is None else baseline.mean(0))
    mean, problems = float(by_problem.mean()), len(by_problem)
    parts, counted_twice = [], 0.0
    for table in (table for table in tables if len(table) > 1):
        noise = _residual_variance(table) / table.size if problems > 1 else 0.0
        # A few seeds can agree by luck, but never truly differ by less than their sampling noise.
        parts.append((max(table.mean(1).var(ddof=1) / len(table), noise), len(table) - 1))
        counted_twice += noise
    if problems > 1:
        parts.append((max(by_problem.var(ddof=1) / problems - counted_twice, 0.0), problems - 1))
    if not parts or math.isnan(mean):
        return Interval(mean, math.nan, math.nan)
    variance = sum(part for part, _ in parts)
    if variance < 1e-30:
        # Agreeing on nothing but zeros is no evidence that the difference is exactly 0.
        return Interval(mean, mean, mean) if mean else Interval(mean, math.nan, math.nan)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    margin = float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(variance)
    return Interval(mean, mean - margin, mean + margin)


def _residual_variance(table: np.ndarray) -> float:
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    return float((residuals**2).sum() / ((table.shape[0] - 1) * (table.shape[1] - 1)))


def wilson(successes: Any, trials: Any) -> tuple[Any, Any]:
    """The 95% score interval of a share. Takes numbers or arrays."""
    z = float(ndtri(1 - ALPHA / 2))
    centre = successes + z**2 / 2
    margin = z * np.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    return tuple(np.clip((centre + side * margin) / (trials + z**2), 0, 1) for side in (-1, 1))
