"""How well each step scorer tells right steps from wrong ones, by the task's exact checker."""

import argparse

import numpy as np

from workbench.components.rewards import load_rewards
from workbench.components.scorers.choice import EXACT, LEARNED, ScoredSteps
from workbench.launch.plan import make_plan
from workbench.launch.request import resolve
from workbench.models.named import Models
from workbench.training.context import Context


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scorers", nargs="*", default=[LEARNED, "HuggingFaceTB/SmolLM2-135M-Instruct"])
    parser.add_argument("--task", default="countdown")
    parser.add_argument("--problems", type=int, default=128)
    options = parser.parse_args()
    plan = make_plan(*resolve("grpo", {"preset": "tiny", "task": options.task}))
    context = Context(plan.method, plan.settings, plan.task, Models(plan.source, plan.settings), load_rewards)
    context.begin(1)
    episodes = context.sample(plan.task.held_out("validation", options.problems), 2)
    attempts = [(episode.problem, episode.response) for episode in episodes]

    def scores_of(name: str) -> np.ndarray:
        return np.concatenate(ScoredSteps(name).step_scorer(context)(attempts))

    right = scores_of(EXACT) == 1
    print(f"{len(right)} steps of the tiny model on {options.task}, {right.mean():.0%} of them right")
    for name in options.scorers:
        scores = scores_of(name)
        area = (1 + np.sign(scores[right][:, None] - scores[~right]).mean()) / 2
        means = f"{scores[right].mean():.2f} if right and {scores[~right].mean():.2f} if wrong"
        print(f"{name}: AUC {area:.2f}; mean score {means}", flush=True)


if __name__ == "__main__":
    main()
