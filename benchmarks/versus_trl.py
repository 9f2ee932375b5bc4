"""Time TRL's trainers and the workbench in alternation. docs/performance.md gives the method.

Each side is a process that lives through a workload, and takes one round at a time while the other sleeps.
"""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # So that it runs as a script.

from benchmarks.worker import Job
from benchmarks.workloads import WORKLOADS, Workload, questions, write_tasks
from workbench.core.errors import WorkbenchError
from workbench.core.progress import say
from workbench.launch.settings import resolve_settings
from workbench.launch.tiny import tiny_model
from workbench.models.backends.stock import load_tokenizer
from workbench.models.hardware import resolve_hardware
from workbench.models.sources import locate
from workbench.runs.provenance import versions
from workbench.tasks.loading import load_task
from workbench.tasks.presets import PRESETS

ROOT = Path(__file__).resolve().parent.parent
TRL_PYTHON = Path(os.environ.get("TRL_PYTHON") or ROOT / ".envs/trl/bin/python")
_LOSS_ROUNDING = {"fp32": 1e-4, "bf16": 0.03}


class Side:
    def __init__(self, process: Any, log: Any) -> None:
        self._process, self._log = process, log

    def ask(self, line: str = "") -> dict[str, Any]:
        print(line, file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            self._log.seek(0)
            raise WorkbenchError(f"{self._process.args[-1]} failed:\n{self._log.read()[-2000:]}")
        return dict(json.loads(reply))


@contextmanager
def started(name: str, job: Job) -> Iterator[Side]:
    """Both sides inherit this environment, and with it the same allocator settings."""
    # Left to choose, ours would take the other side's turn for a busy neighbour, and drop to one thread.
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [str(TRL_PYTHON) if name == "trl" else sys.executable, "-m", f"benchmarks.{name}_side"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, cwd=ROOT, env=environment, stderr=log, **pipes) as process,
    ):
        side = Side(process, log)
        side.ask(json.dumps(dataclasses.asdict(job)))
        yield side


def rate(measured: dict[str, Any]) -> float:
    return float(measured["tokens"] / measured["seconds"])


def product_rate(job: Job) -> float:
    """Floating-point operations a second in one large matrix product, at the job's precision."""
    size = 1024 if job.device == "cpu" else 8192
    dtype = torch.bfloat16 if job.precision == "bf16" else torch.float32
    left, right, out = torch.randn(3, size, size, dtype=dtype, device=job.device)
    seconds = []
    for _ in range(25):
        begun = time.perf_counter()
        torch.mm(left, right, out=out)[0, 0].item()
        seconds.append(time.perf_counter() - begun)
    return 2 * size**3 / median(seconds)


def tune(workload: Workload, job: Job) -> dict[str, Any]:
    """TRL's fastest settings here: the way to generate, then the batch size. A warm round is timed."""

    def measure(options: dict[str, Any]) -> float:
        try:
            with started("trl", dataclasses.replace(job, rounds=2, options=options)) as side:
                side.ask()
                measured = rate(side.ask())
        except WorkbenchError as error:  # As when a batch does not fit.
            say(f"  {options}: {str(error).strip().splitlines()[-1]}")
            return 0.0
        say(f"  {options}: {measured:.1f} tokens/s")
        return measured

    sizes, on_cpu = workload.batch_sizes(job.device), job.device == "cpu"
    first = workload.trl if on_cpu else workload.trl_on_a_gpu
    ways = [first | way for way in workload.ways_to_generate(job.device)]
    rates = [measure(way) for way in ways]
    best = way = ways[rates.index(max(rates))]
    fastest = 0.0
    for size in sizes:
        already_timed = way | size == way
        measured = max(rates) if already_timed else measure(way | size)
        if measured > fastest:
            best, fastest = way | size, measured
        elif measured < 0.85 * fastest:  # Past the peak by more than noise.
            break
    return best


def losses_in_fp32(job: Job, trl_options: dict[str, Any]) -> list[float]:
    """TRL's. Its own in bf16 are no standard: they move by 0.04 with the size of a micro-batch."""
    with started("trl", dataclasses.replace(job, precision="fp32", options=trl_options)) as side:
        return [side.ask()["loss"] for _ in range(job.rounds)]


def compare(workload: Workload, job: Job, trl_options: dict[str, Any]) -> dict[str, Any]:
    sizes = {name: PRESETS["gpu"][name] for name in ("micro_batch_tokens", "sample_batch_size")}
    on_a_gpu = {} if job.device == "cpu" else sizes | {"backend": "transformers", "sampler": "builtin"}
    options = {"trl": trl_options, "workbench": workload.ours | on_a_gpu}
    rounds = []
    with ExitStack() as held:
        sides = {
            n: held.enter_context(started(n, dataclasses.replace(job, options=options[n]))) for n in options
        }
        for index in range(job.rounds):
            measured: dict[str, Any] = {}
            for name in sorted(sides, reverse=index % 2 == 1):
                before = product_rate(job)
                measured[name] = sides[name].ask()
                measured[name]["product_rate"] = (before + product_rate(job)) / 2
            say(
                f"  round {index + 1}: "
                + ", ".join(f"{n} {rate(measured[n]):.1f}" for n in sides)
                + " tokens/s"
            )
            rounds.append(measured)
    ours, theirs = ([one[name] for one in rounds] for name in ("workbench", "trl"))
    speedups = [rate(one["workbench"]) / rate(one["trl"]) for one in rounds]
    gpu = torch.cuda.get_device_name() if job.device == "cuda" else None
    losses = {name: [one[name]["loss"] for one in rounds] for name in sides if job.method == "dpo"}
    if losses:
        losses["fp32"] = losses["trl"] if job.precision == "fp32" else losses_in_fp32(job, trl_options)
    return {
        "speedup": median(speedups),
        "speedups": speedups,
        "losses": losses,
        "memory_ratio": ours[-1]["peak_bytes"] / theirs[-1]["peak_bytes"],
        "product_share": median(one["operations"] / one["seconds"] / one["product_rate"] for one in ours),
        "tokens_per_second": {"workbench": median(map(rate, ours)), "trl": median(map(rate, theirs))},
        "peak_bytes": {"workbench": ours[-1]["peak_bytes"], "trl": theirs[-1]["peak_bytes"]},
        "options": options,
        "job": dataclasses.asdict(job),
        "machine": {"processor": platform.machine(), "threads": torch.get_num_threads(), "gpu": gpu},
        "packages": versions("torch", "transformers", "peft"),
        "rounds": rounds,
    }


