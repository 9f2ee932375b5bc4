"""A map of the held-out problems that training gained and lost, with their rollouts."""

import functools
from collections.abc import Iterator
from typing import Any

import pandas as pd

from workbench.analysis import coverage
from workbench.analysis.arms import evaluated_untrained, run_names
from workbench.analysis.coverage import FATES, Evaluation
from workbench.runs.run import Run
from workbench.views.responses import Response, abridged, distinct, responses_in, spread
from workbench.views.token_view import Question, TokenView

_TITLE = "Problems gained and lost"
_MOST_STEPS, _MOST_EMBEDDED = 500, 6
_MOST_SQUARES, _MOST_RESPONSES, _MOST_OPENED = 400, 12, 160


class Evaluations:
    """The evaluations of some runs, each read once. `steps` are those that a slider offers."""

    def __init__(self, runs: list[Run]) -> None:
        self._steps = {run: steps for run in runs if (steps := run.evaluated_steps)}
        self.runs = list(self._steps)
        self.from_the_start = set(filter(evaluated_untrained, self.runs))
        steps = sorted({step for own in self._steps.values() for step in own})
        self.steps = sorted(spread([step for step in steps if step] or steps, _MOST_STEPS))
        self.at = functools.lru_cache(256)(
            lambda run, step: Evaluation(
                run.at("evaluations", step, coverage.COLUMNS), run.settings.eval_samples
            )
        )

    def latest(self, run: Run, step: int) -> int | None:
        """Find its last evaluation up to `step`, other than the untrained model's."""
        later = self._steps[run][run in self.from_the_start :]
        return max((own for own in later if own <= step), default=None)


class ProblemMap(TokenView):
    scripts = ("tokens", "picker", "problems")

    def __init__(self, evaluations: Evaluations, categories: list[str]) -> None:
        self.evaluations, self.runs, self.categories = evaluations, evaluations.runs, categories
        self._responses = functools.lru_cache(16)(_responses_by_problem)
        self._problems = functools.cache(_prompts_and_golds)

    def opening(self) -> dict[str, Any]:
        names = [name for _, name in run_names(self.runs)]
        return {
            "title": _TITLE,
            "steps": self.evaluations.steps,
            "runs": names,
            "categories": self.categories,
        }

    def summary(self) -> str:
        blocks = self.on_map(0, self.evaluations.steps[-1]).get("blocks", ())
        counts = (f"{block['name']} {sum(count for _, count in block['counts'])}" for block in blocks)
        return f"{_TITLE} by {self.runs[0].name}: {', '.join(counts) or 'not known'}."

    def sample(self) -> Iterator[tuple[Question, Any]]:
        steps = spread(self.evaluations.steps, _MOST_EMBEDDED)
        maps = {
            (run, step): self.on_map(run, step)
            for step in steps
            for run in range(len(self.runs))[: 12 if step == steps[0] else 3]
        }
        yield from ((("map", *place), answer) for place, answer in maps.items())
        # Gained and lost problems first, since they are what the map is for.
        wanted = {
            (run, answer["step"], cell[0]): (block["name"] in ("both", "neither"), order)
            for order, ((run, _), answer) in enumerate(maps.items())
            for block in answer.get("blocks", ())
            for cell in block["cells"]
        }
        yield from (
            self.answered("rollouts", *place)
            for place in sorted(wanted, key=wanted.__getitem__)[:_MOST_OPENED]
        )

    def on_map(self, run: int, step: int) -> dict[str, Any]:
        stored = self.runs[run]
        if stored not in self.evaluations.from_the_start:
            return {"reason": "This run has no evaluation from before training to be compared with."}
        if not (step := self.evaluations.latest(stored, step) or 0):
            return {"reason": "By this step, only this run's untrained model had been evaluated."}
        before = self.evaluations.at(stored, 0)
        table = coverage.fates(before, self.evaluations.at(stored, step))
        prompts = self._problems(stored).prompt.str[:100]
        table = table.assign(prompt=prompts, change=table.after - table.before).sort_values(
            "change", ascending=False
        )
        blocks = []
        for name, meaning in FATES.items():
            own = table[table.fate == name]
            shown = own.iloc[sorted(spread(range(len(own)), _MOST_SQUARES))]
            cells = list(shown[["prompt", "before", "after", "category"]].itertuples())
            counts = list(own.category.value_counts().items())
            blocks.append({"name": name, "help": meaning, "counts": counts, "cells": cells})
        return {"step": step, "samples": before.ks[-1], "blocks": blocks}

    def on_rollouts(self, run: int, step: int, problem: str) -> dict[str, Any]:
        sides = []
        for title, at in (("Untrained", 0), (f"Step {step}", step)):
            own = self._responses(self.runs[run], at)[problem]
            responses = distinct(own, _MOST_RESPONSES)
            shown = sum(one["count"] for one in responses)
            title += f": {sum(one.correct for one in own)} of {len(own)} correct"
            sides.append({"title": title + f", {shown} shown" * (shown < len(own)), "responses": responses})
        prompt, gold = self._problems(self.runs[run]).loc[problem]
        return {"prompt": abridged(prompt, 4000), "gold": gold, "sides": sides}


def _prompts_and_golds(run: Run) -> pd.DataFrame:
    return run.at("evaluations", 0, ["problem_id", "prompt", "gold"]).groupby("problem_id").first()


def _responses_by_problem(run: Run, step: int) -> dict[str, list[Response]]:
    table = run.at("evaluations", step, ["problem_id", *Response._fields])
    responses = responses_in(table)
    return {
        problem: [responses[row] for row in rows]
        for problem, rows in table.groupby("problem_id").indices.items()
    }
