"""What two steps of every method give, by which the declared behaviour version is held to the truth."""

import json
from pathlib import Path

import workbench as wb
from tests.helpers import HOME, ROOT
from workbench.core.files import digest

RECORD = Path(__file__).with_name("runs.json")
# Another processor's rounding may move a draw to another token under one seed, but hardly under both.
SEEDS = (0, 1)
_METRICS = ["reward", "entropy", "length", "loss", "grad_norm", "generated_tokens"]


def recorded():
    return json.loads(RECORD.read_text())


def summary(name, seed, runs_dir, method=None, **settings):
    settings |= {"preset": "smoke", "seed": seed, "runs_dir": runs_dir, "progress": False}
    run = wb.train(method or name, precision="fp32", **HOME.get(name, {}) | settings)
    held_out = run.at("evaluations", run.last_step)[["correct", "entropy", "length"]].astype(float).mean()
    numbers = (
        run.metrics.reindex(columns=_METRICS).mean().to_dict() | held_out.add_prefix("held_out_").to_dict()
    )
    numbers |= run.tokens.reindex(columns=["credit", "push"]).abs().sum().to_dict()
    return {key: float(f"{value:.6g}") for key, value in numbers.items() if value == value}


def checker_cases():
    """The checker's own tests hold it to these, so a changed verdict shows as a changed case."""
    files = sorted(ROOT.glob("tests/tasks/answer_*.jsonl"))
    return digest([[json.loads(line) for line in file.read_text().splitlines()] for file in files])[:12]
