"""What a step leaves behind: one row of metrics, and rows of the episode, turn and token tables."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.episode import FRESH, Episode, Turn
from workbench.core.errors import WorkbenchError
from workbench.rollout.rewards import PREFIX
from workbench.runs.parts import TABLES
from workbench.training.context import Context

# What the update and the objective log; a step that trains nothing still has these columns.
_OF_THE_UPDATE = {
    "loss": 0.0,
    "grad_norm": 0.0,
    "logprob_gap": math.nan,
    "clipped_low_share": 0.0,
    "clipped_high_share": 0.0,
    "ratio_min": math.nan,
    "ratio_max": math.nan,
}


def step_metrics(context: Context, collected: Batch, trained: Batch) -> dict[str, Any]:
    """Reward, accuracy, entropy and length describe fresh episodes before selection."""
    fresh = _fresh(collected + watched if (watched := context.record.watched) else collected)
    metrics = {
        "step": context.step,
        "reward": float(fresh.reward.nanmean()),
        "accuracy": _mean(torch.tensor([episode.correct for episode in fresh.episodes])),
        "entropy": _mean(fresh.entropy[fresh.sampled]),
        "kl": _kl_to_reference(context, fresh),
        "length": _mean(fresh.length),
        "truncated_share": _mean(fresh.truncated),
        "tied_share": _tied_share(fresh),
        "trained_tied_share": _tied_share(trained),
        "unscored_share": _mean(fresh.reward.isnan()),
        "trained_episodes": len(trained),
        "generated_tokens": context.rollouts.tokens,
        **({"sampler_age": context.models.sampler_age} if context.settings.sampler_lag else {}),
        **{f"time_{phase}": seconds for phase, seconds in context.rollouts.stopwatch.seconds.items()},
    }
    metrics |= {
        name: _mean(part) for name, part in fresh.logged.items() if name.startswith(PREFIX) and part.ndim == 1
    }
    if any(episode.was_played for episode in fresh.episodes):
        metrics = _with(metrics, _facts(fresh.episodes).mean().to_dict())
    logged = collected.logged | trained.logged
    return _with(
        metrics, _OF_THE_UPDATE | {name: float(value) for name, value in logged.items() if not value.ndim}
    )


def all_episodes(context: Context, trained: Batch) -> Batch:
    """Return the trained episodes, then those that were rewarded and discarded."""
    batch, listed = trained, set(trained.episodes)
    for rewarded in filter(None, [*context.record.rewarded, context.record.watched]):
        discarded = [row for row, episode in enumerate(rewarded.episodes) if episode not in listed]
        if discarded or rewarded.logged.keys() - batch.logged.keys():
            batch += rewarded[discarded]
        listed.update(rewarded.episodes)
    return batch


def episode_table(step: int, batch: Batch, trained_count: int) -> pd.DataFrame:
    episodes = batch.episodes
    columns = {
        "step": step,
        "group": batch.group.numpy(),
        "episode": np.arange(len(batch)),
        "problem_id": [episode.problem.id for episode in episodes],
        "category": [episode.problem.category for episode in episodes],
        "prompt": [episode.problem.asked for episode in episodes],
        "gold": [episode.problem.answer for episode in episodes],
        "response": [episode.response for episode in episodes],
        "reward": batch.reward.numpy(),
        "correct": [episode.correct for episode in episodes],
        "error": [episode.error for episode in episodes],
        "truncated": batch.truncated.numpy(),
        "length": batch.length.numpy(),
        "origin": [episode.origin for episode in episodes],
        "trained": np.arange(len(batch)) < trained_count,
    }
    logged = {name: value.float().numpy() for name, value in batch.logged.items() if value.ndim == 1}
    return with_facts(pd.DataFrame(_with(columns, logged)), episodes)


def with_facts(table: pd.DataFrame, episodes: Sequence[Episode]) -> pd.DataFrame:
    if not any(episode.was_played for episode in episodes):
        return table
    return pd.DataFrame(_with(dict(table.items()), dict(_facts(episodes).items())))


def _facts(episodes: Sequence[Episode]) -> pd.DataFrame:
    """Tabulate the episodes' facts. A measure that only some episodes give is 0 for the others."""
    return pd.DataFrame([episode.facts() for episode in episodes], dtype=float).fillna(0)


def turn_table(step: int, batch: Batch) -> pd.DataFrame:
    """Make one row per turn of each played episode. `credit` and `entropy` are the means over its tokens."""
    turns = batch.turns
    credit = batch.columns.get("credit", torch.full(batch.sampled.shape, torch.nan)) * batch.mask
    table = pd.DataFrame(
        {
            "step": step,
            "group": turns.group.numpy(),
            "episode": turns.episode.numpy(),
            "turn": turns.index.numpy(),
            **{name: turns.info(name, "") for name in TABLES["turns"]["str"].split()},
            "measures": [json.dumps(own) if own else "" for own in turns.info("measures", {})],
            "valid": turns.valid.numpy(),
            "reward": np.array(turns.info("reward", 0), float),
            "credit": turns.mean(credit).float().numpy(),
            "entropy": turns.mean(batch.entropy).float().numpy(),
        }
    )
    return table[np.array([episode.was_played for episode in batch.episodes])[table.episode]]


