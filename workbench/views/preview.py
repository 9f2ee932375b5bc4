"""What a model makes of a task before any training."""

from pathlib import Path
from typing import Any

import pandas as pd

from workbench.analysis.intervals import wilson
from workbench.core.progress import counted
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.tasks.names import title_of
from workbench.views.responses import abridged
from workbench.views.token_view import TokenView

_MOST_GROUPS, _MOST_RESPONSES, _LONGEST = 16, 8, 1500
_MOSTLY_TIED, _OFTEN_CUT_OFF = 0.75, 0.25


class Preview(TokenView):
    """`prompt` is the first as the model reads it, and `samples` has rows like those of `run.episodes`."""

    scripts = ("preview",)

    def __init__(
        self, settings: Settings, task: Task, prompt: str, samples: pd.DataFrame, notes: list[str]
    ) -> None:
        self.prompt, self.samples, self._settings, self._notes = prompt, samples, settings, notes
        self._tied = samples.groupby("group").reward.nunique() < 2
        self._scope = (
            f"{Path(settings.model).name} on {title_of(settings.task)}: {len(task.train):,} problems to "
            f"train on, {len(task.validation):,} to validate and {len(task.test):,} to test."
        )

    @property
    def tied_share(self) -> float:
        """Of groups, those whose responses all have one reward."""
        return float(self._tied.mean())

    def opening(self) -> dict[str, Any]:
        groups, rewards = [], [name for name in self.samples if name.startswith("reward")]
        for group, own in list(self.samples.groupby("group"))[:_MOST_GROUPS]:
            first = own.iloc[0]
            responses = [
                {name: row[name] for name in ("correct", "truncated", "error")}
                | {"response": abridged(row["response"], _LONGEST)}
                | {"rewards": [[name.removeprefix("reward_"), row[name]] for name in rewards]}
                for row in own.head(_MOST_RESPONSES).to_dict("records")
            ]
            tally = f"{own.correct.sum()} of {len(own)} correct{', tied' * bool(self._tied[group])}"
            asked = {"prompt": abridged(first.prompt, _LONGEST), "gold": abridged(first.gold, 300)}
            groups.append(asked | {"tally": tally, "tied": bool(self._tied[group]), "responses": responses})
        texts = {"scope": self._scope, "facts": self._facts(), "advice": [*self._advice(), *self._notes]}
        return texts | {"prompt": abridged(self.prompt, 4 * _LONGEST), "groups": groups}

    def summary(self) -> str:
        lines = ["Before training", self._scope, self._facts(), *self._advice(), *self._notes]
        return "\n".join([*lines, "The model reads:", abridged(self.prompt, 4 * _LONGEST)])

    def _facts(self) -> str:
        samples, tied, groups = self.samples, int(self._tied.sum()), len(self._tied)
        low, high = wilson(tied, groups)
        return (
            f"Of {len(samples)} responses, {samples.correct.mean():.0%} are correct and "
            f"{samples.truncated.mean():.0%} are cut off. {tied} of {groups} groups are tied: "
            f"{self.tied_share:.0%} ({low:.0%} to {high:.0%})."
        )

    def _advice(self) -> list[str]:
        samples, correct = self.samples, self.samples.correct.mean()
        if self.tied_share < _MOSTLY_TIED:
            said = ["There is something to learn: within many groups, some responses earn more than others."]
        else:
            if self._settings.samples_per_prompt == 1:
                mend = "Raise samples_per_prompt."
            elif correct > 0.5:
                mend = "The model already solves most of these. Use harder problems."
            else:
                mend = (
                    "If right answers are marked wrong below, change the prompt or the checker. If not, use "
                    "easier problems, a larger model, more samples_per_prompt or partial credit."
                )
            amount = "nothing" if self.tied_share == 1 else "little"
            said = [f"There is {amount} to learn here, since a tied group gives GRPO no gradient. {mend}"]
        if samples.truncated.mean() >= _OFTEN_CUT_OFF:
            said.append(
                f"Many hit max_new_tokens = {self._settings.max_new_tokens}. Raise it, or ask for brevity."
            )
        if len(errors := samples.error[samples.error != ""]):
            said.append(
                f"The checker failed on {counted(len(errors), 'response')}, first with {errors.iloc[0]}"
            )
        return said
