"""Per-problem estimates from stored evaluations."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from workbench.analysis.metrics import DECLARED
from workbench.core.errors import WorkbenchError

_SUBSETS = 32
# The columns of an evaluation that BY_PROBLEM reads.
SCORED = ["problem_id", "correct", "entropy", "length", "truncated"]
# Those that only some tasks give, each of which is compared by its mean.
_OF_EVERY_SAMPLE = (
    "greedy",
    "score",
    "reward_task",
    "turns",
    "tool_calls",
    "retry_gain",
    "arm_coverage",
    "regret",
)
_OF_SOME_SAMPLES = ("pair_accuracy", "best_of_n", "reta", "shift_gap", "kl")
# Differences that a search makes within one run. They are 0 for a model that does not search.
WITHIN_A_SEARCH = ("vote_gap", "search_gain")
_OF_A_SEARCH = (*WITHIN_A_SEARCH, "spent_tokens", "scorer_calls")
OPTIONAL_MEANS = (*_OF_EVERY_SAMPLE, *_OF_A_SEARCH, *_OF_SOME_SAMPLES)


def with_tied_ratings(samples: pd.DataFrame) -> pd.DataFrame:
    """With what ratings earn when they tie everywhere. The untrained model stands for those."""
    usual = samples.get("score", samples.correct.astype(float)) if "best_of_n" in samples else math.nan
    return samples.assign(pair_accuracy=0.5, reta=1.0, shift_gap=0.0, best_of_n=usual)


def pass_at_k(n: int, c: int, k: int) -> float:
    """The unbiased chance that k of n samples, c of them correct, hold a correct one: 1 − C(n−c,k)/C(n,k)."""
    if not all(isinstance(value, Integral) for value in (n, c, k)) or not 0 <= c <= n:
        raise WorkbenchError(f"pass@k takes whole numbers with 0 ≤ c ≤ n, not n={n!r}, c={c!r}, k={k!r}.")
    if not 1 <= k <= n:
        raise WorkbenchError(f"pass@{k} cannot be estimated from {n} samples: k must lie between 1 and n.")
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def pass_at_every_k(samples: pd.DataFrame) -> pd.DataFrame:
    """Problems × k, for k from 1 to n. The ratio of binomials is Π_{i<k} (n − c − i) / (n − i)."""
    counts = samples.groupby("problem_id").correct.agg(["size", "sum"])
    n, c = counts.to_numpy(float).T[:, :, None]
    drawn = np.arange(int(n.min()))
    return pd.DataFrame(1 - ((n - c - drawn).clip(0) / (n - drawn)).cumprod(1), counts.index, drawn + 1)


def majority_at_k(samples: pd.DataFrame, ks: Sequence[int]) -> pd.DataFrame:
    """Problems × k: the chance that the commonest answer of k samples is right.

    A sample without an answer abstains, and ties are shared. Subsets are drawn without replacement and
    use each sample equally often, so k = 1 and k = n are exact.
    """
    n = samples_per_problem(samples)
    ordered = samples.groupby("problem_id").head(n).sort_values("problem_id", kind="stable")
    answers, names = pd.factorize(ordered.answer.where(ordered.answer != ""))
    answers, correct = answers.reshape(-1, n), ordered.correct.to_numpy(float).reshape(-1, n)
    rng, table = np.random.default_rng(0), {}
    for k in ks:
        rounds = 1 if k == n else math.ceil(_SUBSETS / (n // k))
        subsets = np.concatenate([rng.permutation(n)[: n - n % k] for _ in range(rounds)]).reshape(-1, k)
        votes, right = answers[:, subsets].reshape(-1, k), correct[:, subsets].reshape(-1, k)
        ballots = np.arange(len(votes))[:, None] * (len(names) + 1) + votes + 1
        kind, _ = pd.factorize(ballots.ravel())
        support = np.bincount(kind)[kind].reshape(-1, k) * (votes >= 0)
        winning = (support == support.max(1, keepdims=True)) & (support > 0)
        table[k] = ((right * winning).sum(1) / winning.sum(1).clip(1)).reshape(len(answers), -1).mean(1)
    return pd.DataFrame(table, ordered.problem_id.to_numpy()[::n])


def _ratio_by_problem(samples: pd.DataFrame, values: pd.Series, weights: pd.Series) -> pd.Series:
    """Per-problem values whose mean is the weighted mean, and whose spread gives its error (delta method)."""
    totals = (
        pd.DataFrame({"value": values * weights, "weight": weights})
        .groupby(samples.problem_id)
        .sum(min_count=1)
    )
    overall = totals.value.sum(min_count=1) / totals.weight.sum() if totals.weight.any() else math.nan
    return overall + (totals.value - overall * totals.weight) / totals.weight.mean()


def _mean_of(name: str, samples: pd.DataFrame) -> pd.Series:
    return samples.reindex(columns=[name])[name].groupby(samples.problem_id).mean()


def _of_a_search(name: str, samples: pd.DataFrame) -> pd.Series:
    """A plain sample is a vote of one, which costs its length and asks no scorer."""
    plain = samples.length if name == "spent_tokens" else 0
    return samples.reindex(columns=[name])[name].fillna(plain).groupby(samples.problem_id).mean()


def _mean_where_known(name: str, samples: pd.DataFrame) -> pd.Series:
    values = samples.reindex(columns=[name])[name]
    return _ratio_by_problem(samples, values.fillna(0), values.notna().astype(float))


def _brier(samples: pd.DataFrame) -> pd.Series:
    """(confidence − outcome)². Among responses that state one, a response without gets the worst score."""
    errors = (samples.confidence - samples.correct).pow(2).fillna(1) if "confidence" in samples else math.nan
    return pd.Series(errors, samples.index).groupby(samples.problem_id).mean()


BY_PROBLEM: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "pass@1": lambda samples: pass_at_every_k(samples)[1],
    "pass@k": lambda samples: pass_at_every_k(samples).iloc[:, -1],
    "entropy": lambda samples: _ratio_by_problem(samples, samples.entropy, samples.length),
    "length": lambda samples: samples.groupby("problem_id").length.mean(),
    "truncated": lambda samples: samples.groupby("problem_id").truncated.mean(),
    **{name: functools.partial(_mean_of, name) for name in _OF_EVERY_SAMPLE},
    **{name: functools.partial(_of_a_search, name) for name in _OF_A_SEARCH},
    **{name: functools.partial(_mean_where_known, name) for name in _OF_SOME_SAMPLES},
    "brier": _brier,
    "wrong_length": lambda samples: _ratio_by_problem(samples, samples.length, 1.0 - samples.correct),
}
BY_RUN: dict[str, Callable[[pd.DataFrame], float]] = {
    # Relative to its mean, since methods scale their losses differently.
    "grad_norm_spread": lambda metrics: metrics.grad_norm.std() / (metrics.grad_norm.mean() or math.nan),
    "tied_share": lambda metrics: metrics.tied_share.mean(),
}


def optional_means() -> list[str]:
    return list(dict.fromkeys([*OPTIONAL_MEANS, *(name for name in DECLARED if name not in BY_PROBLEM)]))


def by_problem(metric: str, samples: pd.DataFrame) -> pd.Series:
    return BY_PROBLEM[metric](samples) if metric in BY_PROBLEM else _mean_where_known(metric, samples)


def samples_per_problem(samples: pd.DataFrame) -> int:
    return int(samples.groupby("problem_id").size().min())