def token_table(context: Context, batch: Batch) -> pd.DataFrame:
    episode, position = batch.sampled.nonzero().T
    turns = [turn for episode in batch.episodes for turn in episode.turns]
    blank = torch.full(batch.sampled.shape, torch.nan)
    credit, ref_logprob, old_logprob = (
        batch.columns.get(name, blank) for name in ("credit", "ref_logprob", "old_logprob")
    )
    values = {
        # Stored text has the log-probs of the policy that it trained.
        "logprob": batch.sampler_logprob.where(~batch.sampler_logprob.isnan(), old_logprob),
        "entropy": batch.entropy,
        "ref_logprob": ref_logprob.where(~ref_logprob.isnan(), context.columns.known_ref_logprob(batch)),
        "credit": credit * batch.mask,
        "mask": batch.mask & ~credit.isnan(),
    }
    values = _with(values, {"push": blank} | {name: v for name, v in batch.logged.items() if v.ndim == 2})
    keys = {
        "step": context.step,
        "group": batch.group[episode].numpy(),
        "episode": episode.numpy(),
        "turn": batch.turn[batch.sampled].numpy(),
        "position": position.numpy(),
        "token_id": np.array([token for turn in turns for token in turn.sampled], np.int64),
        "token": [piece for turn in turns for piece in context.models.text.pieces(turn.sampled)],
        "given": [text for episode in batch.episodes for text in _given(context, episode)],
    }
    sampled = batch.sampled.numpy()
    numbers = {name: value.float().numpy()[sampled] for name, value in values.items()}
    return pd.DataFrame(_with(keys | _alternatives(context, turns), numbers), copy=False)


def _given(context: Context, episode: Episode) -> Iterator[str]:
    """Yield, for each token, the text before it that is neither the prompt nor the model's own."""
    seen = context.rollouts.prompt_ids(episode.problem)
    for turn in episode.turns:
        if turn.sampled:
            yield "" if turn.context == seen else context.models.text.difference(turn.context, seen)
            yield from [""] * (len(turn.sampled) - 1)
            seen = turn.context + turn.sampled


def _alternatives(context: Context, turns: list[Turn]) -> dict[str, Any]:
    """Return the likeliest tokens at each position. Text that this run did not sample has none."""
    top = context.settings.top_tokens
    if not top:
        return {}
    ids: list[int] = []
    logprobs: list[float] = []
    for turn in turns:
        count = top * len(turn.sampled)
        ids += turn.top_ids if len(turn.top_ids) == count else [-1] * count
        logprobs += turn.top_logprobs if len(turn.top_ids) == count else [math.nan] * count
    distinct, index = np.unique(np.array(ids), return_inverse=True)
    texts = pd.Series(
        ["" if token < 0 else context.models.text.piece(token) for token in distinct.tolist()]
    ).array
    numbers, columns = np.array(logprobs, np.float32), {}
    for rank in range(top):
        columns[f"top{rank + 1}_token"] = texts.take(index[rank::top])
        columns[f"top{rank + 1}_logprob"] = numbers[rank::top]
    return columns


def _with(standard: dict[str, Any], logged: dict[str, Any]) -> dict[str, Any]:
    if taken := standard.keys() & logged.keys():
        raise WorkbenchError(
            f"A stage or an environment logged {min(taken)!r}, which the run logs itself. Rename it."
        )
    return standard | logged


def _fresh(batch: Batch) -> Batch:
    return batch[[row for row, episode in enumerate(batch.episodes) if episode.origin == FRESH]]


def _tied_share(batch: Batch) -> float:
    reward = batch.reward.numpy()
    groups = [reward[rows.numpy()] for rows in batch.groups() if len(rows) > 1]
    tied = [len(set(own[~np.isnan(own)].tolist())) < 2 for own in groups]
    return sum(tied) / len(tied) if tied else math.nan


def _mean(values: Tensor) -> float:
    return float(values.double().nanmean())


def _kl_to_reference(context: Context, fresh: Batch) -> float:
    """Return the token mean of k3. Where training needs no reference, some of the groups stand in for all."""
    is_truncated = any(turn.support for episode in fresh.episodes for turn in episode.turns)
    if is_truncated or not context.columns.has_ref_logprob(fresh).all():
        groups = fresh.groups()
        chosen = groups[: math.ceil(context.settings.kl_log_share * len(groups))]
        fresh = fresh[[row for rows in chosen for row in rows.tolist()]]
    if not len(fresh):
        return math.nan
    if is_truncated:
        # Within the sampler's support, any drift to other tokens would go unseen. k3 needs the whole support.
        whole = context.columns.logprob(context.models.reference, fresh, whole=True)
        return _mean((fresh.sampler_logprob - whole)[fresh.sampled])
    difference = (context.columns.ref_logprob(fresh) - fresh.sampler_logprob)[fresh.sampled].double()
    return _mean(difference.expm1() - difference)
