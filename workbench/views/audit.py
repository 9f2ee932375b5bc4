"""An audit's results: each method's agreement with the true advantage, and values along a response."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import run_names
from workbench.analysis.audit import CEILING, HALVES, scores, true_advantage
from workbench.analysis.findings import setting_of
from workbench.analysis.intervals import wilson
from workbench.runs.run import Run
from workbench.views.charts import Chart, chart
from workbench.views.layers import scale_of
from workbench.views.responses import abridged
from workbench.views.theme import GREY, colour
from workbench.views.tokens import compact
from workbench.views.view import Question, Ready, View, rounded

_LEVELS = {"within": "Within a response", "between": "Between responses"}
_MOST_EMBEDDED, _MOST_NAMED = 200, 30


@dataclass(frozen=True)
class Audited:
    """One run's audit. `spans` is as analysis/audit.py describes, and `credits` have one value per token."""

    run: Run
    checkpoint: int
    samples: int
    spans: pd.DataFrame
    pieces: list[list[str]]
    prompts: list[tuple[str, str]]
    credits: dict[str, np.ndarray]
    remarks: list[str]

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        span = np.repeat(self.spans.index, self.spans.tokens)
        return scores(
            self.spans, {name: pd.Series(one).groupby(span).mean() for name, one in self.credits.items()}
        )

    @functools.cached_property
    def by_token(self) -> dict[str, np.ndarray]:
        """A span's advantage is shown on each of its tokens."""
        return {
            "true advantage": np.repeat(true_advantage(self.spans).to_numpy(), self.spans.tokens)
        } | self.credits

    @functools.cached_property
    def order(self) -> list[int]:
        """The responses whose value moves most come first, since they have most to show."""
        movement = true_advantage(self.spans).abs().groupby(self.spans.response).max()
        return list(movement.sort_values(ascending=False, kind="stable").index)


class Audit(View):
    scripts = ("chart", "tokens", "picker", "audit")

    def __init__(self, audits: list[Audited]) -> None:
        self.audits = audits
        self.names = [name for _, name in run_names([one.run for one in audits])]

    @property
    def scores(self) -> pd.DataFrame:
        """One row per run, level and method, with the correlation and its 95% interval."""
        tables = {name: one.scores for name, one in zip(self.names, self.audits, strict=True)}
        return pd.concat(tables, names=["run", None]).reset_index("run").reset_index(drop=True)

    def opening(self) -> dict[str, Any]:
        audits = [
            {
                "note": _note(name, one),
                "charts": [_forest(one, level) for level in _LEVELS],
                "remarks": _remarks(one),
                "responses": [_label(one, response) for response in one.order],
            }
            for name, one in zip(self.names, self.audits, strict=True)
        ]
        return {"title": "Credit audit", "runs": self.names, "audits": audits}

    def summary(self) -> str:
        lines = ["Credit audit"]
        for name, one in zip(self.names, self.audits, strict=True):
            lines += [_note(name, one), one.scores.round(2).to_string(index=False), *one.remarks]
        return "\n".join(lines)

    def sample(self) -> Iterator[tuple[Question, Any]]:
        places = sorted((rank, run) for run, one in enumerate(self.audits) for rank in range(len(one.order)))
        return (self.answered("response", run, rank) for rank, run in places[:_MOST_EMBEDDED])

    def on_response(self, run: int, rank: int) -> dict[str, Any]:
        audit = self.audits[run]
        response = audit.order[rank]
        tokens, spans = audit.pieces[response], audit.spans[audit.spans.response == response]
        first = sum(map(len, audit.pieces[:response]))
        rows = [
            {
                "name": name,
                "column": compact(rounded(values[first : first + len(tokens)], 3)),
                "largest": scale_of(values),
            }
            for name, values in audit.by_token.items()
        ]
        prompt, gold = audit.prompts[response]
        value = _value_chart(spans, tokens, audit.samples)
        return {
            "prompt": abridged(prompt, 2000),
            "gold": gold,
            "tokens": Ready(tokens),
            "rows": rows,
            "chart": value,
        }


def _value_chart(spans: pd.DataFrame, tokens: list[str], samples: int) -> Chart:
    value, outcome = ((spans["first"] + spans.second) / 2).to_numpy(), float(spans.correct.iloc[0])
    low, high = wilson(value * samples, samples)
    line = {name: np.append(known, outcome) for name, known in {"y": value, "low": low, "high": high}.items()}
    x: dict[str, Any] = {"label": "tokens written", "whole": True}
    if len(tokens) <= _MOST_NAMED:
        x = {
            "label": "once this token is written",
            "names": ["start", *(one.replace("\n", "↵").strip() or "␣" for one in tokens)],
        }
    series = {"name": "", "colour": "var(--text)", "x": [*spans.start, len(tokens)], **line}
    y = {"label": "chance of success", "percent": True, "range": [0, 1]}
    return chart([series], title="Value of each prefix, with its 95% interval", x=x, y=y)


def _forest(audit: Audited, level: str) -> Chart:
    own = audit.scores[audit.scores.level == level].set_index("method").drop(HALVES)
    names = [name if own.agreement.notna()[name] else f"{name} (constant)" for name in own.index]
    series = [
        {"name": "", "mark": "dots", "x": [row.agreement], "y": [place], "low": [row.low], "high": [row.high]}
        | {"colour": colour(row.Index) if row.Index in audit.credits else GREY}
        for place, row in enumerate(own.itertuples())
    ]
    rules = [{"x": ceiling, "label": ""} for ceiling in own.agreement[[CEILING]].dropna()]
    x = {
        "label": "correlation with the true advantage",
        "range": [min(-0.1, own.low.fillna(own.agreement).min()), 1],
    }
    return chart(series, title=_LEVELS[level], x=x, y={"names": names}, rules=rules)


def _note(name: str, audit: Audited) -> str:
    spans = audit.spans
    return (
        f"{name} at checkpoint {audit.checkpoint}, with {setting_of(audit.run)}: {len(audit.pieces)} "
        f"fresh responses to {spans.problem.nunique()} problems, and {audit.samples} continuations from "
        f"each of {len(spans):,} prefixes. Intervals are 95%, over problems."
    )


def _remarks(audit: Audited) -> list[str]:
    table = audit.scores.set_index(["level", "method"])
    if np.isnan(table.agreement["within", HALVES]):
        return ["No prefix changed the chance of success, so there is nothing to agree with.", *audit.remarks]

    def told(level: str, name: str) -> str:
        mean, low, high = (
            f"{value:.2f}".replace("-", "−").replace("nan", "?") for value in table.loc[level, name]
        )
        return f"{mean} ({low} to {high})"

    return [
        f"Two independent halves of the continuations agree at {told('within', HALVES)} within responses "
        f"and {told('between', HALVES)} between them. The ceiling is what the exact advantage would score "
        "against so noisy an estimate.",
        f"Within responses, entropy agrees with the size of the advantage at {told('size', 'entropy')}.",
        *audit.remarks,
    ]


def _label(audit: Audited, response: int) -> str:
    correct = audit.spans.correct.to_numpy()[audit.spans.response.searchsorted(response)]
    text = "".join(audit.pieces[response]).replace("\n", " ↵ ")
    return f"{'✓' if correct else '✗'} {audit.prompts[response][0][:40]} → {text[:40]}"
