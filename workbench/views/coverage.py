"""pass@k and majority vote against the untrained model, and a map of the problems gained and lost."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis import coverage
from workbench.analysis.arms import UNTRAINED, arms, evaluated_arms, evaluated_untrained, left_out, run_names
from workbench.analysis.coverage import FATES, Evaluation
from workbench.analysis.findings import amount, setting_of
from workbench.analysis.intervals import ALPHA, interval
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.charts import Chart, chart
from workbench.views.responses import Response, abridged, distinct, responses_in
from workbench.views.theme import styles
from workbench.views.view import Question, View, spread

_TITLE = "Held-out pass@k"
_NOTHING = "Nothing has been evaluated yet."
_MOST_STEPS, _MOST_EMBEDDED, _MOST_CATEGORIES = 500, 6, 12
_MOST_SQUARES, _MOST_RESPONSES, _MOST_OPENED = 400, 12, 160
_MOST_RULES = 4
_SOLVED = {"label": "problems solved", "percent": True}


def pass_at_k(runs: Runs) -> View:
    """Unbiased pass@k at each evaluation, with 95% intervals over problems and seeds."""
    return Coverage(load_runs(runs))


class Coverage(View):
    scripts = ("chart", "tokens", "picker", "coverage")

    def __init__(self, runs: list[Run]) -> None:
        self.setting = setting_of(runs[0])
        self.untrained = [run for arm in evaluated_arms(runs) if arm.untrained for run in arm.runs]
        self.evaluated = {run: steps for run in runs if (steps := run.steps("evaluations"))}
        self.runs, self.arms = list(self.evaluated), arms(self.evaluated)
        self._from_the_start = set(filter(evaluated_untrained, self.runs))
        self.styles = styles([UNTRAINED, *(arm.label for arm in self.arms)])
        steps = sorted({step for own in self.evaluated.values() for step in own})
        self.steps = sorted(spread([step for step in steps if step] or steps, _MOST_STEPS))
        self._evaluation = functools.lru_cache(256)(
            lambda run, step: Evaluation(
                run.at("evaluations", step, coverage.COLUMNS), run.settings.eval_samples
            )
        )
        self._responses = functools.lru_cache(16)(_responses_by_problem)
        self._problems = functools.cache(_prompts_and_golds)
        self.on_curves = functools.lru_cache(16)(self._curves)

    def opening(self) -> dict[str, Any]:
        several = [len(arm.runs) > 1 for arm in self.arms]
        over = "problems, and over seeds where there are several" if any(several) else "problems (one seed)"
        over = "problems and seeds" if all(several) else over
        note = f"With {self.setting}; 95% intervals over {over}.{left_out(self.runs)}"
        return {
            "title": _TITLE,
            "note": note if several else "",
            "steps": self.steps,
            "runs": [name for _, name in run_names(self.runs)],
            "reason": _NOTHING,
        }

    def summary(self) -> str:
        found = self.on_curves(self.steps[-1])["parts"][0]["findings"] if self.steps else [_NOTHING]
        return "\n".join([f"{_TITLE}, with {self.setting}", *found])

    def sample(self) -> Iterator[tuple[Question, Any]]:
        steps = spread(self.steps, _MOST_EMBEDDED)
        yield from (self.answered("curves", step) for step in steps)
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

    def _latest(self, run: Run, step: int) -> int | None:
        """Its last evaluation up to `step`, other than the untrained model's."""
        later = self.evaluated[run][run in self._from_the_start :]
        return max((own for own in later if own <= step), default=None)

    def _curves(self, step: int) -> dict[str, Any]:
        """Each run counts with its latest evaluation up to `step`."""
        seeds = {UNTRAINED: [self._evaluation(run, 0) for run in self.untrained]} if self.untrained else {}
        remarks = {}
        for arm in self.arms:
            if reached := {run: own for run in arm.runs if (own := self._latest(run, step)) is not None}:
                seeds[arm.label] = [self._evaluation(run, own) for run, own in reached.items()]
                at = " to ".join(map(str, sorted({min(reached.values()), max(reached.values())})))
                finished = all(run.info["status"] == "finished" for run in reached)
                remarks[arm.label] = f"step {at}{'' if finished else ', unfinished'}"
                if len(reached) < len(arm.runs):
                    remarks[arm.label] += f", {len(reached)} of {len(arm.runs)} seeds"
        everything = [one for own in seeds.values() for one in own]
        shared = functools.reduce(pd.Index.intersection, (one.passes.index for one in everything))
        problems = everything[0].problems.loc[shared]
        sizes = problems.category[problems.category != ""].value_counts()
        names = sorted(sizes.index[:_MOST_CATEGORIES]) if len(sizes) > 1 else []
        subsets = {None: problems.index} | {name: problems.index[problems.category == name] for name in names}
        parts = [self._part(seeds, remarks, subset) | {"category": name} for name, subset in subsets.items()]
        return {"parts": parts, "categories": _by_category(parts[1:])}

    def _part(
        self, seeds: dict[str, list[Evaluation]], remarks: dict[str, str], problems: pd.Index
    ) -> dict[str, Any]:
        ks = next(iter(seeds.values()))[0].ks
        passes = {label: coverage.stacked(own, "passes", problems) for label, own in seeds.items()}
        start = passes.get(UNTRAINED)
        crossings = {
            label: None if start is None else coverage.crossover(passes[label], start) for label in remarks
        }
        rules = [
            {"x": k, "label": f"{label} crosses at k = {k}", "colour": self.styles[label]["colour"]}
            for label, k in crossings.items()
            if k and len(crossings) <= _MOST_RULES
        ]

        def series(label: str, values: np.ndarray) -> dict[str, Any]:
            curve = coverage.curve(values)
            return self.styles[label] | {"x": ks, "y": curve["mean"], "low": curve.low, "high": curve.high}

        axes: Any = {"x": {"label": "k (samples per problem)", "log": 2}, "y": _SOLVED}
        at_ks = (series(label, values[:, :, np.array(ks) - 1]) for label, values in passes.items())
        votes = (series(label, coverage.stacked(own, "votes", problems)) for label, own in seeds.items())
        return {
            "count": len(problems),
            "charts": [
                chart(at_ks, title="Any of k is right", rules=rules, **axes),
                chart(votes, title="The majority of k is right", **axes),
            ],
            "findings": [
                f"{label} {_alone(passes[label])}"
                if start is None
                else f"{label} ({remark}) {_against(passes[label], start, crossings[label], len(remarks))}"
                for label, remark in remarks.items()
            ],
        }

    def on_map(self, run: int, step: int) -> dict[str, Any]:
        stored = self.runs[run]
        if stored not in self._from_the_start:
            return {"reason": "This run has no evaluation from before training to be compared with."}
        if not (step := self._latest(stored, step) or 0):
            return {"reason": "By this step, only this run's untrained model had been evaluated."}
        before = self._evaluation(stored, 0)
        table = coverage.fates(before, self._evaluation(stored, step))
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


