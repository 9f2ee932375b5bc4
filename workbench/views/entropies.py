"""Entropy over training, and how it is spread over the tokens of one step."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup

from workbench.analysis import token_entropy
from workbench.analysis.arms import arms
from workbench.runs.run import Run, Runs, load_runs
from workbench.views import text
from workbench.views.charts import Chart, chart
from workbench.views.curves import Curves, axis_of, over_seeds
from workbench.views.plot import Control, Frame, Plot
from workbench.views.responses import spread
from workbench.views.rollouts import why_no_tokens
from workbench.views.theme import GREY
from workbench.views.view import Stack, View

_TITLE = "Entropy over training"
_MOST_STEPS, _MOST_EMBEDDED = 500, 12
# Of a step's tokens, over all runs, to embed the slider's positions.
_MOST_READS = 300
_MOST_TOKENS, _STRETCHES = 12, 6


def entropy(runs: Runs) -> View:
    """Curves with seed bands, accuracy against entropy, and the entropy of the tokens at any logged step."""
    return Entropy(load_runs(runs))


def _sampled_steps(run: Run) -> list[int]:
    """The logged steps. A run on stored responses samples only at some, and the rest have no entropy."""
    logged, metrics = run.steps("tokens"), run.metrics
    unsampled = set(metrics.step[metrics.entropy.isna()]) if "entropy" in metrics else set()
    return [step for step in logged if step not in unsampled] or logged


class Entropy(Stack):
    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.arms, self.curves = runs, arms(runs), Curves.of(runs)
        self.logged = {run: _sampled_steps(run) for arm in self.arms for run in arm.runs}
        every_step = max(self.logged.values(), key=lambda steps: (steps[-1:], len(steps)))
        self.steps = sorted(spread(every_step, _MOST_STEPS))
        charts = functools.cache(self._over_training)
        over_training = self.curves.plot(charts) if charts(False) else None
        super().__init__(text.heading(_TITLE, self.curves.note(runs)), over_training)
        if self.steps:
            embedded = max(2, min(_MOST_EMBEDDED, _MOST_READS // len(runs)))
            slider = Control("Step", list(map(str, self.steps)), len(self.steps) - 1, embedded=embedded)
            self.parts += [text.heading("Tokens at one step", level=4), Plot(self._at_a_step, slider)]
        elif self.curves.steps:
            self.parts.append(text.paragraph(why_no_tokens(runs[0])))

    def _over_training(self, smooth: bool) -> list[Chart]:
        own, recomputed = (
            self.curves.chart(name, smooth=smooth) for name in ("entropy", "recomputed_entropy")
        )
        charts = [own, self._against_accuracy()] if own["series"] else []
        return [*charts, recomputed] if recomputed["series"] else charts

    def _at_a_step(self, at: int) -> Frame:
        step, drawn, elsewhere = self.steps[at], [self._first], set()
        for arm in self.arms:
            nearest = {run: self._nearest(run, step) for run in arm.runs if self.logged[run]}
            elsewhere |= set(nearest.values()) - {step}
            drawn.append((self.curves.styles[arm.label], self._tokens(nearest)))

        def series(measure: Callable[[pd.DataFrame], pd.Series]) -> Iterator[dict[str, Any]]:
            for style, seeds in filter(lambda pair: pair[1], drawn):
                yield style | over_seeds(pd.concat(map(measure, seeds), axis=1).sort_index())

        reached = (int(tokens.position.max()) + 1 for _, seeds in drawn for tokens in seeds)
        longest = max([*reached, *(run.settings.max_new_tokens or 1 for run in self.runs)])
        spread_chart = chart(
            series(token_entropy.distribution),
            title="Distribution of token entropy",
            x={"label": "entropy (nats)", "log": 10},
            y={"label": "share of tokens", "percent": True, "zero": True},
        )
        position_chart = chart(
            series(functools.partial(token_entropy.by_position, longest=longest)),
            title="Entropy by position",
            x={"label": "position in the response", "whole": True},
            y={"label": "nats per token", "zero": True},
        )
        note = f"At step {step}, the most frequent tokens among the fifth with the highest entropy."
        if elsewhere:
            note += f" A run that did not log it shows its nearest: {', '.join(map(str, sorted(elsewhere)))}."
        return Frame(
            [spread_chart, position_chart], lambda: text.paragraph(note) + _forking_tokens(drawn[1:])
        )

    @functools.cached_property
    def _first(self) -> tuple[dict[str, Any], list[pd.DataFrame]]:
        """One arm's first logged step, which stays put while the slider moves."""
        step = self.steps[0]
        arm = next(arm for arm in self.arms if any(step in self.logged[run] for run in arm.runs))
        tokens = self._tokens({run: step for run in arm.runs if step in self.logged[run]})
        return {"name": f"{arm.label} at step {step}", "colour": GREY, "dash": 1}, tokens

    def _nearest(self, run: Run, step: int) -> int:
        return min(self.logged[run], key=lambda logged: abs(logged - step))

    def _tokens(self, steps: dict[Run, int]) -> list[pd.DataFrame]:
        """Each run's tokens at its step. Text that a run did not sample has no entropy, and is left out."""
        tables = [run.at("tokens", step, ["position", "token", "entropy"]) for run, step in steps.items()]
        return [own for table in tables if len(own := table.dropna(subset="entropy"))]

    def _against_accuracy(self) -> Chart:
        """Means over a few stretches of each run, since from step to step both only jitter."""
        series = []
        for label, seeds in self.curves.tables.items():
            if seeds:
                steps = pd.concat(table[["entropy", "accuracy"]] for table in seeds).reset_index()
                stretches = steps.groupby((steps.step - 1) * _STRETCHES // steps.step.max())
                means, bounds = stretches.mean(), stretches.step.agg(["min", "max"]).to_numpy()
                notes = [f"steps {first} to {last}" for first, last in bounds]
                path = {"mark": "path", "x": means.entropy, "y": means.accuracy, "notes": notes}
                series.append(self.curves.styles[label] | path)
        title = "Accuracy against entropy, from ○ to ●"
        return chart(series, title=title, x={"label": "entropy (nats per token)"}, y=axis_of("accuracy"))


def _forking_tokens(drawn: list[tuple[dict[str, Any], list[pd.DataFrame]]]) -> text.Text:
    rows = [
        [text.named(style["name"], style["colour"]), _chips(pd.concat(seeds))]
        for style, seeds in drawn
        if seeds
    ]
    return text.table([], rows)


def _chips(tokens: pd.DataFrame) -> Markup:
    chip = Markup(
        '<span title="Mean entropy {:.3g} nats" style="white-space: nowrap"><code>{}</code> {}%</span>'
    )
    return Markup(" &ensp;").join(
        chip.format(entropy, _visible(token), round(100 * share) or "<1")
        for token, share, entropy in token_entropy.forking_tokens(tokens, _MOST_TOKENS).itertuples()
    )


def _visible(token: str) -> str:
    return token.translate(str.maketrans(" \n\t", "␣↵→")) or "(part of a character)"
