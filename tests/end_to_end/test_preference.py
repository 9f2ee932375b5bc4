"""Preference learning against TRL, on real models, and through a sweep."""

import json
from pathlib import Path

import pytest

import workbench as wb
from benchmarks.versus_trl import TRL_PYTHON, started
from benchmarks.worker import Job
from benchmarks.workloads import write_pairs
from tests.helpers import download, python, workbench
from workbench.tasks.sentiment import GOLD

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not TRL_PYTHON.exists(), reason="`make test-all` installs TRL.")
def test_dpo_has_trls_loss_on_the_same_batches_through_three_updates(micro, tmp_path):
    pairs, losses = write_pairs(wb.load_problems("countdown")[:80], tmp_path), {}
    for name, options in {"trl": {"micro_batch": 2}, "workbench": {}}.items():
        job = Job(str(micro), pairs, 4, 2, 64, 4, 1, True, "cpu", "fp32", "dpo", 4, 1e-2, options)
        with started(name, job) as side:
            losses[name] = [side.ask()["loss"] for _ in range(job.rounds)]
    assert losses["workbench"] == pytest.approx(losses["trl"], abs=1e-4)
    assert max(losses["trl"]) - min(losses["trl"]) > 0.01


def test_dpo_raises_the_gold_reward_of_held_out_sentiment_prompts(tmp_path):
    script = """
import json, sys, workbench as wb
run = wb.train("dpo", preset="tiny", task="sentiment", steps=6, max_new_tokens=8, eval_every=0, watch_every=0,
               eval_problems=24, eval_samples=2, precision="fp32", learning_rate=1e-3,
               runs_dir=sys.argv[1])
samples = run.evaluations
print(json.dumps([*samples.groupby("step").reward_task.mean(), float(samples.truncated.mean())]))
"""
    download("distilbert/distilgpt2", GOLD.partition("#")[0])
    done = python("-c", script, tmp_path, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    before, after, cut_off = json.loads(done.stdout.splitlines()[-1])
    assert after > before + 0.1 and cut_off == 0


def test_one_sweep_chains_three_runs_and_files_each_notebook_with_its_own_run(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        """
settings: {preset: smoke, task: countdown_easy, runs_dir: runs}
methods:
  - {method: ppo, settings: {model: "@sft", rewards: ["@reward_model"]}}
  - {method: reward_model, settings: {model: "@sft"}}
  - sft
  - par
  - pre_dpo
"""
    )
    done = workbench("sweep", "sweep.yaml", cwd=tmp_path, timeout=900)
    assert done.returncode == 0, done.stderr
    assert (
        "ppo builds on sft (start), reward_model (reward)" in Path(done.stdout.splitlines()[-1]).read_text()
    )
    filed = sorted(wb.load_run(path.parent).name for path in tmp_path.glob("runs/*/notebook.ipynb"))
    assert filed == ["par", "ppo", "pre_dpo", "reward_model", "sft"]
