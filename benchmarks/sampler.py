"""Time the built-in sampler at the gpu preset's shape, and profile its steps and a training pass."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.worker import move_adapter
from benchmarks.workloads import questions
from workbench.core.episode import Ids, Row, Sample
from workbench.launch.settings import resolve_settings
from workbench.models.fast.tree import Tree
from workbench.models.hardware import resolve_hardware
from workbench.models.model import Model
from workbench.models.named import Models
from workbench.models.protocols import Request
from workbench.models.sources import locate
from workbench.tasks.presets import PRESETS

MUST_REACH, AIM, MOST_CACHE_RATIO = 20_000, 40_000, 1.2
_ROUNDS, _PROFILED_STEPS = 3, 10


def request_for(policy: Model, prompts: list[Ids], *, uneven: bool) -> Request:
    """No token stops a row. `uneven` lengths are log-normal, with a median of a quarter of the limit."""
    rng, limit = np.random.default_rng(0), policy.host.settings.max_new_tokens
    limits = rng.lognormal(np.log(limit / 4), 0.6, len(prompts)).clip(1, limit).astype(int).tolist()
    draws = rng.random((len(prompts), limit), np.float32)
    return Request(prompts, draws, [], top=policy.host.settings.top_tokens, limits=limits if uneven else ())


def timed(policy: Model, request: Request) -> tuple[dict[str, Any], list[Sample]]:
    rates = []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        samples = policy.sample(request)
        rates.append(sum(len(one.ids) for one in samples) / (time.perf_counter() - started))
    # The last rows are those that were refilled.
    pairs = list(zip(request.prompts, samples, strict=True))[-8:]
    scored = policy.logprobs([[Row(prompt, one.ids, (True,) * len(one.ids)) for prompt, one in pairs]])
    gap = (scored - torch.tensor([value for _, one in pairs for value in one.logprob])).abs().mean()
    return {"tokens_per_second": median(rates), "rates": rates, "logprob_gap": float(gap)}, samples


def profiled(title: str, work: Callable[[], object]) -> str:
    work()
    with torch.profiler.profile() as profile:
        work()
    order = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
    return f"{title}\n{profile.key_averages().table(order, row_limit=40, max_name_column_width=100)}\n"


def halfway_through_decoding(policy: Model, request: Request) -> tuple[str, float | None]:
    """A profile of some steps, and the size of a paged cache over that of its tokens."""
    network, (rows, limit) = policy.host.network, request.draws.shape
    with torch.no_grad(), network.autocast(), network.reader.decoding(request.prompts, limit) as decoder:

        def steps(count: int) -> None:
            for draws in request.draws.T[:count]:
                tokens, _ = network.reader.choose(decoder.logits, decoder.state, draws, 1.0, request.top)
                decoder.advance(np.ones(rows, bool), tokens[:, 0])

        steps(limit // 2)
        live, cache = (
            len(Tree.of(request.prompts).tokens) + rows * (limit // 2),
            getattr(decoder, "cache", None),
        )
        ratio = cache and sum(slab.shape[3] for slab in cache.slabs) / live
        return profiled(f"{_PROFILED_STEPS} decoding steps", lambda: steps(_PROFILED_STEPS)), ratio


def training_pass(policy: Model, request: Request, samples: list[Sample]) -> str:
    pairs = zip(request.prompts, samples, strict=True)
    first = policy.host.micro_batches(
        [[Row(prompt, one.ids, (True,) * len(one.ids))] for prompt, one in pairs]
    )[:1]
    return profiled(
        f"A forward and a backward pass of {len(first[0])} rows",
        lambda: policy.backpropagate(first, lambda _, scores: scores.logprob.sum().backward(), entropy=False),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for sampler.json and profile.txt")
    parser.add_argument("--model", default=PRESETS["gpu"]["model"], help="a Hub name or a folder")
    parser.add_argument("--data", type=Path, metavar="FILE", help="GSM8K as JSONL (from the Hub)")
    chosen, on_a_gpu = parser.parse_args(), torch.cuda.is_available()
    given = {"preset": "gpu", "backend": "transformers", "sampler": "builtin"}
    to_rehearse = {} if on_a_gpu else {"prompts_per_step": 2, "max_new_tokens": 64, "sample_batch_size": 16}
    settings = resolve_hardware(resolve_settings(given | to_rehearse))
    policy = Models(locate(chosen.model), settings).policy
    move_adapter(policy.weights)
    problems = questions(chosen.data)[: 4 * settings.prompts_per_step]
    prompts = [
        policy.text.prompt_ids(one.prompt) for one in problems for _ in range(settings.samples_per_prompt)
    ]

    even = request_for(policy, prompts[: len(prompts) // 4], uneven=False)
    results: dict[str, Any] = {
        "gpu": on_a_gpu and torch.cuda.get_device_name(),
        "engine": policy.host.engine(),
    }
    results["even"], samples = timed(policy, even)
    results["uneven"], _ = timed(policy, request_for(policy, prompts, uneven=True))
    decoding, results["cache_ratio"] = halfway_through_decoding(policy, even)
    print(text := json.dumps(results, indent=1))
    chosen.out.mkdir(parents=True, exist_ok=True)
    (chosen.out / "sampler.json").write_text(text + "\n", encoding="utf-8")
    (chosen.out / "profile.txt").write_text(decoding + training_pass(policy, even, samples), encoding="utf-8")

    if max(results[name]["logprob_gap"] for name in ("even", "uneven")) > settings.rounding_gap:
        sys.exit("The sampler's log-probs are not the trainer's.")
    if on_a_gpu and results["even"]["tokens_per_second"] < MUST_REACH:
        sys.exit(f"The sampler must reach {MUST_REACH:,} tokens/s. The aim is {AIM:,}.")
    if on_a_gpu and not (results["cache_ratio"] or np.inf) <= MOST_CACHE_RATIO:
        sys.exit(f"The cache must be paged, and at most {MOST_CACHE_RATIO} times the size of its tokens.")


if __name__ == "__main__":
    main()
