"""What a release stored opens in every later one. Nothing in format_1/ may ever be edited or made again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file

import workbench as wb
from tests.helpers import workbench
from tests.sweeps.helpers import items
from workbench.runs.run import read_state

TABLES = ("metrics", "episodes", "tokens", "evaluations")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of each run, by its status."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "copy"))
    return {run.status: run for run in map(wb.load_run, Path("runs").iterdir())}


def updates_made(run):
    """As Adam has counted them, at the last checkpoint."""
    folder = max((run.path / "checkpoints").iterdir())
    (state,) = (stage["memory"] for stage in read_state(folder)["stages"] if stage["role"] == "update")
    key = json.dumps(state).partition('["step", ["tensor", "')[2].partition('"')[0]
    return int(load_file(folder / "state.safetensors")[key])


def test_runs_open_whole(stored):
    assert set(stored) == {"finished", "interrupted"}
    for run in stored.values():
        written = json.loads((run.path / "run.json").read_text())
        assert written["format_version"] == 1
        assert written["settings"].items() <= run.settings.model_dump().items()
        for table in TABLES:
            plain = pd.read_parquet(run.path / table)
            assert len(plain)
            pd.testing.assert_frame_equal(getattr(run, table)[plain.columns], plain)


def test_runs_are_reported(stored):
    page = wb.views.report("runs", "report.html", tables="tables").read_text()
    assert "Left out: " not in page.replace("Left out: tba", "") and "Credit explorer" in page
    reported = pd.read_csv("tables/seeds.csv").set_index("method")["pass@1"]
    samples = pd.read_parquet(stored["finished"].path / "evaluations")
    assert reported["grpo"] == pytest.approx(samples[samples.step == 2].correct.mean())


def test_a_finished_run_goes_on_with_its_optimiser(stored):
    before, updates = stored["finished"].metrics, updates_made(stored["finished"])
    run = wb.resume(stored["finished"], steps=3)
    assert (run.status, run.last_step, updates_made(run)) == ("finished", 3, updates + 2) and updates == 4
    pd.testing.assert_frame_equal(run.metrics[before.columns][:2], before)


def test_an_interrupted_run_ends_with_its_stages_memory(stored):
    earlier = stored["interrupted"].episodes
    run = wb.resume(stored["interrupted"])
    assert (run.status, run.last_step, run.info["warnings"]) == ("finished", 3, [])
    last = run.episodes.query("step == 3")
    fresh, replayed = (set(last[last.origin == origin].problem_id) for origin in ("fresh", "replayed"))
    assert replayed - fresh and replayed - fresh <= set(earlier.problem_id)


def test_a_checkpoint_serves_as_a_model(stored):
    run = wb.train(preset="smoke", model=stored["finished"], steps=1, runs_dir="later", progress=False)
    assert run.info["lineage"]["root"]["name"] == "model"


def test_the_sweep_file_means_the_runs_that_it_meant(stored):
    found = items(Path("sweep.yaml"))
    assert sorted((one.label, one.job.settings.seed) for one in found if not one.tried) == [
        ("after_grpo", 0),
        ("dapo (clip_high=0.3)", 0),
        ("dapo (clip_high=0.4)", 0),
        ("grpo", 0),
    ]
    assert sorted(one.job.settings.learning_rate for one in found if one.tried) == [1e-4, 1e-3]


@pytest.mark.slow
def test_the_sweep_file_runs_to_its_report(stored):
    done = workbench("sweep", "sweep.yaml", "--jobs", 2, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "after_grpo" in Path(done.stdout.splitlines()[-1]).read_text()


def test_stored_samples_a_critic_and_a_lagging_sampler_come_back(stored):
    runs = shutil.copytree(Path(__file__).with_name("format_1_memory"), "remembering")
    dpo, ppo = (wb.resume(folder, steps=5) for folder in sorted(Path(runs).iterdir()))
    assert dpo.info["warnings"] == ppo.info["warnings"] == []
    pairs = dpo.episodes.query("trained").groupby("step").response.agg(sorted)
    assert pairs[2] == pairs[5] and list(ppo.metrics.sampler_age) == [0, 1, 2, 3, 0]
    assert updates_made(ppo) == 10
