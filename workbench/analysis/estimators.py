"""Per-problem estimates from stored evaluations."""

import math
from collections.abc import Callable
from numbers import Integral

import pandas as pd

from workbench.errors import WorkbenchError


def pass_at_k(n: int, c: int, k: int) -> float:
    """The unbiased chance that k of n samples, c of them correct, hold a correct one: 1 − C(n−c,k)/C(n,k)."""
    if not all(isinstance(value, Integral) for value in (n, c, k)) or not 0 <= c <= n:
        raise WorkbenchError(f"pass@k takes whole numbers with 0 ≤ c ≤ n, not n={n!r}, c={c!r}, k={k!r}.")
    if not 1 <= k <= n:
        raise WorkbenchError(f"pass@{k} cannot be estimated from {n} samples: k must lie between 1 and n.")
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def pass_at_k_by_problem(samples: pd.DataFrame, k: int) -> pd.Series:
    counts = samples.groupby("problem_id").correct.agg(["size", "sum"])
    return pd.Series([pass_at_k(n, c, k) for n, c in counts.itertuples(index=False)], counts.index)


def _ratio_by_problem(samples: pd.DataFrame, values: pd.Series, weights: pd.Series) -> pd.Series:
    """Per-problem values whose mean is the weighted mean, and whose spread gives its error (delta method)."""
    totals = pd.DataFrame({"value": values * weights, "weight": weights}).groupby(samples.problem_id).sum()
    overall = totals.value.sum() / totals.weight.sum() if totals.weight.any() else math.nan
    return overall + (totals.value - overall * totals.weight) / totals.weight.mean()


BY_PROBLEM: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "pass@1": lambda samples: pass_at_k_by_problem(samples, 1),
    "pass@k": lambda samples: pass_at_k_by_problem(samples, samples_per_problem(samples)),
    "entropy": lambda samples: _ratio_by_problem(samples, samples.entropy, samples.length),
    "length": lambda samples: samples.groupby("problem_id").length.mean(),
    "truncated": lambda samples: samples.groupby("problem_id").truncated.mean(),
    "wrong_length": lambda samples: _ratio_by_problem(samples, samples.length, 1.0 - samples.correct),
}
BY_RUN: dict[str, Callable[[pd.DataFrame], float]] = {
    # Relative to its mean, since methods scale their losses differently.
    "grad_norm_spread": lambda metrics: metrics.grad_norm.std() / (metrics.grad_norm.mean() or math.nan),
}


def samples_per_problem(samples: pd.DataFrame) -> int:
    return int(samples.groupby("problem_id").size().min())
