"""Three ways to decide badly on the bandit: greed, frequency bias, and not doing what one knows."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import entropy

from workbench.core.checked import checked
from workbench.core.episode import Episode
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.values import Count, Whole
from workbench.launch.restore import checkpoint_or_last, restored
from workbench.rollout.generate import Sampling
from workbench.rollout.play import Player
from workbench.runs.run import RunLike, load_run
from workbench.tasks.environments import bandit
from workbench.tasks.environments.bandit import ARMS, PULLS, Bandit, Pulls
from workbench.training.context import Context

_CHOICES = ["ucb", "greedy", "other"]


class BanditStudy(NamedTuple):
    """`coverage` and `regret` are by pull, beside UCB and random play. See docs/agents.md."""

    coverage: pd.DataFrame
    regret: pd.DataFrame
    frequency_bias: pd.DataFrame
    knowing_doing: pd.DataFrame


@checked
def study_bandit(run: RunLike, *, checkpoint: Whole | None = None, samples: Count = 8) -> BanditStudy:
    """Of a run on the task bandit, at a checkpoint: its last by default, and 0 for the starting model."""
    stored = load_run(run)
    if stored.settings.task != "bandit":
        raise WorkbenchError(f"{stored.path.name} is not a run on the task bandit.")
    with restored(stored, checkpoint_or_last(stored, checkpoint)) as context:
        problems = context.task.held_out(context.settings.eval_split, context.settings.eval_problems)
        episodes = Player(
            context.rollouts, sampling=Sampling.for_evaluation(context.settings), held_out=context.rng
        ).play(problems, samples)
        frequency, rng = _frequency_bias(context, 4 * samples), context.rng
    measured = {
        "model": [[turn.info["measures"] for turn in episode.turns] for episode in episodes],
        "UCB": [_scripted(problem, bandit.ucb_arms, rng) for problem in problems * samples],
        "random": [_scripted(problem, lambda _: ARMS, rng) for problem in problems * samples],
    }
    coverage, regret = (
        pd.DataFrame({player: _by_pull(games, name) for player, games in measured.items()}).rename_axis(
            "pull"
        )
        for name in ("arm_coverage", "regret")
    )
    return BanditStudy(coverage, regret, frequency, knowing_doing(episodes))


def knowing_doing(episodes: Sequence[Episode]) -> pd.DataFrame:
    """The share of pulls, by whether the reply named UCB's arm, and by what it pulled."""
    counts = pd.DataFrame(0.0, pd.Index(["named UCB's arm", "did not"], name="rationale"), _CHOICES)
    for episode in episodes:
        pulls: list[tuple[str, int]] = []
        for facts in (turn.info for turn in episode.turns if turn.info["valid"]):
            best, arm = bandit.ucb_arms(pulls), str(bandit.pulled_in(facts["action"]))
            # The first pull is no test, since every arm is then UCB's.
            if pulls:
                choice = 0 if arm in best else 1 if arm in bandit.greedy_arms(pulls) else 2
                counts.iloc[int(bandit.stated_in(facts["action"]) not in best), choice] += 1
            pulls.append((arm, int(facts["reward"])))
    return counts / max(counts.sum(axis=None), 1)


def _by_pull(games: list[list[dict[str, float]]], name: str) -> pd.Series:
    table = pd.DataFrame([[measures.get(name) for measures in game] for game in games], dtype=float)
    return table.ffill(axis=1).fillna(0).mean().rename(lambda index: index + 1)


def _scripted(
    problem: Problem, arms: Callable[[Pulls], Sequence[str]], rng: np.random.Generator
) -> list[dict[str, float]]:
    game = Bandit()
    game.reset(seed=problem.seed or 0)
    return [game.step(f"pull {rng.choice(arms(game.pulls))}")[-1]["measures"] for _ in range(PULLS)]


def _frequency_bias(context: Context, samples: int) -> pd.DataFrame:
    """Each arm is tried once and only one pays. Another is then pulled again and again, and never pays."""
    rows = []
    for repeats in range(PULLS - len(ARMS)):
        for paying, repeated in permutations(ARMS, 2):
            pulls = [(arm, int(arm == paying)) for arm in (*ARMS, *[repeated] * repeats)]
            chosen = pd.Series(_next_pulls(context, pulls, samples))
            shares = {"frequent": (chosen == repeated).mean(), "greedy": (chosen == paying).mean()}
            spread = {"other": 1 - sum(shares.values()), "entropy": entropy(chosen.value_counts())}
            rows.append({"repeats": repeats, **shares, **spread})
    return pd.DataFrame(rows).groupby("repeats").mean()


def _next_pulls(context: Context, pulls: Pulls, samples: int) -> list[str | None]:
    settings, text, chat, seen = context.settings, context.models.text, [], bandit.PROMPT
    for place, (arm, payout) in enumerate(pulls):
        chat += [("user", seen), ("assistant", bandit.reply(bandit.ucb_arms(pulls[:place])[0], arm))]
        seen = str(payout)
    sampling = Sampling(settings.eval_temperature, 1.0, settings.max_turn_tokens or settings.eval_token_limit)
    prompts = [text.prompt_ids(seen, tuple(chat))] * samples
    drawn = context.rollouts.generate(prompts, sampling=sampling, counted=False)
    return [bandit.pulled_in(text.response(sample.ids)) for sample in drawn]
