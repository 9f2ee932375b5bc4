"""The parts of a run's reward: how much each sets responses apart, and what its judges cost."""

import pandas as pd

from workbench.core.progress import counted
from workbench.runs.run import Run
from workbench.tasks.functions import labels_of

_PREFIX = "reward_"


def weights_of(run: Run, step: int) -> dict[str, float]:
    """Give each summed reward's weight at a step, by its column. A run with `rewards` unset has none."""
    settings = run.settings_at(step)
    labels = labels_of(settings.rewards or ()) if run.origin == "trained" else []
    return {
        _PREFIX + label: weight
        for label, weight in zip(labels, settings.reward_weights or [1.0] * len(labels), strict=False)
    }


def shares(run: Run) -> pd.DataFrame:
    """By step, each part's share of the score's variance within groups: Cov(w·r, score) / Var(score).

    Credit compares the responses of a group, so a part that is equal for all of them teaches nothing, however
    large. The shares sum to 1. One is negative where its part works against the sum.
    """
    stretches = [run.last_step, *(event["step"] for event in run.info["history"] if event["step"])]
    names = list(dict.fromkeys(name for step in stretches for name in weights_of(run, step)))
    if not names or not run.steps("episodes"):
        return pd.DataFrame()
    # Where the reward is the verdict alone, no score is logged.
    columns = ["step", "group", "score", *names]
    episodes = run.read("episodes", columns).reindex(columns=columns).dropna(subset="score")
    if episodes.empty:
        return pd.DataFrame()
    steps = episodes.step.unique()
    weights = pd.DataFrame([weights_of(run, step) for step in steps], index=steps, columns=names)
    parts = (episodes[names] * weights.loc[episodes.step].to_numpy()).astype(float).fillna(0)
    centred = parts - parts.groupby([episodes.step, episodes.group]).transform("mean")
    covariances = centred.mul(centred.sum(axis=1), axis=0).groupby(episodes.step).sum()
    variance = covariances.sum(axis=1)
    return covariances.div(variance.where(variance > 1e-12), axis=0)


def judges_in_words(runs: list[Run]) -> list[str]:
    """Say what each judge of some seeds did, in training and evaluation together."""
    rows = [{"label": label} | counts for run in runs for label, counts in run.info.get("judges", {}).items()]
    said = []
    for label, own in pd.DataFrame(rows).groupby("label", sort=False).sum().iterrows() if rows else ():
        agreement = (
            f"It put {own.gold_agreed / own.gold_pairs:.0%} of {counted(int(own.gold_pairs), 'pair')} in the "
            "order of their gold labels, where chance is 50%."
            if own.gold_pairs
            else "No gold labels could check it."
        )
        said.append(
            f"The reward {label} made {counted(int(own.calls), 'call')}, of {own.prompt_tokens:,.0f} tokens "
            f"in and {own.completion_tokens:,.0f} out. It found {counted(int(own.cached), 'verdict')} in its "
            f"cache, and failed to get {own.failures:,.0f}. {agreement}"
        )
    return said
