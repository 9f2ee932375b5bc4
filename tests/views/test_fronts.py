import pandas as pd
import pytest

import workbench as wb
from tests.helpers import HOME

pytestmark = pytest.mark.filterwarnings("ignore:Some steps trained on nothing")


def test_the_frontier_is_the_gold_reward_at_each_evaluations_kl_over_seeds(train):
    runs = [train(rewards="brevity", steps=4, eval_every=2, seed=seed) for seed in (0, 1)]
    means = pd.concat(run.evaluations for run in runs).groupby("step")[["kl", "correct", "score"]].mean()
    (chart,) = wb.views.frontier(runs).figures.values()
    assert list(chart.data[0].x) == pytest.approx(list(means.kl.clip(lower=0)), abs=1e-3)
    proxy, gold = wb.views.proxy(runs).figures.values()
    for one, column in ((chart, "correct"), (gold, "correct"), (proxy, "score")):
        assert list(one.data[0].y) == pytest.approx(list(means[column]), abs=1e-3)


@pytest.mark.slow
def test_a_proxy_that_rises_while_gold_falls_is_pointed_out(train):
    hacked = train(rewards="brevity", steps=10, eval_every=5, learning_rate=5e-3, eval_samples=16)
    assert "while the proxy goes on rising" in repr(wb.views.proxy(hacked))
    assert "goes on rising" not in repr(wb.views.proxy(train(steps=10, eval_every=5, learning_rate=5e-3)))


def test_a_run_without_a_kl_says_what_that_takes(train):
    assert "kl_log_share" in repr(wb.views.frontier(train(kl_log_share=0)))


@pytest.mark.slow
def test_the_pareto_front_is_chosen_on_validation_and_drawn_on_test(train):
    run = train("long_to_short", **HOME["long_to_short"])
    (part,) = (run.path / "results").iterdir()
    points = {"a": (3, 0.2, 0.1), "b": (9, 0.8, 0.7), "lucky": (10, 0.5, 0.9)}
    rows = [
        {
            "step": 2,
            "kind": "ties",
            "point": name,
            "split": split,
            "length": float(length),
            "accuracy": own[place],
        }
        for name, (length, *own) in points.items()
        for place, split in enumerate(["validation", "test"])
    ]
    pd.DataFrame(rows).assign(chosen=False, kl=0.0).to_parquet(part)
    (chart,) = wb.views.pareto(run).figures.values()
    assert [list(trace.y) for trace in chart.data if "lines" in trace.mode] == [[0.1, 0.7]]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'length'"):
        wb.views.pareto(run, x="lenght")
    with pytest.raises(wb.WorkbenchError, match="has no merges"):
        wb.views.pareto(train())