def _alone(passes: np.ndarray) -> str:
    solved = (f"{passes[:, :, k - 1].mean():.1%} at k = {k}" for k in sorted({1, passes.shape[2]}))
    return f"solves {' and '.join(solved)}."


def _against(trained: np.ndarray, untrained: np.ndarray, crossing: int | None, comparisons: int) -> str:
    """Intervals are paired over problems and widened for the number of methods, as a report's are."""
    n, parts = trained.shape[2], []
    for k in sorted({1, n}):
        difference = interval(trained[:, :, k - 1], untrained[:, :, k - 1], ALPHA / comparisons)
        mean, low, high = (amount(value, "pass@k", signed=True) for value in difference)
        parts.append(
            f"{mean} points at k = {k}" + ("" if np.isnan(difference.low) else f" ({low} to {high})")
        )
    sentence = f"against the untrained model: {' and '.join(parts)}."
    if crossing is None:
        return sentence
    doubt = (
        ", but one seed cannot establish that"
        if len(trained) < 2
        else ""
        if difference.high < 0
        else ", but that is within the noise"
    )
    return f"{sentence} The untrained model leads from k = {crossing}{doubt}."


def _by_category(parts: list[dict[str, Any]]) -> list[Chart]:
    """pass@1 and pass@n, with a row for each category."""
    if not parts:
        return []
    rows = {"names": [f"{part['category']} ({part['count']})" for part in parts]}
    methods = list(zip(*(part["charts"][0]["series"] for part in parts), strict=True))
    ks, charts = methods[0][0]["x"], []
    for index in sorted({0, len(ks) - 1}):
        series = [
            curves[0]
            | {"mark": "dots", "y": list(range(len(parts)))}
            | {
                to: [curve[key].iloc[index] for curve in curves]
                for to, key in (("x", "y"), ("low", "low"), ("high", "high"))
            }
            for curves in methods
        ]
        charts.append(chart(series, title=f"pass@{ks[index]} by category", x=_SOLVED, y=rows))
    return charts
