"""The rollout browser: a group's responses, each token coloured by credit, entropy or log-prob."""

import functools
import math
from typing import Any

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError
from workbench.runs.run import Run, Runs, load_runs
from workbench.views.embedding import asset, has_live_front_end, render

COLOURINGS = ("credit", "entropy", "logprob", "push")
_TOKENS_IN_A_NOTEBOOK = 20_000
_MOST_STEPS = 6


class RolloutBrowser:
    """Holds its data, so that one script serves a live notebook, an executed one and a report."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    def __repr__(self) -> str:
        return f"Rollout browser of {', '.join(run['name'] for run in self.data['runs'])}"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        if has_live_front_end():
            bundle = _widget_class()(data=self.data)._repr_mimebundle_(**options)
            return {**(bundle[0] if isinstance(bundle, tuple) else bundle), "text/plain": repr(self)}
        # A widget needs a kernel to load; a frame does not.
        frame = render("frame.html", page=render("browser.html", data=self.data), summary=repr(self))
        return {"text/html": frame, "text/plain": repr(self)}


def credit(runs: Runs, *, colour: str = "credit", step: int | None = None) -> RolloutBrowser:
    """Browse a sample of the logged steps, or all of one `step`. `colour` is the first colouring shown."""
    return browse(load_runs(runs), _TOKENS_IN_A_NOTEBOOK, colour, step)


def browse(runs: list[Run], tokens: int, colour: str = "credit", step: int | None = None) -> RolloutBrowser:
    if colour not in COLOURINGS:
        raise WorkbenchError(f"colour must be one of {', '.join(COLOURINGS)}, not {colour!r}.")
    return RolloutBrowser({"colour": colour, "runs": [_run(run, tokens / len(runs), step) for run in runs]})


def _run(run: Run, budget: float, only: int | None) -> dict[str, Any]:
    tokens, episodes = run.tokens, run.episodes
    logged = sorted(map(int, tokens.step.unique()))
    if only is not None and only not in logged:
        raise WorkbenchError(f"{run.name} logged no tokens at step {only}. It has steps {logged}.")
    spaced = np.linspace(0, len(logged) - 1, min(len(logged), _MOST_STEPS)).round().astype(int)
    chosen = [logged[index] for index in spaced] if only is None else [only]
    share = budget / max(len(chosen), 1) if only is None else math.inf
    return {
        "name": f"{run.name}, seed {run.settings.seed}",
        "loggedSteps": len(logged),
        "steps": [
            _step(step, episodes[episodes.step == step], tokens[tokens.step == step], share)
            for step in chosen
        ],
    }


def _step(step: int, episodes: pd.DataFrame, tokens: pd.DataFrame, budget: float) -> dict[str, Any]:
    """The step's first groups, as many as the budget allows, and at least one."""
    places = tokens.groupby("episode").indices
    text, mask = tokens.token.to_numpy(), tokens["mask"].to_numpy(int)
    numbers = {name: tokens[name].to_numpy(float) for name in COLOURINGS}
    groups: list[dict[str, Any]] = []
    for _, members in episodes.groupby("group", sort=False):
        budget -= members.length.sum()
        if groups and budget < 0:
            break
        rollouts = [
            {
                "reward": _brief(episode.reward),
                "correct": bool(episode.correct),
                "truncated": bool(episode.truncated),
                "trained": bool(episode.trained),
                "tokens": text[places[episode.episode]].tolist(),
                "mask": mask[places[episode.episode]].tolist(),
                **{
                    name: list(map(_brief, values[places[episode.episode]]))
                    for name, values in numbers.items()
                },
            }
            for episode in members.itertuples()
        ]
        groups.append({"prompt": members.prompt.iloc[0], "rollouts": rollouts})
    return {"step": step, "allGroups": int(episodes.group.nunique()), "groups": groups}


def _brief(value: float) -> float | None:
    return float(f"{value:.3g}") if math.isfinite(value) else None


@functools.cache
def _widget_class() -> Any:
    import anywidget
    import traitlets

    class Widget(anywidget.AnyWidget):
        _esm = (
            asset("browser.js")
            + "\nexport default { render: ({ model, el }) => drawBrowser(el, model.get('data')) };"
        )
        _css = asset("browser.css")
        data: Any = traitlets.Dict().tag(sync=True)

    return Widget
