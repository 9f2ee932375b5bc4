"""Rewarding Doubt: train a stated confidence with the logarithmic scoring rule (Stangel et al. 2025)."""

import math
from dataclasses import dataclass
from itertools import accumulate, islice

import torch
from torch import Tensor

from workbench.components.aggregation import token_mean
from workbench.components.bases import token_grpo
from workbench.components.losses import kl_estimate
from workbench.core.batch import Batch, as_tensor
from workbench.core.episode import Episode, Ids, Turn
from workbench.core.errors import WorkbenchError
from workbench.core.method import Card, Claim
from workbench.core.problem import Problem
from workbench.core.stages import stage
from workbench.core.values import Count, NonNegative
from workbench.methods.policy_gradient.dr_grpo import centred
from workbench.rollout.answers import verdict
from workbench.rollout.generate import Sampling
from workbench.tasks.checking.confidence import MARKER, stated_confidence
from workbench.training.context import Context

_SURE, _MALFORMED, _CONFIDENCE_TOKENS = 0.999, -30.0, 6


@dataclass(frozen=True)
class AnswerThenConfidence:
    """Each of `answers_per_prompt` answers is the first turn of a group, and a confidence the second."""

    answers_per_prompt: Count = 4

    def __call__(self, context: Context, problems: list[Problem]) -> list[Episode]:
        context.task.require_single_turns("Stating a confidence")
        text, count = context.models.text, context.settings.samples_per_prompt
        answers = context.sample(problems, self.answers_per_prompt)
        asked = [self.up_to_confidence(context, answer.turns[0]) for answer in answers]
        prompts = [turn.context + ids for turn, ids in asked for _ in range(count)]
        sampling = Sampling.for_training(context.settings)._replace(max_new_tokens=_CONFIDENCE_TOKENS)
        drawn = iter(context.rollouts.generate(prompts, sampling=sampling))
        episodes = []
        for answer, (turn, ids) in zip(answers, asked, strict=True):
            stated = text.response(ids).rpartition(MARKER)[0].rstrip(", \n")
            is_whole = not answer.truncated or MARKER in answer.response
            group, (correct, error) = (
                context.new_group(),
                verdict(context.rollouts, answer.problem, stated, is_whole),
            )
            for sample in islice(drawn, count):
                turns, response = (turn, Turn.of(turn.context + ids, sample)), text.response(ids + sample.ids)
                episodes.append(
                    Episode(answer.problem, group, turns, response, correct, not sample.finished, error=error)
                )
        return episodes

    def observe(self, batch: Batch) -> None:
        first = batch.context.record.rewarded[0].episodes
        if batch.context.step == 1 and all(stated_confidence(episode.response) is None for episode in first):
            raise WorkbenchError(
                f"No response had a number from 0 to 10 after {MARKER!r}. Ask for one in system_prompt, or "
                "use task sums_confidence."
            )

    @staticmethod
    def up_to_confidence(context: Context, turn: Turn) -> tuple[Turn, Ids]:
        """The turn to the end of the marker, and its ids with the marker added if the model left it out."""
        text, ids = context.models.text, turn.sampled
        for count, written in enumerate(accumulate(text.pieces(ids)), 1):
            if MARKER in written:
                return context.rollouts.shortened(turn, count), ids[:count]
        return turn, ids[: len(ids) - (ids[-1] in text.stop_ids)] + text.encode(f"\n{MARKER}")


@stage(needs=["correct"])
def log_score(batch: Batch) -> Tensor:
    """ln p if right and ln(1 − p) if wrong, scaled to ±10, plus 2.5 if right. No number gets −30."""
    stated = as_tensor([stated_confidence(episode.response) for episode in batch.episodes])
    batch.log(confidence=stated)
    chance, middle = stated.clamp(1 - _SURE, _SURE), math.log(1 - _SURE) / 2
    score = (torch.where(batch.correct, chance, 1 - chance).log() - middle) / (math.log(_SURE) - middle)
    return (10 * (score + 0.25 * batch.correct)).nan_to_num(_MALFORMED)


def confidence_only(batch: Batch) -> Batch:
    return batch.replace(mask=batch.mask & (batch.turn == 1))


@stage(needs=["ref_logprob"], permits=["split"])
@dataclass(frozen=True)
class HeldToTheStart:
    """The confidence's mean KL to the starting model, and the answer's, which nothing else keeps in place."""

    kl_weight: NonNegative = 0.05
    answer_kl_weight: NonNegative = 10.0

    def aggregate(self, batch: Batch) -> Tensor:
        answer, confidence = (batch.replace(mask=batch.mask & (batch.turn == turn)) for turn in (0, 1))
        return token_mean(answer) + token_mean(confidence)

    def __call__(self, batch: Batch) -> Tensor:
        weight = torch.where(batch.turn == 0, self.answer_kl_weight, self.kl_weight)
        return weight * kl_estimate(batch.logprob, batch.ref_logprob, "k3")


REWARDING_DOUBT = token_grpo("rewarding_doubt").replace(
    name="rewarding_doubt",
    rollout=AnswerThenConfidence(),
    reward=log_score,
    credit=centred,
    reweight=[confidence_only],
    penalties=[HeldToTheStart()],
    card=Card(
        paper="Rewarding Doubt: A Reinforcement Learning Approach to Calibrated Confidence Expression of "
        "Large Language Models",
        link="https://arxiv.org/abs/2503.02623",
        fidelity="verified",
        claim=Claim("brier", "lower", baseline="untrained"),
        symptoms=("stated confidence is wrong",),
    ),
)
