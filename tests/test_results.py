"""The scripts that turn a sweep's tables into the results page."""

import importlib

import pandas as pd
import pytest

from tests.helpers import ROOT
from workbench.analysis import claims


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "reports")
    return importlib.import_module


def interval(difference):
    return {
        "difference": difference,
        "difference_low": difference - 0.01,
        "difference_high": difference + 0.01,
    }


def write_tables(folder, differences, **others):
    """Write the tables of a sweep with two seeds, in which GRPO ends at 0.5."""
    results = [
        {"method": method, "metric": "pass@1", "baseline": "grpo", "mean": 0.5 + difference, "verdict": ""}
        | interval(difference)
        for method, difference in differences.items()
    ]
    seeds = [
        {"method": method, "seed": seed, "steps": 20 + 2 * seed, "learning_rate": rate}
        for rate, method in enumerate(("untrained", *differences))
        for seed in (0, 1)
    ]
    for name, rows in {"results": results, "seeds": seeds, **others}.items():
        pd.DataFrame(rows).assign(section=1).to_csv(folder / f"{name}.csv", index=False)


def test_a_claim_comes_from_the_row_by_steps_and_the_lead_over_grpo_from_the_row_by_tokens(script, tmp_path):
    claim = dict.fromkeys(["setting", "metric", "direction", "baseline"], "any")
    claim |= {"against": "grpo", "margin": 0.03, "seeds": 2, "step": 8, "seeds_needed": None}
    judged = [
        claim | interval(-0.2) | {"method": "dapo", "outcome": claims.OPPOSITE},
        claim | interval(0.2) | {"method": "dapo_by_steps", "outcome": claims.SEEN},
        claim | interval(0.3) | {"method": "dapo_control", "outcome": claims.SEEN},
        claim | {"method": "rloo", "outcome": claims.NOT_TESTED},
    ]
    tuning = [
        {"method": method, "tried": rate, "chosen": rate == best, "at_edge": False}
        for method, best in (("dapo", "slow"), ("dapo_by_steps", "fast"))
        for rate in ("slow", "fast")
    ]
    write_tables(tmp_path, {"grpo": 0, "dapo": -0.1, "dapo_by_steps": 0.1}, claims=judged, tuning=tuning)
    (row,) = script("summarise").summary_of("baselines", tmp_path).to_dict("records")
    assert (row["method"], row["outcome"], row["difference"]) == ("dapo", claims.SEEN, 0.2)
    assert (row["pass@1 difference"], row["tuned"], row["tuned_at_equal_tokens"]) == (-0.1, "fast", "slow")
    assert row["baseline_rate"] == 1


def test_the_order_is_of_paired_differences_from_each_methods_own_sweep(script, tmp_path, monkeypatch):
    assemble = script("assemble")
    own = {"grpo": 0, "rloo": 0.02, "dapo": -0.05, "vineppo": -0.3}
    homes = {"baselines": ["grpo", "rloo"], "others": ["dapo", "vineppo"], "preference": []}
    # By their means, which are over different builds, the order would be the reverse.
    tiny = {
        (sweep, method): {"method": method, "pass@1 mean": 0.5 - own[method]}
        | {f"pass@1 {name}": value for name, value in interval(own[method]).items()}
        for sweep, methods in homes.items()
        for method in methods
    }
    tiny["preference", "grpo"] = tiny["baselines", "grpo"] | {"pass@1 mean": 0.99}
    write_tables(tmp_path, {"vineppo": -0.4, "grpo": 0, "dapo": 0.05, "rloo": 0.1})
    script("order").order_of(tmp_path).to_csv(tmp_path / "order.csv", index=False)
    monkeypatch.setattr(assemble, "homes", lambda: homes)
    monkeypatch.setattr(assemble, "HERE", tmp_path)

    said, table = assemble.order(tiny).split("\n\n")
    # Only GRPO and DAPO change places: τ is (5 − 1) / 6, and without VinePPO (2 − 1) / 3.
    assert "agree with **Kendall's τ = 0.67**" in said and "it is **Kendall's τ = 0.33**" in said
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert [row[0].split("`")[1] for row in rows] == ["rloo", "grpo", "dapo", "vineppo"]
    assert rows[1][1] == "50.0"
    assert rows[2][2:] == ["−5.0 (−6.0 to −4.0)", "55.0", "+5.0 (+4.0 to +6.0)", "21 |"]
