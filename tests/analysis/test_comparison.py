import shutil

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import edit_json
from workbench.analysis.arms import arms
from workbench.core.metric import Metric


def planted(runs, folder, method, correct, start=None):
    """Copies of the runs in which `method` ends with every held-out answer right, or every one wrong."""
    copies = [wb.load_run(shutil.copytree(run.path, folder / run.path.name)) for run in runs]
    for part in (part for run in copies if run.name == method for part in run.path.glob("evaluations/*")):
        table = pd.read_parquet(part)
        table.loc[table.step == 3, "correct"] = correct
        if start is not None:
            table.loc[table.step == 0, "correct"] = start
        table.to_parquet(part)
    return copies


def row(table, method, metric="pass@1"):
    return table.set_index(["method", "metric"]).loc[method, metric]


@pytest.mark.slow
def test_results_are_the_last_evaluations_means(six_runs):
    table = wb.compare(six_runs)
    expected = {
        name: pd.concat(run.evaluations.query(f"step == {step}") for run in runs).correct.mean()
        for name, step, runs in [
            ("untrained", 0, six_runs[:3]),
            ("grpo", 3, six_runs[:3]),
            ("nsr", 3, six_runs[3:]),
        ]
    }
    assert {name: row(table, name)["mean"] for name in expected} == pytest.approx(expected)
    assert row(table, "nsr").difference == pytest.approx(expected["nsr"] - expected["grpo"])


def test_a_planted_difference_gets_its_verdict_but_never_from_one_seed(six_runs, tmp_path):
    runs = planted(six_runs, tmp_path, "nsr", correct=True)
    assert row(wb.compare(runs), "nsr").verdict == "better"
    assert row(wb.compare(runs, baseline="nsr"), "grpo").verdict == "worse"
    assert row(wb.compare(runs[::3]), "nsr").verdict == "inconclusive"
    assert "one seed, so no verdict" in repr(wb.views.claim(runs[::-3]))


@pytest.mark.parametrize(
    ("correct", "outcome"), [(True, "Seen at this scale"), (False, "The opposite was seen")]
)
def test_a_claim_is_judged_from_the_runs(six_runs, tmp_path, correct, outcome):
    said = repr(wb.views.claim(planted(six_runs[:3], tmp_path, "grpo", correct, start=not correct)))
    assert f"Claim for grpo: higher pass@1 than the untrained model. {outcome}" in said


def test_a_repeated_seed_is_no_replicate_and_other_settings_are_another_arm(train):
    found = arms([train(), train(fresh=True), train(seed=1), train(learning_rate=0.01)])
    assert {arm.label: len(arm.runs) for arm in found} == {
        "grpo (learning_rate=0.001)": 2,
        "grpo (learning_rate=0.01)": 1,
    }


def test_runs_evaluated_differently_are_never_pooled(train):
    with pytest.raises(wb.WorkbenchError, match="differ in eval_temperature"):
        wb.compare([train(), train(eval_temperature=0.5)])


def test_an_unfinished_run_is_left_out(six_runs, tmp_path):
    runs = planted(six_runs, tmp_path, None, None)
    edit_json(runs[-1].path / "run.json", status="failed")
    assert row(wb.compare(runs), "nsr").seeds == 2


def test_solving_nothing_is_not_certainty(six_runs, tmp_path):
    result = row(wb.compare(planted(six_runs, tmp_path, "nsr", correct=False)), "nsr")
    assert (result.low, result.high) == (0, pytest.approx(0.3694, abs=1e-4))  # 0 of 8, Clopper-Pearson.


def test_seeds_on_two_gpus_are_one_arm(six_runs, tmp_path):
    runs = planted(six_runs[:2], tmp_path, None, None)
    for index, run in enumerate(runs):
        edit_json(run.path / "run.json", settings=run.info["settings"] | {"device": f"cuda:{index}"})
    assert [len(arm.runs) for arm in arms(wb.load_run(run.path) for run in runs)] == [2]


def test_a_baseline_that_ran_in_two_ways_is_called_ambiguous(train):
    runs = [train(learning_rate=rate, steps=1) for rate in (0.001, 0.002)] + [train("rloo", steps=1)]
    with pytest.raises(wb.WorkbenchError, match=r"grpo ran in 2 ways.*0\.001.*0\.002"):
        wb.compare(runs, baseline="grpo")
    assert wb.compare(runs[1:], baseline="grpo").baseline[0].startswith("grpo")


def test_a_metric_that_a_stage_declares_is_titled_and_compared_with_no_list_edited(train, tmp_path):
    class Tidy:
        declared_metrics = (Metric("tidiness", "share of tidy answers", is_share=True),)

        def __call__(self, batch):
            batch.log(tidiness=0.25)
            return batch

        def measure_held_out(self, context):
            return pd.DataFrame({"tidiness": context.step / 4}, [problem.id for problem in context.task.test])

    run = train(wb.method("grpo").replace(name="tidy", select=[Tidy()]))
    assert row(wb.compare(run), "tidy", "tidiness").difference == 0.5
    assert "Share of tidy answers" in wb.views.metric(run, "tidiness").figures
    assert "tidiness (%)" in wb.views.report(run, tmp_path / "report.html").read_text()
