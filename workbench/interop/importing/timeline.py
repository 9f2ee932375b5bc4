"""An imported run's metrics: what its rollouts show at each step, under what its trainer logged."""

from typing import Any

import pandas as pd

from workbench.core.settings import Settings
from workbench.runs.parts import TABLES

_NORMS_REMEMBERED, _NORMS_NEEDED, _MOST_SPIKES = 20, 5, 3


def metrics_of(episodes: pd.DataFrame, logged: pd.DataFrame, *, knows_truncation: bool) -> pd.DataFrame:
    fresh = episodes[episodes.trained & (episodes.step > 0)]
    steps, groups = fresh.groupby("step"), fresh.groupby(["step", "group"]).reward
    seen = {
        "reward": steps.reward.mean(),
        "accuracy": steps.correct.mean(),
        "length": steps.length.mean(),
        "tied_share": (groups.nunique() < 2).groupby("step").mean(),
        "unscored_share": fresh.reward.isna().groupby(fresh.step).mean(),
    } | ({"truncated_share": steps.truncated.mean()} if knows_truncation else {})
    table = (
        logged.combine_first(pd.DataFrame(seen, dtype=float))
        if len(logged)
        else pd.DataFrame(seen, dtype=float)
    )
    columns = list(dict.fromkeys([*TABLES["metrics"]["float"].split(), *table]))
    return table.reindex(columns=columns).rename_axis("step").sort_index().reset_index()


def spikes_in(metrics: pd.DataFrame) -> list[dict[str, Any]]:
    """The largest, as incidents, by the rule that training applies."""
    norms = metrics.set_index("step").grad_norm.loc[lambda norm: norm > 0]
    times = norms / norms.rolling(_NORMS_REMEMBERED, min_periods=_NORMS_NEEDED).median().shift()
    spikes = times[times > Settings.model_fields["spike_factor"].default].nlargest(_MOST_SPIKES).sort_index()
    return [
        {
            "step": int(step),
            "checkpoint": None,
            "kind": "spike",
            "detail": f"The gradient norm was {norms[step]:.3g}, {ratio:,.0f} times its recent median.",
        }
        for step, ratio in spikes.items()
    ]
