"""Held-out evaluation. Of the method it takes only any ratings, and any way of answering that is its own."""

import functools
from itertools import compress

import numpy as np
import pandas as pd

from workbench.models.sampling import Request
from workbench.tasks.checking.confidence import MARKER, stated_confidence
from workbench.training.batch import Batch
from workbench.training.context import EVALUATION, Context
from workbench.training.episode import Episode, Turn
from workbench.training.play import Player, one_turn_each
from workbench.training.ranking import Rate, held_out_agreement
from workbench.training.records import with_facts
from workbench.training.reward_functions import Answered
from workbench.training.stages import hook


def held_out_tables(context: Context) -> dict[str, pd.DataFrame]:
    """A stage that answers by its own search has `search_held_out`. Step 0 is still the plain model."""
    own = context.method.hooks("search_held_out")
    return own[-1](context) if own and context.step else {"evaluations": evaluate(context)}


def evaluate(context: Context, rate: Rate | None = None) -> pd.DataFrame:
    rng = np.random.default_rng([context.settings.seed, EVALUATION, context.step])
    table = evaluation_table(context, episodes := sample_held_out(context, rng))
    table["kl"] = drift_from_start(context, episodes)
    if (agreed := held_out_agreement(context, rate)) is not None:
        table = table.join(agreed, on="problem_id")
    return with_rewards(context, table, episodes)


def with_rewards(context: Context, table: pd.DataFrame, episodes: list[Episode]) -> pd.DataFrame:
    """Where the reward is more than the verdict, each sample also has its `score` and the parts of that."""
    if context.rewards.are_verdicts:
        return table
    samples = [Answered.of(episode, not episode.truncated) for episode in episodes]
    return table.assign(**context.rewards(samples, context.step, context.planned_steps).columns)


def drift_from_start(context: Context, episodes: list[Episode]) -> np.ndarray:
    """log π/π_start of a response, whose mean is the KL. Of each problem's, `kl_log_share` are measured."""
    settings, drift = context.settings, np.full(len(episodes), np.nan)
    places = np.arange(len(episodes)) % settings.eval_samples < settings.kl_log_share * settings.eval_samples
    if not places.any() or settings.eval_temperature != settings.temperature:
        return drift
    batch = Batch.from_episodes(list(compress(episodes, places)), settings.eval_token_limit, context)
    with context.policy.as_it_started():
        drift[places] = (batch.sampler_logprob - context.logprob(batch)).sum(1).numpy()
    return drift


def sample_held_out(context: Context, rng: np.random.Generator) -> list[Episode]:
    """`eval_samples` for each problem in turn. An unfinished one is wrong."""
    settings, text = context.settings, context.policy.text
    problems = context.task.held_out(settings.eval_split, settings.eval_problems)
    if context.task.interactive:
        each_round = hook(context.method.stage("rollout"), "manage_context") or one_turn_each
        return Player(context, held_out=rng).play(problems, settings.eval_samples, each_round=each_round)
    asked = [problem for problem in problems for _ in range(settings.eval_samples)]
    prompts = list(map(context.prompt_ids, asked))
    draws = rng.random((len(prompts), settings.eval_token_limit), np.float32)
    request = Request(prompts, draws, sorted(text.stop_ids), settings.eval_temperature, settings.eval_top_p)
    episodes, judge = [], functools.cache(context.task.judge)
    drawn = context.policy.sample(request)
    responses = [text.response(one.ids) for one in drawn]
    context.task.foresee(zip(asked, responses, strict=True))
    for problem, prompt, one, response in zip(asked, prompts, drawn, responses, strict=True):
        correct, error = judge(problem, response) if one.finished else (False, "")
        episodes.append(
            Episode(problem, 0, (Turn.of(prompt, one),), response, correct, not one.finished, error=error)
        )
    return episodes


def evaluation_table(context: Context, episodes: list[Episode]) -> pd.DataFrame:
    """One row per sample. A `confidence` is kept if asked for, or usual."""
    answer = functools.cache(context.task.answer)
    table = pd.DataFrame(
        {
            "step": context.step,
            "problem_id": one.problem.id,
            "category": one.problem.category,
            "prompt": one.problem.prompt,
            "gold": one.problem.answer,
            "sample": index % context.settings.eval_samples,
            "response": one.response,
            "answer": "" if one.truncated or one.error else answer(one.problem, one.reply),
            "correct": one.correct,
            "error": one.error,
            "truncated": one.truncated,
            "length": len(one),
            "entropy": sum(sum(turn.entropy) for turn in one.turns) / len(one),
        }
        | ({"task": one.problem.source} if one.problem.source else {})
        for index, one in enumerate(episodes)
    )
    stated = table.response.map(stated_confidence).astype(float).where(~table.truncated)
    asked = MARKER in f"{context.task.instruction} {context.settings.system_prompt} {table.prompt[0]}"
    return with_facts(
        table.assign(confidence=stated) if asked or stated.notna().mean() > 0.5 else table, episodes
    )
