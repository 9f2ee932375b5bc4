"""Whether the tiny beds can tell methods apart: each must pass controls whose right answer is known.

The beds were designed on validation problems, and on other builds of the model. These are the test problems,
and each seed has its own build. Finished runs are reused, so an interrupted benchmark goes on.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

import workbench as wb
from workbench.analysis.findings import difference_in_words
from workbench.core.batch import Batch
from workbench.runs.run import Run

MARGIN = 0.03
# A seed 100 higher starts from the same build.
SHARED: dict[str, Any] = {"model_builds": 100, "eval_every": 0, "eval_samples": 4, "token_log_budget": 0}
SHARED |= {"checkpoint_every": 0, "kl_log_share": 0, "progress": False}
ROUTES = {"task": "routes", "token_budget": 100_000, "eval_problems": 512}
WALK = {"task": "walk", "token_budget": 40_000, "eval_problems": 256}
OFF_POLICY = {"epochs_per_batch": 4, "updates_per_batch": 8}
UNCLIPPED = {"clip_low": 1.0, "clip_high": 1e6}
BREVITY = {"rewards": ["task", "brevity"], "reward_weights": [1, 0.1]}
FEW, MANY = range(5), range(20)


def shuffled_credit(batch: Batch) -> Batch:
    """Give each episode the credit of another."""
    return batch.replace(credit=batch.credit[torch.randperm(len(batch)), 0])


class Row(NamedTuple):
    method: str
    parameters: dict[str, Any]
    seeds: range = FEW


def _policy_gradient(bed: dict[str, Any]) -> dict[str, Row]:
    return {
        "grpo": Row("grpo", bed, MANY),
        "other seeds": Row("grpo", bed, range(100, 120)),
        "shuffled credit": Row("shuffled", bed),
        "length penalty": Row("grpo", bed | BREVITY),
        "clipped": Row("grpo", bed | OFF_POLICY),
        "unclipped": Row("grpo", bed | OFF_POLICY | UNCLIPPED),
    }


# Plain DPO at a constant rate varies too much between seeds for 20 to show it equivalent to itself.
# That was seen on builds 0 to 19, so these rows have others.
_DPO = ROUTES | {"sft_weight": 1.0, "lr_schedule": "linear"}
BEDS = {
    "routes": _policy_gradient(ROUTES),
    "walk": _policy_gradient(WALK),
    "preferences": {
        "sft": Row("sft", ROUTES),
        "spin": Row("spin", ROUTES | {"learning_rate": 3e-5}),
        "dpo": Row("dpo", _DPO, range(220, 240)),
        "other seeds": Row("dpo", _DPO, range(320, 340)),
        "random labels": Row("dpo", _DPO | {"label_noise": 0.5}, range(220, 225)),
        "length penalty": Row("dpo", _DPO | BREVITY, range(220, 225)),
    },
}


class Control(NamedTuple):
    what: str
    measured: str
    holds: bool


def train(row: Row, seed: int, runs_dir: str) -> str:
    method = wb.method("grpo").replace(name="shuffled", reweight=[shuffled_credit])
    chosen = method if row.method == method.name else row.method
    return str(wb.train(chosen, seed=seed, runs_dir=runs_dir, **SHARED | row.parameters).path)


def controls(runs: dict[str, list[Run]]) -> Iterator[Control]:
    def against(row: str, base: str, metric: str, verdict: str, least: float = -1) -> Control:
        table = wb.compare([*runs[row], *runs.get(base, ())], baseline=base, margin=MARGIN)
        result = table.set_index(["method", "metric"]).loc[row, metric].to_dict()
        wanted = verdict + f" by {100 * least:.0f} points" * (least > 0)
        return Control(
            f"{metric} of {row} against {base}: {wanted}",
            f"{difference_in_words(result, metric)}, {result['verdict']}",
            result["verdict"] == verdict and (least < 0 or result["difference"] >= least),
        )

    base = "grpo" if "grpo" in runs else "dpo"
    for row in ("grpo",) if base == "grpo" else ("sft", "spin"):
        yield against(row, "untrained", "pass@1", "better", 0.25)
        yield against(row, "untrained", "greedy", "better", 0.15)
    yield against("other seeds", base, "pass@1", "equivalent")
    yield against("length penalty", base, "length", "lower")
    if base == "dpo":
        yield against("dpo", "untrained", "pass@1", "better")
        yield against("random labels", "dpo", "pass@1", "worse")
        return
    yield against("shuffled credit", base, "pass@1", "worse")
    yield against("unclipped", "clipped", "pass@1", "worse")
    clipped = min(
        (run.metrics.clipped_low_share + run.metrics.clipped_high_share).mean() for run in runs["clipped"]
    )
    yield Control("off-policy, at least 2% of tokens are clipped", f"{clipped:.1%} or more", clipped >= 0.02)
    seconds = max(run.metrics.time_step.sum() for run in runs["grpo"])
    yield Control("grpo trains in under 60 s on one core", f"{seconds:.0f} s at most", seconds < 60)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beds", nargs="+", choices=list(BEDS), default=list(BEDS))
    parser.add_argument("--runs-dir", default="runs/bed")
    parser.add_argument("--jobs", type=int, default=2)
    options, failed = parser.parse_args(), False
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Bed | Control | Measured | Holds |\n|---|---|---|---|")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        started = {
            bed: {
                name: [pool.submit(train, row, seed, options.runs_dir) for seed in row.seeds]
                for name, row in BEDS[bed].items()
            }
            for bed in options.beds
        }
        for bed, rows in started.items():
            runs = {name: [Run(Path(job.result()), name) for job in jobs] for name, jobs in rows.items()}
            for what, measured, holds in controls(runs):
                print(f"| {bed} | {what} | {measured} | {'yes' if holds else '**no**'} |", flush=True)
                failed |= not holds
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
