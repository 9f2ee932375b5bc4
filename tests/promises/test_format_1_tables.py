"""The first release's runs on tables keep their pools. Nothing in format_1_tables/ may ever be edited."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import workbench
from tests.sweeps.helpers import items
from workbench.interop.export import export
from workbench.sweeps.earlier import began_in_format_1

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Each run by its method, in another folder than it was written in. `dr_grpo` began from `grpo`."""
    monkeypatch.chdir(shutil.copytree(HERE / "format_1_tables", tmp_path / "copy"))
    shutil.copytree(HERE / "format_1/model", "model")
    return {run.name: run for run in map(wb.load_run, Path().glob("*/*-seed0-*"))}


def held_out_at(run, step):
    return set(run.at("evaluations", step).problem_id)


def test_they_open_whole_and_are_reported(stored):
    assert set(stored) == {"grpo", "rloo", "dr_grpo", "nsr"}
    for run in stored.values():
        assert json.loads((run.path / "run.json").read_text())["format_version"] == 1
        plain = pd.read_parquet(run.path / "evaluations")
        pd.testing.assert_frame_equal(run.evaluations[plain.columns], plain)
    assert "Left out: " not in wb.views.report(["runs", "swept"], "report.html", tables="tables").read_text()
    assert {name.split()[0] for name in pd.read_csv("tables/seeds.csv").method} >= set(stored)


@pytest.mark.parametrize("name", ["grpo", "rloo", "dr_grpo", "nsr"])
def test_a_run_resumes_with_the_pools_that_it_had(stored, name):
    tested = held_out_at(stored[name], 0)
    assert set(wb.sample(stored[name]).problem_id) == tested
    run = wb.resume(stored[name], steps=7)
    assert run.status == "finished" and held_out_at(run, 7) == tested
    # Five steps go through the whole of the training pool: 40 rows, less two tenths.
    assert run.episodes.problem_id.nunique() == 32 and tested.isdisjoint(run.episodes.problem_id)


def test_a_new_run_from_an_old_one_is_not_tested_on_its_training_pool(stored):
    settings = {"preset": "smoke", "task": "sums.jsonl", "runs_dir": "later", "progress": False, "steps": 1}
    child = wb.train(model=stored["grpo"], eval_task="sums.jsonl", split_version=1, **settings)
    assert held_out_at(child, 0) == held_out_at(stored["grpo"], 0)
    trained = set(wb.resume(stored["grpo"], steps=7).episodes.problem_id)
    whole = wb.evaluate(stored["dr_grpo"], task="arithmetic", eval_task="sums.jsonl")
    assert set(whole.evaluations.problem_id) == {f"sums/s{n}" for n in range(40) if f"s{n}" not in trained}


def test_a_chain_is_exported(stored):
    assert (export(stored["dr_grpo"], Path("whole")) / "model.safetensors").exists()


def test_a_sweep_that_has_begun_keeps_its_pools(stored):
    assert began_in_format_1([one.job for one in items(Path("sweep.yaml"))]) == {"sums.jsonl"}
    shutil.rmtree("swept")
    assert not began_in_format_1([one.job for one in items(Path("sweep.yaml"))])


@pytest.mark.slow
def test_such_a_sweep_takes_a_further_seed(stored):
    Path("sweep.yaml").write_text(Path("sweep.yaml").read_text().replace("[0]", "[0, 1]"))
    done = workbench("sweep", "sweep.yaml", timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    (new,) = map(wb.load_run, Path("swept").glob("nsr-seed1-*"))
    assert held_out_at(new, 0) == held_out_at(stored["nsr"], 0)
