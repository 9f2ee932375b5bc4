"""Episodes of several turns: sampling that reuses its cached prefix, against prefilling at each turn."""

import argparse
import statistics
import sys
import time
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

from workbench.components.rewards import load_rewards
from workbench.launch.plan import make_plan
from workbench.launch.request import resolve
from workbench.models.named import Models
from workbench.training.context import Context

# Each workload's settings, and the speed-up that it must reach.
WORKLOADS: dict[str, tuple[dict[str, Any], float]] = {
    "tiny_grid": ({"task": "grid"}, 1.0),
    "tiny_bandit": ({"task": "bandit"}, 1.0),
    "small_grid": (
        {"preset": "small", "task": "grid", "precision": "fp32", "prompts_per_step": 2, "max_turn_tokens": 8},
        1.5,
    ),
}


def collect(context: Context, step: int, *, reuse: bool) -> tuple[float, list[str]]:
    """The seconds that one step's episodes take, and their text."""
    context.begin(step)
    problems = context.task.train[: context.settings.prompts_per_step]
    with nullcontext() if reuse else patch.object(context.models.policy, "session", nullcontext):
        started = time.perf_counter()
        episodes = context.sample(problems)
    return time.perf_counter() - started, [episode.response for episode in episodes]


def measure(name: str, rounds: int) -> bool:
    settings, must = WORKLOADS[name]
    plan = make_plan(*resolve("grpo", settings))
    context = Context(plan.method, plan.settings, plan.task, Models(plan.source, plan.settings), load_rewards)
    collect(context, 1, reuse=True)
    reused, again, same = [], [], list[bool]()
    for step in range(1, rounds + 1):
        (fast, texts), (slow, others) = (collect(context, step, reuse=reuse) for reuse in (True, False))
        reused.append(fast)
        again.append(slow)
        same += map(str.__eq__, texts, others)
    ratios = [slow / fast for slow, fast in zip(again, reused, strict=True)]
    print(
        f"{name}: {statistics.median(reused):.2f} s a step, and {statistics.median(again):.2f} s prefilling "
        f"again: {statistics.median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f}). "
        f"{sum(same)} of {len(same)} episodes are the same."
    )
    return statistics.median(ratios) >= must and statistics.mean(same) > 0.9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="|".join(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is named {min(unknown)}")
    missed = [name for name in options.workloads if not measure(name, options.rounds)]
    sys.exit(f"Too slow, or not the same episodes: {', '.join(missed)}." if missed else None)


if __name__ == "__main__":
    main()
