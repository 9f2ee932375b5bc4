"""Choose a method's settings from its trials, which saw only validation problems."""

from typing import Any

import pandas as pd

from workbench.analysis.arms import Arm
from workbench.analysis.comparison import leading_metric
from workbench.analysis.estimators import BY_PROBLEM
from workbench.runs.run import load_run
from workbench.sweeps.items import Item, spelt


def best_of(trials: list[Item]) -> Item | None:
    """Of the trials that finished. A tie goes to the first."""
    metric = _metric(trials)
    choose = min if metric == "brier" else max
    finished = (trial for trial in trials if trial.state == "finished")
    return choose(finished, key=lambda trial: _score(trial, metric), default=None)


def tuning_table(items: list[Item]) -> pd.DataFrame:
    """One row per trial. `at_edge` marks a choice that is the least or the greatest number tried."""
    rows: list[dict[str, Any]] = []
    for trials in {id(item.trials[0]): item.trials for item in items if item.trials}.values():
        best, metric = best_of(trials), _metric(trials)
        for trial in trials:
            rows.append(
                {
                    "method": trial.row,
                    "tried": spelt(trial.tried),
                    "seed": trial.job.settings.seed,
                    "metric": metric,
                    "validation": _score(trial, metric) if trial.state == "finished" else None,
                    "chosen": trial is best,
                    "at_edge": trial is best and _at_edge(trial, trials),
                }
            )
    return pd.DataFrame(rows)


def _metric(trials: list[Item]) -> str:
    """Take the sweep file's metric. Where no response can be correct, all trials would tie in pass@k."""
    tune = trials[0].level.tune
    assert tune is not None
    if not tune.metric.startswith("pass@"):
        return tune.metric
    finished = [
        Arm(trial.row, [load_run(str(trial.folder))]) for trial in trials if trial.state == "finished"
    ]
    leading = leading_metric(finished)
    return leading if leading and leading != "pass@1" else tune.metric


def _score(trial: Item, metric: str) -> float:
    run = load_run(str(trial.folder))
    return float(BY_PROBLEM[metric](run.at("evaluations", run.result_step)).mean())


def _at_edge(best: Item, trials: list[Item]) -> bool:
    for name, value in best.tried.items():
        tried = {trial.tried[name] for trial in trials if type(trial.tried[name]) in (int, float)}
        if len(tried) > 1 and value in (min(tried), max(tried)):
            return True
    return False
