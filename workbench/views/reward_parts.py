"""Each part of the reward beside correctness, and its share of what sets a group's responses apart."""

from typing import Any

import pandas as pd

from workbench.analysis.arms import Arm, arms
from workbench.analysis.reward_parts import judges_in_words, shares
from workbench.runs.run import Runs, load_runs
from workbench.views import text
from workbench.views.charts import Chart, chart
from workbench.views.curves import STEP_AXIS, Curves
from workbench.views.plot import Control, Frame, Plot
from workbench.views.theme import GREY, column_styles
from workbench.views.view import Stack, View

_TITLE = "The reward's parts"
_NOTE = (
    "A part's share is how much it decides which response of a group scores more. A part that is equal "
    "throughout a group teaches nothing, however large. What a method itself adds to the score is not shown."
)


def rewards(runs: Runs) -> View:
    """Each entry of `rewards` over training, its share of their sum's variance, and what any judge cost."""
    found = {arm.label: _Parts(arm) for arm in arms(load_runs(runs))}
    if not (found := {label: parts for label, parts in found.items() if parts.names}):
        return text.heading(_TITLE, "No step has been trained under the setting rewards.")
    listed = list(found.values())
    methods = Control("Method", list(found), is_menu=True)
    sentences = [f"{label}: {sentence}" for label, parts in found.items() for sentence in parts.sentences()]
    plot = Plot(lambda at: Frame(listed[at].charts()), methods, computes=False)
    return Stack(text.heading(_TITLE, _NOTE), plot, text.bullets(sentences))


class _Parts:
    def __init__(self, arm: Arm) -> None:
        self._arm, tables = arm, [table for table in map(shares, arm.runs) if len(table)]
        self.names = list(dict.fromkeys(name for table in tables for name in table))
        self._overall = pd.concat(tables).mean().dropna() if tables else pd.Series()
        self._shares = Curves({arm.label: [table.reset_index() for table in tables]})
        self._means = Curves({arm.label: [run.metrics for run in arm.runs]})

    def charts(self) -> list[Chart]:
        labels = [name.removeprefix("reward_") for name in self.names]
        styles = dict(zip(self.names, column_styles(labels).values(), strict=True))

        def series(curves: Curves, styles: dict[str, Any]) -> list[dict[str, Any]]:
            return [line | style for name, style in styles.items() for line in curves.series(name)]

        beside = styles | {"accuracy": {"name": "share correct", "colour": GREY, "dash": 1}}
        share_axis = {"label": "within groups", "percent": True, "zero": True}
        return [
            chart(
                series(self._means, beside),
                title="Mean of each part",
                x=STEP_AXIS,
                y={"label": "before its weight"},
            ),
            chart(
                series(self._shares, styles), title="Share of the score's variance", x=STEP_AXIS, y=share_axis
            ),
        ]

    def sentences(self) -> list[str]:
        listed = ", ".join(
            f"{name.removeprefix('reward_')} {share:.0%}" for name, share in self._overall.items()
        )
        overall = f"On average the shares were {listed}." if listed else "Every group was tied."
        return [overall, *judges_in_words(self._arm.runs)]
