"""The credit explorer: a group's responses, each token coloured by what training saw in it or did to it."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from workbench.analysis.intervals import wilson
from workbench.core.errors import WorkbenchError, unknown
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.layers import columns_of
from workbench.views.responses import distinct, responses_in
from workbench.views.rollouts import Rollouts
from workbench.views.token_view import Question
from workbench.views.view import View

# Given a run, a step, an episode, a position, a checkpoint and a count: one row per continuation, with
# `first` (its first token's id), `token`, `response`, `correct`, `truncated` and `error`.
Continue = Callable[[Run, int, int, int, int, int], pd.DataFrame]
_MOST_BRANCHES, _MOST_RESPONSES, _PREFIX_SHOWN = 8, 32, 160


def credit(runs: Runs, *, colour: str = "credit", step: int | None = None) -> View:
    """Browse the logged rollouts. It opens on `step`, coloured by `colour`."""
    return Explorer(load_runs(runs), colour, step)


class Explorer(Rollouts):
    scripts: tuple[str, ...] = ("tokens", "turns", "picker", "explorer")
    title = "Credit explorer"

    def __init__(self, runs: list[Run], colour: str = "credit", step: int | None = None) -> None:
        super().__init__(runs, step)
        self.colour = colour
        # At the first step the policy is still its reference, so that colour would be blank.
        if step is None and colour == "implicit_reward":
            self.start["step"] = max(self.logged[self.start["run"]], default=0)
        names = [
            run.columns_at("tokens", steps[-1]) for run, steps in zip(runs, self.logged, strict=True) if steps
        ]
        known = {layer for own in names for layer in columns_of(pd.DataFrame(columns=own))}
        if known and colour not in known:
            raise unknown("colour", colour, known)

    def opening(self) -> dict[str, Any]:
        return super().opening() | {"title": self.title, "colour": self.colour}

    def summary(self) -> str:
        steps = (
            f"{name}: {len(own)} logged steps" for name, own in zip(self.names, self.logged, strict=True)
        )
        return "\n".join([self.title, *steps])


class Fork(Explorer):
    """The explorer, with continuations from any token. It remembers them, so that a report can carry them."""

    scripts = ("tokens", "turns", "picker", "fork", "explorer")
    title = "Fork"

    def __init__(
        self, runs: list[Run], step: int | None, continue_from: Continue, checkpoint: int | None, samples: int
    ) -> None:
        super().__init__(runs, "entropy", step)
        self._continue, self.checkpoint, self.samples = continue_from, checkpoint, samples
        self.forks: dict[Question, dict[str, Any]] = {}

    def opening(self) -> dict[str, Any]:
        keys = ("run", "step", "episode", "position", "checkpoint", "samples")
        stored = [
            dict(zip(keys, place, strict=True), group=fork["group"]) for place, fork in self.forks.items()
        ]
        options = {"checkpoint": self.checkpoint, "samples": self.samples, "stored": stored}
        return super().opening() | {
            "fork": options | {"checkpoints": [run.checkpoint_steps for run in self.runs]}
        }

    def summary(self) -> str:
        forks = (
            f"Step {step}, episode {episode}, before position {position}, with checkpoint {checkpoint}: "
            f"{fork['correct']} of {fork['count']} succeed."
            for (_, step, episode, position, checkpoint, _), fork in self.forks.items()
        )
        return "\n".join([super().summary(), *forks])

    def sample(self) -> Iterator[tuple[Question, Any]]:
        for place, fork in reversed(self.forks.items()):
            yield ("fork", *place), fork
        yield from super().sample()

    def wanted(self) -> list[tuple[int, int, int]]:
        return [(run, step, fork["group"]) for (run, step, *_), fork in reversed(self.forks.items())]

    def on_fork(self, run: int, step: int, episode: int, position: int, checkpoint: int, samples: int) -> Any:
        place = run, step, episode, position, checkpoint, samples
        tokens = self.runs[run].at("tokens", step, ["group", "token_id", "token"], episode=episode)
        if not 0 <= position < len(tokens):
            have = (
                f"has positions 0 to {len(tokens) - 1}, not {position}" if len(tokens) else "was not logged"
            )
            raise WorkbenchError(f"Episode {episode} of step {step} {have}.")
        drawn, prefix = self._continue(self.runs[run], *place[1:]), "".join(tokens.token[:position])
        branches = drawn.groupby("first").agg(
            token=("token", "first"), count=("correct", "size"), correct=("correct", "sum")
        )
        branches["taken"] = branches.index == tokens.token_id[position]
        low, high = wilson(drawn.correct.sum(), len(drawn))
        self.start = {"run": run, "step": step, "group": int(tokens.group[0])}
        self.forks.pop(place, None)
        self.forks[place] = {
            "group": self.start["group"],
            "correct": drawn.correct.sum(),
            "count": len(drawn),
            "low": low,
            "high": high,
            "taken": tokens.token[position],
            "prefix": prefix if len(prefix) <= _PREFIX_SHOWN else f"…{prefix[-_PREFIX_SHOWN:]}",
            "branches": branches.nlargest(_MOST_BRANCHES, "count").to_dict("records"),
            "responses": distinct(responses_in(drawn), _MOST_RESPONSES, longest=1500),
        }
        return self.forks[place]
