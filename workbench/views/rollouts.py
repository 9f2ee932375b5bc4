"""Stored rollouts for a view: a run's logged steps, a step's groups, and a group's tokens."""

import functools
import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.arms import run_names
from workbench.analysis.findings import setting_of
from workbench.core.errors import WorkbenchError
from workbench.runs.run import Run
from workbench.views.embedding import Ready
from workbench.views.layers import layers_of, sources_of
from workbench.views.responses import abridged, spread
from workbench.views.token_view import Question, TokenView
from workbench.views.tokens import Block

_FACTS = ["episode", "length", "reward", "correct", "truncated", "error", "origin", "trained"]
# About a screenful: what is read at once, and what a group comes with. The rest is asked for on scrolling.
_AT_ONCE = 1600
_MOST_STEPS, _MOST_PLACES = 6, 18
# Of one response, in a sample. Even the least compressible then fit a notebook's budget.
_MOST_TOKENS, _MOST_CHARACTERS = 2500, 20_000
_NOT_EMBEDDED = "This run was not embedded. A live kernel shows it."
_NOT_FINITE = "This step failed, and this group has no finite credit."


class Rollouts(TokenView):
    """Answers the questions of assets/picker.js."""

    # The most tokens, over all runs, that are read to embed a sample.
    sampled_tokens = 9000
    shows_numbers = True

    def __init__(self, runs: list[Run], step: int | None = None) -> None:
        self.runs, self.names = runs, [name for _, name in run_names(runs)]
        self.logged = list(map(_browsable, runs))
        if not isinstance(step, Integral | None):
            raise WorkbenchError(f"step must be a whole number, not {step!r}.")
        if step is not None and not any(step in steps for steps in self.logged):
            nearest = sorted(sorted(self.logged[0], key=lambda logged: abs(logged - step))[:12])
            raise WorkbenchError(f"{runs[0].name} logged no tokens at step {step}. It has steps {nearest}.")
        run = next(
            (i for i, steps in enumerate(self.logged) if (steps if step is None else step in steps)), 0
        )
        self.start = {"run": run, "step": next(iter(self.logged[run]), 0) if step is None else step}
        self.episodes = functools.lru_cache(4)(self._episodes)
        self._block = functools.lru_cache(8)(self._read_block)

    def opening(self) -> dict[str, Any]:
        note = " and ".join(dict.fromkeys(map(setting_of, self.runs)))
        return {
            "note": f"{self.names[0] if len(self.runs) == 1 else 'Runs'} with {note}.",
            "runs": self.names,
            "start": self.start,
        }

    def on_steps(self, run: int) -> dict[str, Any]:
        return self._steps(run, _browsable(self.runs[run]))

    def _steps(self, run: int, steps: list[int]) -> dict[str, Any]:
        marks = {one["step"]: one["kind"].replace("_", " ") for one in self.runs[run].incidents}
        return {
            "steps": Ready(steps),
            "count": len(steps),
            "marks": marks,
            "reason": _NOT_EMBEDDED if self.logged[run] else why_no_tokens(self.runs[run]),
        }

    def on_step(self, run: int, step: int) -> dict[str, Any]:
        whole = self._step(run, step)
        return whole | {"next": self.answered("group", run, step, whole["first"])}

    def _step(self, run: int, step: int) -> dict[str, Any]:
        groups = [
            {
                "id": group,
                "prompt": min((one["prompt"] for one in members), key=len)[:90],
                "tied": len({one["reward"] for one in members if not np.isnan(one["reward"])}) < 2,
                **{name: Ready(one[name] for one in members) for name in ("episode", "correct", "truncated")},
            }
            for group, members in self.episodes(run, step).items()
        ]
        stored = self.runs[run]
        if not self.shows_numbers:
            layers = []
        elif names := sources_of(stored.columns_at("tokens", step)):
            layers = layers_of(stored.at("tokens", step, names), stored.info.get("recomputed"))
        else:
            layers = layers_of(_of_whole_responses(stored.at("episodes", step)))
        if "not_finite" in self._incidents(run, step):
            layers = [
                layer | {"absent": _NOT_FINITE} if layer["key"] == "credit" else layer for layer in layers
            ]
        return {
            "groups": groups,
            "count": len(groups),
            "first": self._first_group(run, step),
            "layers": layers,
        }

    def _incidents(self, run: int, step: int) -> list[str]:
        return [one["kind"] for one in self.runs[run].incidents if one["step"] == step]

    def _first_group(self, run: int, step: int) -> int:
        """At an incident, a group whose credit is not finite, or else the one that was pushed hardest.

        At any other step, one with right and wrong answers.
        """
        if self._incidents(run, step) and self.runs[run].origin == "trained":
            tokens = self.runs[run].at("tokens", step, ["group", "episode", "credit", "push"])
            trained = self.runs[run].at("episodes", step, ["episode", "trained"]).query("trained").episode
            faulty = tokens.episode.isin(trained) & ~np.isfinite(tokens.credit)
            return int(tokens.group[tokens.push.abs().fillna(0).mask(faulty, np.inf).idxmax()])
        groups = self.episodes(run, step)
        return min(groups, key=lambda group: len({one["correct"] for one in groups[group]}) < 2)

    def on_texts(self, run: int, step: int) -> dict[str, Any]:
        """What a search looks through."""
        table = self.runs[run].at("episodes", step, ["group", "episode", "prompt", "response"])
        return {
            "prompts": table.set_index("group").prompt.to_dict(),
            "responses": table.set_index("episode").response.to_dict(),
        }

    def on_group(self, run: int, step: int, group: int) -> dict[str, Any]:
        members = self.episodes(run, step)[group]
        prompt, rollouts, room = min((one["prompt"] for one in members), key=len), [], _AT_ONCE
        for one in members:
            room -= one["length"]
            tokens = self._block(run, step, one["block"]).of(one["episode"], None) if room >= 0 else {}
            rollouts.append(
                {name: one[name] for name in _FACTS} | {"hint": _addition(one["prompt"], prompt)} | tokens
            )
        return {
            "prompt": abridged(prompt, _MOST_CHARACTERS),
            "gold": members[0]["gold"],
            "rollouts": rollouts,
        }

    def on_tokens(
        self, run: int, step: int, group: int, episode: int, most: int | None = None
    ) -> dict[str, Any]:
        block = next(one["block"] for one in self.episodes(run, step)[group] if one["episode"] == episode)
        return self._block(run, step, block).of(episode, most)

    def _episodes(self, run: int, step: int) -> dict[int, list[dict[str, Any]]]:
        """Each group's episodes, each with the `block` of episodes that its tokens are read with."""
        table = self.runs[run].at("episodes", step, [*_FACTS, "group", "prompt", "gold"])
        if not self.runs[run].columns_at("tokens", step):
            table["length"] = self.runs[run].at("episodes", step, ["response"]).response.map(_words).map(len)
        groups: dict[int, list[dict[str, Any]]] = {}
        rows = [
            dict(zip(table, row, strict=True))
            for row in zip(*(table[name].tolist() for name in table), strict=True)
        ]
        for _, pairs in groupby(
            zip(table.length.cumsum() // _AT_ONCE, rows, strict=True), key=lambda pair: pair[0]
        ):
            block = [row for _, row in pairs]
            for row in block:
                groups.setdefault(row["group"], []).append(
                    row | {"block": range(block[0]["episode"], block[-1]["episode"] + 1)}
                )
        return groups

    def _read_block(self, run: int, step: int, episodes: range) -> Block:
        if not self.runs[run].columns_at("tokens", step):
            whole = self.runs[run].at("episodes", step, episode=episodes)
            words = _of_whole_responses(whole).assign(
                episode=whole.episode, token=whole.response.map(_words), given=""
            )
            return Block(words.explode("token", ignore_index=True), numbers=True)
        columns = None if self.shows_numbers else ["episode", "turn", "token", "given"]
        tokens = self.runs[run].at("tokens", step, columns, episode=episodes)
        return Block(
            tokens, numbers=self.shows_numbers, turns=self.runs[run].at("turns", step, episode=episodes)
        )

    def wanted(self) -> list[tuple[int, int, int]]:
        """The runs, steps and groups that a sample must begin with."""
        return []

    def sample(self) -> Iterator[tuple[Question, Any]]:
        places, left = self.embedded_places(), self.sampled_tokens
        for run, steps in enumerate(self.logged):
            own = sorted(step for owner, step in places if owner == run)
            yield ("steps", run), self._steps(run, own) | {"count": len(steps), "partial": True}
        for index, (run, step) in enumerate(places):
            # The first place has a third of the room, and each later one an equal share of what is left.
            sizes = self._groups_within(
                run, step, left // (len(places) - index if index else min(3, len(places)))
            )
            if index and sum(sizes.values()) > left:
                return
            for order, group in enumerate(sizes):
                question, answer = self.answered("group", run, step, group)
                yield question, answer
                # After its first group, so that a step which the page has no room for is not offered.
                if order == 0:
                    yield from self._sample_step(run, step, list(sizes))
                for one in answer["rollouts"]:
                    if "tokens" not in one and left > 0:
                        question = "tokens", run, step, group, one["episode"]
                        yield question, self.ask(*question, _MOST_TOKENS)
                    left -= min(one["length"], _MOST_TOKENS)

    def _sample_step(self, run: int, step: int, groups: list[int]) -> Iterator[tuple[Question, Any]]:
        whole, texts = self._step(run, step), self.on_texts(run, step)
        held = [group for group in whole["groups"] if group["id"] in groups]
        yield ("step", run, step), whole | {"groups": held, "partial": True}
        keys = {"prompts": groups, "responses": [episode for group in held for episode in group["episode"]]}
        searched = {
            kind: {key: texts[kind][key][: 2 * _MOST_CHARACTERS // len(own)] for key in own}
            for kind, own in keys.items()
        }
        yield ("texts", run, step), searched | {"partial": True}

    def embedded_places(self) -> list[tuple[int, int]]:
        """The runs and steps to embed: what the view opens on, incidents, and steps from all over."""
        ranked = [(-1, 0, run, step) for run, step, _ in self.wanted()]
        for run, steps in enumerate(self.logged):
            opening = sorted(steps, key=lambda step: abs(step - self.start["step"]))[:1]
            incidents = [one["step"] for one in self.runs[run].incidents if one["step"] in steps]
            own = dict.fromkeys([*opening, *incidents, *spread(steps, _MOST_STEPS)])
            # Where not all runs fit, each method's first seed comes before any second one.
            earlier_seeds = sum(other.name == self.runs[run].name for other in self.runs[:run])
            turn = -1 if run == self.start["run"] else earlier_seeds
            ranked += [(rank, turn, run, step) for rank, step in enumerate(own)]
        places = dict.fromkeys((run, step) for *_, run, step in sorted(ranked, key=lambda place: place[:2]))
        return list(places)[:_MOST_PLACES]

    def _groups_within(self, run: int, step: int, room: int) -> dict[int, int]:
        """The sizes of the step's first groups, at least one."""
        groups = self.episodes(run, step)
        sizes = pd.Series({group: sum(one["length"] for one in members) for group, members in groups.items()})
        wanted = [group for *place, group in self.wanted() if place == [run, step]]
        order = list(dict.fromkeys([*wanted, self._first_group(run, step), *groups]))
        count = max(1, len(set(wanted)), int((sizes[order].cumsum() <= room).sum()))
        return {int(group): int(sizes[group]) for group in order[:count]}


def _browsable(run: Run) -> list[int]:
    """A run that was not trained here may have text but no tokens. Its words are then shown as tokens."""
    return run.steps("tokens" if run.origin == "trained" else "episodes")


def _words(response: str) -> list[str]:
    return re.findall(r"[^\S\n]*\S{1,40}|\n|[^\S\n]+", response) or [""]


def _of_whole_responses(episodes: pd.DataFrame) -> pd.DataFrame:
    return episodes.filter(["advantage", "reward"]).rename(columns={"advantage": "credit"})


def why_no_tokens(run: Run) -> str:
    if run.origin != "trained":
        return "This run has no log-probs. `workbench score` adds them."
    return (
        f"No tokens have been logged yet, or a step has more than the token_log_budget of "
        f"{run.settings.token_log_budget:,}."
    )


def _addition(prompt: str, plain: str) -> str:
    """What a hinted prompt has beyond the group's shortest."""

    def shared(one: str, other: str) -> int:
        return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))

    start = shared(prompt, plain)
    end = shared(prompt[start:][::-1], plain[start:][::-1])
    return prompt[start : len(prompt) - end]
