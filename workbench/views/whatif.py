"""What-if: one stored step under several credit rules, side by side."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from workbench.core.errors import BusyError, WorkbenchError
from workbench.core.privacy import survived
from workbench.runs.run import Run
from workbench.views.embedding import rounded
from workbench.views.layers import scale_of
from workbench.views.rollouts import Rollouts
from workbench.views.theme import colour
from workbench.views.token_view import Question
from workbench.views.tokens import compact

_MEASURES = ("credit", "weighted")
# Tokens that are replayed to embed the sliders' positions, which keeps opening quick.
_MOST_REPLAYED = 500_000


class Replayed(NamedTuple):
    """`tokens` has `credit`, `weighted` and `mask` for each token of the step, indexed by episode."""

    tokens: pd.DataFrame
    note: str


class WhatIf(Rollouts):
    """`rules` are names with their sliders. `replay` takes a run, a step, a rule and slider positions."""

    scripts = ("tokens", "turns", "picker", "whatif")
    sampled_tokens, shows_numbers = 400, False

    def __init__(
        self,
        runs: list[Run],
        step: int | None,
        rules: list[tuple[str, list[dict[str, Any]]]],
        replay: Callable[[Run, int, int, tuple[int, ...]], Replayed],
    ) -> None:
        super().__init__(runs, step)
        self.rules, self._replay, self._replayed = rules, replay, 0
        self._outcome = functools.lru_cache(48)(self._attempt)

    def opening(self) -> dict[str, Any]:
        rules = [{"name": name, "colour": colour(name), "knobs": knobs} for name, knobs in self.rules]
        rules[0]["colour"] = "var(--muted)"
        return super().opening() | {"title": "What if", "rules": rules}

    def summary(self) -> str:
        run, step = self.start["run"], self.start["step"]
        lines = [f"What if, at step {step} of {self.names[run]}"]
        for rule, (name, knobs) in enumerate(self.rules if self.logged[run] else []):
            whole = self._outcome(run, step, rule, tuple(knob["start"] for knob in knobs))[0]
            lines.append(f"{name}: {whole.get('reason') or whole['note']}")
        return "\n".join(lines)

    def embedded_places(self) -> list[tuple[int, int]]:
        """One step of a run is enough, and each costs a replay for every slider's every position."""
        places = super().embedded_places()
        return [next(place for place in places if place[0] == run) for run in dict(places)][:3]

    def sample(self) -> Iterator[tuple[Question, Any]]:
        """Each group under the defaults, and then with each slider moved alone."""
        starts, groups = [[knob["start"] for knob in knobs] for _, knobs in self.rules], []
        for question, answer in super().sample():
            yield question, answer
            if question[0] == "group":
                groups.append(question[1:])
                run, step, group = groups[-1]
                yield from (self.answered("replay", run, step, *pair, group) for pair in enumerate(starts))
        limit = self._replayed + _MOST_REPLAYED
        for rule, positions in self._single_moves(starts):
            for run, step, group in groups:
                if self._replayed < limit:
                    yield self.answered("replay", run, step, rule, positions, group)

    def _single_moves(self, starts: list[list[int]]) -> Iterator[tuple[int, list[int]]]:
        for rule, (_, knobs) in enumerate(self.rules):
            for index, knob in enumerate(knobs):
                for position in set(range(len(knob["labels"]))) - {knob["start"]}:
                    yield rule, [*starts[rule][:index], position, *starts[rule][index + 1 :]]

    def on_replay(self, run: int, step: int, rule: int, positions: list[int], group: int) -> dict[str, Any]:
        whole, tokens = self._outcome(run, step, rule, tuple(positions))
        if tokens is None:
            return whole
        own = tokens[tokens.index.isin([one["episode"] for one in self.episodes(run, step)[group]])]
        columns = {name: own[name].to_numpy() for name in own}
        episodes = {
            int(episode): {name: compact(rounded(values[rows], 3)) for name, values in columns.items()}
            | {"means": {name: columns[name][rows].mean() for name in _MEASURES}}
            for episode, rows in own.groupby(level=0).indices.items()
        }
        return whole | {"episodes": episodes}

    def _attempt(
        self, run: int, step: int, rule: int, positions: tuple[int, ...]
    ) -> tuple[dict[str, Any], Any]:
        """One rule's failure, on one setting, leaves the others to be seen."""
        try:
            tokens, note = self._replay(self.runs[run], step, rule, positions)
        except BusyError:
            raise
        except Exception as error:
            return {
                "reason": str(error)
                if isinstance(error, WorkbenchError)
                else f"It raised {survived(error, 'A rule')}"
            }, None
        self._replayed += len(tokens)
        up, down = (tokens.credit > 0).mean(), (tokens.credit < 0).mean()
        note = f"Of the step's tokens, {up:.0%} go up and {down:.0%} down. {note}".strip()
        return {
            "note": note,
            "largest": {name: scale_of(tokens[name].to_numpy()) for name in _MEASURES},
        }, tokens
