"""Rows of the token table as what assets/tokens.js draws."""

from typing import Any

import numpy as np
import pandas as pd

from workbench.views.embedding import Ready, rounded
from workbench.views.layers import columns_of
from workbench.views.turns import played

_LEAST_CHANCE = 0.001


class Block:
    """Some whole episodes' tokens, converted together. Without `numbers`, the table need hold only text."""

    def __init__(self, table: pd.DataFrame, *, numbers: bool, turns: pd.DataFrame | None = None) -> None:
        self._turns = {} if turns is None else dict(list(turns.groupby("episode")))
        self._turn = table.turn.to_numpy() if self._turns else np.zeros(0)
        self._rows = {
            key: slice(rows[0], rows[-1] + 1) for key, rows in table.groupby("episode").indices.items()
        }
        self._text, self._given = table.token.tolist(), table.given.tolist()
        self._columns = (
            {name: rounded(values, 3) for name, values in columns_of(table).items()} if numbers else {}
        )
        self._top = _alternatives(table) if numbers else []

    def of(self, episode: int, most: int | None) -> dict[str, Any]:
        """An episode's tokens, or its first `most`."""
        whole = self._rows.get(episode, slice(0, 0))
        rows = slice(whole.start, min(whole.stop, whole.start + (most or whole.stop)))
        shown = {
            "tokens": Ready(self._text[rows]),
            "given": {index: text for index, text in enumerate(self._given[rows]) if text},
            "columns": {name: compact(values[rows]) for name, values in self._columns.items()},
            "top": Ready(self._top[rows]),
            "partial": bool(rows.stop < whole.stop),
        }
        if episode not in self._turns:
            return shown
        return shown | played(
            self._turns[episode], np.flatnonzero(np.diff(self._turn[rows], prepend=-1)).tolist()
        )


def compact(values: list[Any]) -> Any:
    """One value where all are the same."""
    return values[0] if values and values.count(values[0]) == len(values) else Ready(values)


def _alternatives(tokens: pd.DataFrame) -> list[list[Any]]:
    """For each token: the text and chance of the likeliest ones, and whether that one was sampled."""
    options: list[list[Any]] = [[] for _ in range(len(tokens))]
    rank, unmatched = 1, np.ones(len(tokens), bool)
    while f"top{rank}_token" in tokens:
        logprob = tokens[f"top{rank}_logprob"].to_numpy(float)
        taken = (logprob == tokens.logprob.to_numpy(float)) & unmatched
        unmatched &= ~taken
        rows = np.flatnonzero(np.exp(logprob) >= _LEAST_CHANCE)
        texts = tokens[f"top{rank}_token"].to_numpy(object)[rows]
        for row, *option in zip(
            rows, texts, rounded(np.exp(logprob[rows]), 3), taken[rows].astype(int).tolist(), strict=True
        ):
            options[row].append(option)
        rank += 1
    return options
