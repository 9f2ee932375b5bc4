"""Why a run is not learning, in plain words, with the evidence drawn."""

import math
from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from workbench.analysis.arms import Arm, run_names
from workbench.analysis.comparison import leading_metric
from workbench.analysis.estimators import by_problem
from workbench.analysis.findings import amount, level, unit_of
from workbench.analysis.history import held_out_ends, held_out_gain
from workbench.analysis.symptoms import Symptom, symptoms
from workbench.runs.run import Run, Runs, load_runs
from workbench.views import text
from workbench.views.charts import Chart
from workbench.views.curves import NO_STEPS, Curves
from workbench.views.plot import Plot
from workbench.views.theme import GREY, colour
from workbench.views.view import Stack, View

# Of more runs than this, only those with something amiss are listed.
_MOST_LISTED = 8
_CHECKED = ("accuracy", "entropy", "length", "truncated_share", "grad_norm")


def diagnose(runs: Runs) -> "Diagnosis":
    """Each symptom with its evidence, the step at which it began and what to change. See `.symptoms`."""
    return Diagnosis(load_runs(runs))


class Diagnosis(Stack):
    def __init__(self, runs: list[Run]) -> None:
        found = [symptoms(run) for run in runs]
        self._cases = [
            (run, label, name, own, _headline(run, own))
            for run, (label, name), own in zip(runs, run_names(runs), found, strict=True)
        ]
        super().__init__(*self._parts())

    @property
    def symptoms(self) -> pd.DataFrame:
        """One row per run and symptom, in order of onset."""
        rows = [{"run": name, **one._asdict()} for _, _, name, own, _ in self._cases for one in own]
        return pd.DataFrame(rows, columns=["run", "symptom", "step", "evidence", "advice"])

    def _parts(self) -> Iterator[View]:
        well = {
            run
            for run, _, _, own, _ in self._cases
            if len(self._cases) > _MOST_LISTED and run.status == "finished" and not own + run.info["warnings"]
        }
        note = f"{len(well)} of {len(self._cases)} runs finished with no symptom and no warning." * bool(well)
        yield text.heading("Diagnosis", note)
        for run, label, name, own, headline in (case for case in self._cases if case[0] not in well):
            yield text.paragraph(Markup("{}. {}").format(text.named(name, colour(label)), headline))
            for symptom in own:
                yield _words(symptom)
                yield Plot.of([_evidence(run, label, symptom)])

    def summary(self) -> str:
        lines = ["Diagnosis"]
        for _, _, name, own, headline in self._cases:
            lines.append(f"{name}: {headline}")
            lines += [
                f"- {one.title}, from step {one.step}. {one.evidence} What to change: {one.advice}"
                for one in own
            ]
        return "\n".join(lines)


def _words(symptom: Symptom) -> text.Text:
    # Settings and code stand between backticks.
    parts = [
        Markup("<code>{}</code>").format(part) if place % 2 else part
        for place, part in enumerate(symptom.advice.split("`"))
    ]
    advice = Markup("<b>What to change:</b> {}").format(Markup("").join(parts))
    title = text.heading(f"{symptom.title}, from step {symptom.step}", level=4)
    return title + text.paragraph(symptom.evidence) + text.paragraph(advice)


def _headline(run: Run, found: list[Symptom]) -> str:
    status, steps, sentences = run.status, run.last_step, []
    if status != "finished":
        explained = status != "failed" or any(one["kind"] != "spike" for one in run.incidents)
        cause = "" if explained else f", with {run.info.get('error')}"
        sentences.append(f"It {'has' if status == 'failed' else 'is'} {status} after step {steps}{cause}.")
    if (ends := held_out_ends(run)) and (metric := leading_metric([Arm(run.name, [run])])):
        gain = held_out_gain(*ends, metric)
        low, high = (amount(end, metric, signed=True) for end in gain[1:])
        spread = (
            "" if math.isnan(gain.low) else f" (a change of {low} to {high}{unit_of(metric)}, over problems)"
        )
        before, after = (level(by_problem(metric, samples).mean(), metric) for samples in ends)
        sentences.append(f"Held-out {metric} went from {before} to {after}{spread}.")
    if len(found) > 1:
        sentences.append(
            f"{len(found)} symptoms follow, the earliest first: later ones are often its effects."
        )
    elif not found:
        sentences.append("No symptom was found." if steps else NO_STEPS)
    if steps and (unlogged := [name for name in _CHECKED if run.metrics[name].isna().all()]):
        sentences.append(f"It has no record of {', '.join(unlogged)}, so faults there would not show.")
    sentences += [f"Warning: {warning}" for warning in run.info["warnings"]]
    return " ".join(sentences)


def _evidence(run: Run, label: str, symptom: Symptom) -> Chart:
    """The symptom's metric, with any second one in grey."""
    curves, (first, *others) = Curves({label: [run.metrics]}), symptom.metrics
    drawn = curves.chart(first, [{"x": symptom.step, "label": f"step {symptom.step}"}])
    drawn["series"] = [one | {"name": first if others else ""} for one in drawn["series"]]
    drawn["series"] += [
        one | {"name": name, "colour": GREY} for name in others for one in curves.series(name)
    ]
    drawn["y"] |= {"zero": True} | ({"label": ""} if others else {})
    if first == "grad_norm":
        drawn["y"] |= {"log": 10, "zero": False}
    return drawn | {"title": "" if others else drawn["title"], "name": symptom.title, "height": 130}
