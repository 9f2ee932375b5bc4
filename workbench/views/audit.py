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
from workbench.views import text
from workbench.views.charts import Chart, chart
from workbench.views.embedding import Ready, rounded
from workbench.views.layers import scale_of
from workbench.views.plot import Plot
from workbench.views.responses import abridged, shortened
from workbench.views.theme import GREY, colour
from workbench.views.token_view import Question, TokenView
from workbench.views.tokens import compact
from workbench.views.view import Stack

_LEVELS = {"within": "Within a response", "between": "Between responses"}
_MOST_EMBEDDED, _MOST_NAMED, _MOST_DRAWN = 200, 16, 2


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


class Audit(Stack):
    def __init__(self, audits: list[Audited]) -> None:
        self.audits = audits
        self.names = [name for _, name in run_names([audit.run for audit in audits])]
        super().__init__(text.heading("Credit audit"))
        for name, audit in zip(self.names, audits, strict=True):
            table = text.Text(plain=audit.scores.round(2).to_string(index=False))
            self.parts += [
                text.paragraph(_note(name, audit), style=text.MUTED) + table,
                Plot.of([_forest(audit, level) for level in _LEVELS]),
                text.bullets(_remarks(audit)),
            ]
        self.responses = Responses(audits, self.names)
        self.parts += [
            text.heading(
                "Value of each prefix",
                "For the responses in which it moves most, with 95% intervals.",
                level=4,
            ),
            Plot.of([_value_chart(audits[0], response) for response in audits[0].order[:_MOST_DRAWN]]),
            self.responses,
        ]

    @property
    def scores(self) -> pd.DataFrame:
        """One row per run, level and method, with the correlation and its 95% interval."""
        tables = {name: one.scores for name, one in zip(self.names, self.audits, strict=True)}
        return pd.concat(tables, names=["run", None]).reset_index("run").reset_index(drop=True)


class Responses(TokenView):
    """A response's tokens, under the true advantage and under each method's credit."""

    scripts = ("tokens", "picker", "audit")

    def __init__(self, audits: list[Audited], names: list[str]) -> None:
        self.audits, self.names = audits, names

    def opening(self) -> dict[str, Any]:
        labels = [[_label(audit, response) for response in audit.order] for audit in self.audits]
        return {"title": "Along one response", "runs": self.names, "responses": labels}

    def summary(self) -> str:
        return f"{sum(len(audit.order) for audit in self.audits)} responses can be read token by token."

    def sample(self) -> Iterator[tuple[Question, Any]]:
        places = sorted((rank, run) for run, one in enumerate(self.audits) for rank in range(len(one.order)))
        return (self.answered("response", run, rank) for rank, run in places[:_MOST_EMBEDDED])

    def on_response(self, run: int, rank: int) -> dict[str, Any]:
        audit = self.audits[run]
        response = audit.order[rank]
        tokens, spans = audit.pieces[response], audit.spans[audit.spans.response == response]
        after = np.repeat(_values(spans)[1:], spans.tokens)
        first = sum(map(len, audit.pieces[:response]))
        rows = [
            {
                "name": name,
                "column": compact(rounded(values[first : first + len(tokens)], 3)),
                "largest": scale_of(values),
            }
            for name, values in audit.by_token.items()
        ]
        rows.append(
            {
                "name": "chance of success after it",
                "column": rounded(after, 3),
                "largest": 1,
                "unsigned": True,
            }
        )
        prompt, gold = audit.prompts[response]
        return {"prompt": abridged(prompt, 2000), "gold": gold, "tokens": Ready(tokens), "rows": rows}


def _values(spans: pd.DataFrame) -> np.ndarray:
    """Give the value before each span of a response, and then its outcome."""
    return np.append((spans["first"] + spans.second) / 2, float(spans.correct.iloc[0]))


def _value_chart(audit: Audited, response: int) -> Chart:
    tokens, spans = audit.pieces[response], audit.spans[audit.spans.response == response]
    values = _values(spans)
    low, high = (np.append(end, values[-1]) for end in wilson(values[:-1] * audit.samples, audit.samples))
    x: dict[str, Any] = {"label": "tokens written", "whole": True}
    if len(tokens) <= _MOST_NAMED:
        x = {
            "label": "once this token is written",
            "names": ["start", *(one.replace("\n", "↵").strip() or "␣" for one in tokens)],
        }
    series = {
        "name": "",
        "colour": GREY,
        "x": [*spans.start, len(tokens)],
        "y": values,
        "low": low,
        "high": high,
    }
    y = {"label": "chance of success", "percent": True, "range": [0, 1]}
    return chart([series], title=shortened(_label(audit, response), 44), x=x, y=y)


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