def loss_error(result: dict[str, Any], side: str) -> float:
    losses = result["losses"]
    return float(max(abs(own - exact) for own, exact in zip(losses[side], losses["fp32"], strict=True)))


def table(results: dict[str, Any]) -> str:
    lines = [
        "| Workload | Tokens/s | TRL's | Speed-up (range) | Must, aim | GB | TRL's | Ratio | Product share |"
    ]
    lines.append("|---" * 9 + "|")
    for name, result in results.items():
        speeds, peaks, workload = result["tokens_per_second"], result["peak_bytes"], WORKLOADS[name]
        cells = [f"`{name}`", f"{speeds['workbench']:,.0f}", f"{speeds['trl']:,.1f}"]
        cells.append(
            f"{result['speedup']:.1f}× ({min(result['speedups']):.1f}–{max(result['speedups']):.1f})"
        )
        cells.append(f"{workload.must_reach}×, {workload.aim}×")
        cells += [f"{peaks[side] / 1e9:.2f}" for side in ("workbench", "trl")]
        cells += [f"{result['memory_ratio']:.2f}", f"{result['product_share']:.0%}"]
        lines.append(f"| {' | '.join(cells)} |")
    for name, result in results.items():
        if result["losses"]:
            ours, theirs = (loss_error(result, side) for side in ("workbench", "trl"))
            lines.append(f"\nOn `{name}` our loss is within {ours:.2g} of fp32's, and TRL's {theirs:.2g}.")
    return "\n".join(lines)


def shortfalls(results: dict[str, Any]) -> Iterator[str]:
    for name, result in results.items():
        workload = WORKLOADS[name]
        if result["speedup"] < workload.must_reach:
            yield f"{name} is {result['speedup']:.2f}× as fast, and must reach {workload.must_reach}×."
        gap = loss_error(result, "workbench") if result["losses"] else 0
        if gap > (limit := _LOSS_ROUNDING[result["job"]["precision"]]):
            yield f"On {name}, our loss is {gap:.2g} from TRL's in fp32, and rounding explains only {limit}."
        if workload.most_memory and result["memory_ratio"] > workload.most_memory:
            yield f"{name} takes {result['memory_ratio']:.2f} of TRL's memory, above {workload.most_memory}."


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every measurement here")
    parser.add_argument("--data", type=Path, metavar="FILE", help="GSM8K as JSONL (from the Hub)")
    parser.add_argument("--model", default=PRESETS["small"]["model"], help="a Hub name or a folder")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--rounds", type=int, choices=range(1, 11), default=3, metavar="1-10")
    parser.add_argument("--tune", action="store_true", help="first search TRL's settings on this machine")
    chosen = parser.parse_args()
    if strange := set(chosen.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is called {min(strange)}")
    return chosen


def main() -> None:
    chosen, results = arguments(), {}
    if not TRL_PYTHON.exists():
        subprocess.run(["make", "-C", ROOT, ".envs/trl/installed"], stdout=sys.stderr, check=True)
    names = chosen.workloads or [
        name for name in WORKLOADS if name != "reasoning" or torch.cuda.is_available()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        if names != ["tiny"]:
            source = locate(chosen.model)
            tasks = write_tasks(questions(chosen.data), load_tokenizer(source), Path(scratch))
        for name in names:
            workload, tiny = WORKLOADS[name], name == "tiny"
            preset = "tiny" if tiny else "small"
            hardware = resolve_hardware(resolve_settings({"preset": preset, "precision": chosen.precision}))
            job = Job(
                model=str(tiny_model("tiny", load_task("countdown")) if tiny else source.folder.resolve()),
                task="countdown" if tiny else tasks[name],
                device=hardware.device,
                precision=hardware.precision,
                rounds=chosen.rounds * (5 if tiny else 1),  # Its rounds are short, and so noisier.
                **workload.shape,
            )
            say(f"{name}, on {job.device} in {job.precision}")
            recorded = workload.trl if job.device == "cpu" else workload.trl_on_a_gpu
            results[name] = compare(workload, job, tune(workload, job) if chosen.tune else recorded)
            if chosen.json:
                chosen.json.parent.mkdir(parents=True, exist_ok=True)
                chosen.json.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    print(table(results))
    sys.exit("\n".join(shortfalls(results)) or None)


if __name__ == "__main__":
    try:
        main()
    except WorkbenchError as error:
        sys.exit(f"Error: {error}")
