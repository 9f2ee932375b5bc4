"""How entropy is spread over one step's tokens."""

import math

import numpy as np
import pandas as pd

# Most tokens are nearly certain, so the bins are logarithmic: three to a decade, in nats.
EDGES = np.logspace(-4, 1, 16)
FORKING_SHARE = 0.2
_POSITION_BINS, _FEWEST_OF_THE_MOST = 40, 0.05


def distribution(tokens: pd.DataFrame) -> pd.Series:
    """The share of tokens in each bin, by its centre. The outer bins take whatever lies beyond them."""
    counts, _ = np.histogram(tokens.entropy.to_numpy(float).clip(EDGES[0], EDGES[-1]), EDGES)
    return pd.Series(counts / len(tokens), np.sqrt(EDGES[:-1] * EDGES[1:]))


def by_position(tokens: pd.DataFrame, longest: int) -> pd.Series:
    """Mean entropy, by the first position of each of at most 40 stretches. Positions count from 1.

    Stretches that hardly any response reaches are left out.
    """
    width = math.ceil(longest / _POSITION_BINS)
    stretch = tokens.position.to_numpy() // width
    counts, sums = np.bincount(stretch), np.bincount(stretch, tokens.entropy)
    reached = np.flatnonzero(counts >= _FEWEST_OF_THE_MOST * counts.max())
    return pd.Series(sums[reached] / counts[reached], reached * width + 1)


def forking_tokens(tokens: pd.DataFrame, most: int) -> pd.DataFrame:
    """The commonest tokens among the fifth with the highest entropy: their share of it, and mean entropy."""
    count = math.ceil(FORKING_SHARE * len(tokens))
    highest = tokens.iloc[np.argpartition(tokens.entropy.to_numpy(), -count)[-count:]]
    table = highest.groupby("token").entropy.agg(share="size", entropy="mean")
    return table.assign(share=table.share / count).nlargest(most, "share")
