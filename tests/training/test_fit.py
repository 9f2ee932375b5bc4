"""The stages carry other families' needs with no change to the loop. These are sketches, not methods."""

import dataclasses
import gc
from collections import deque
from dataclasses import dataclass, field

import pytest
import torch

import workbench as wb
from tests.helpers import assert_same_run
from workbench.core.episode import Episode, Turn


@dataclass
class OwnModule:
    """A second trained model, with its own optimiser."""

    def start(self, context):
        self.network = torch.nn.Linear(1, 1)
        self.optimizer = torch.optim.Adam(self.network.parameters(), 0.1)

    def __call__(self, batch):
        return batch.reward[:, None] - self.network(batch.entropy[..., None])[..., 0]

    def observe(self, batch):
        self(batch)[batch.mask].square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


@dataclass
class OlderBatch:
    earlier: deque = field(init=False, default_factory=lambda: deque(maxlen=2))

    def __call__(self, batch):
        self.earlier.append(batch)
        return self.earlier[batch.context.rng.integers(len(self.earlier))]


def hinted(batch):
    """An episode from another prompt and a forced prefix takes the first one's place in its group."""
    first, context = batch.episodes[0], batch.context
    problem = dataclasses.replace(first.problem, prompt=f"{first.problem.prompt},1")
    prefix = context.models.text.encode(first.problem.solution[:2])
    (episode,) = context.sample([problem], 1, prefixes=[prefix], origin="hinted")
    return context.reward([dataclasses.replace(episode, group=first.group)]) + batch[1:]


def stored_pairs(context, problems):
    def episode(problem, group, response):
        turn = Turn(context.rollouts.prompt_ids(problem), context.models.text.encode(response))
        return Episode(
            problem, group, (turn,), response, context.task.check(problem, response), origin="stored"
        )

    groups = [context.new_group() for _ in problems]
    return [
        episode(p, g, text) for p, g in zip(problems, groups, strict=True) for text in (p.solution, "1+1=3")
    ]


@wb.stage(needs=["ref_logprob"])
def preference(batch):
    signed = (batch.logprob - batch.ref_logprob).sum(1) * (2 * batch.reward - 1)
    return -torch.nn.functional.logsigmoid(2 * batch.group_mean(signed))


def two_turns(context, problems):
    first = context.sample(problems)
    observation = context.models.text.encode("\nMake 2 from 1,1<reply>")
    contexts = [episode.turns[0].context + episode.turns[0].sampled + observation for episode in first]
    later = [
        Turn(c, s.ids, s.logprob, s.entropy, {"state": 1})
        for c, s in zip(contexts, context.rollouts.generate(contexts), strict=True)
    ]
    return [
        dataclasses.replace(one, turns=(*one.turns, turn)) for one, turn in zip(first, later, strict=True)
    ]


BASE = wb.method("dr_grpo")
SKETCHES = {
    "module": BASE.replace(credit=OwnModule()),
    "batches": BASE.replace(select=[OlderBatch()]),
    "hinted": BASE.replace(select=[hinted]),
    "pairs": BASE.replace(rollout=stored_pairs, objective=preference),
    "turns": BASE.replace(rollout=two_turns, credit=lambda batch: batch.turn + 1),
}


@pytest.mark.parametrize("name", SKETCHES)
def test_each_sketch_trains_and_resumes_exactly(train, name):
    options = {"steps": 4, "checkpoint_every": 2}
    whole = train(SKETCHES[name], **options)
    assert (whole.metrics.grad_norm > 0).all()
    assert_same_run(whole, wb.resume(whole, step=2, method=SKETCHES[name]))
    assert not hasattr(SKETCHES[name].stage("credit"), "network")


def test_hinted_episodes_count_as_tokens_but_not_towards_accuracy(train):
    run = train(SKETCHES["hinted"], steps=1)
    episodes, metrics = run.episodes, run.metrics.iloc[0]
    assert list(episodes.query("trained").groupby("group").size()) == [4] * 8
    assert metrics.accuracy == episodes.query("origin == 'fresh'").correct.mean()
    assert metrics.generated_tokens == episodes.length.sum() and len(episodes) == 33


def test_stored_pairs_start_at_ln_2_and_generate_nothing(train):
    method = SKETCHES["pairs"].replace(aggregate=wb.method("grpo").stage("aggregate"))
    metrics = train(method, steps=6, updates_per_batch=1).metrics
    assert metrics.loss[0] == pytest.approx(0.6931, abs=1e-3) and metrics.loss.iloc[-1] < 0.5
    assert (metrics.generated_tokens == 0).all()


def test_turns_get_their_own_credit_and_observations_none(train):
    run = train(SKETCHES["turns"], steps=1)
    assert (run.tokens.credit == run.tokens.turn + 1).all() and set(run.tokens.turn) == {0, 1}
    assert len(run.tokens) == run.metrics.generated_tokens[0] and run.metrics.logprob_gap[0] < 1e-4


def test_memory_that_cannot_be_checkpointed_is_refused_before_step_1(train):
    @dataclass
    class Opaque:
        def start(self, context):
            self.handle = object()

        def __call__(self, batch):
            raise AssertionError

    with pytest.raises(
        wb.WorkbenchError, match=r"Opaque\.handle holds a object, which cannot be checkpointed"
    ):
        train(BASE.replace(credit=Opaque()))


def test_episodes_that_no_stage_keeps_are_freed(train):
    def count(batch):
        gc.collect()
        batch.log(held=len(batch.context.columns.references))
        return batch

    assert train(wb.method("grpo").replace(reweight=[count]), steps=5).metrics.held.max() <= 32
