import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import workbench as wb
from tests.helpers import assert_same_run, entropy_of, plain_log_probs, random_model, start
from tests.models.test_sampling import PROMPTS, draw
from workbench.core.episode import Episode, Row, Sample, Turn
from workbench.models.builtin import scoring
from workbench.models.builtin.network import Network

CUTS = [{"top_p": 0.7}, {"top_k": 5}, {"min_p": 0.2}, {"min_p": 0.02, "top_k": 40, "top_p": 0.8}]


def truncated(log_probs, min_p=0.0, top_k=10**6, top_p=1.0):
    for warper in (MinPLogitsWarper(min_p), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)):
        log_probs = warper(None, log_probs)
    return log_probs.log_softmax(1)


@pytest.mark.parametrize("path", ["native", "fast", "plain"])
@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_sampler_and_trainer_have_the_log_probs_and_the_gradient_of_transformers_warpers(
    cut, path, monkeypatch
):
    monkeypatch.setattr(scoring, "_LOGITS_PER_BLOCK", 3000)
    network = Network(random_model("llama"), fastest=path)
    samples, expected, rows = draw(network, temperature=0.8, **cut), [], []
    for prompt, sample in zip(PROMPTS, samples, strict=True):
        whole = plain_log_probs(network.model, prompt, sample.ids, 0.8)
        kept = truncated(whole, **cut)
        expected.append(kept[range(len(sample.ids)), list(sample.ids)])
        assert sample.logprob == pytest.approx(expected[-1].tolist(), abs=1e-4)
        assert list(sample.support) == kept.isfinite().sum(1).tolist()
        assert sample.entropy == pytest.approx(entropy_of(whole).tolist(), abs=1e-4)
        rows.append(Row(prompt, sample.ids, (True,) * len(sample.ids), sample.support))
    weights, expected = list(network.model.parameters()), torch.cat(expected)
    wanted = torch.autograd.grad(expected.sum(), weights)
    for score in (scoring.score, scoring.score_with_distribution):
        logprob = score(network, rows, 0.8).logprob
        torch.testing.assert_close(logprob, expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(torch.autograd.grad(logprob.sum(), weights), wanted, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_a_reward_that_never_varies_gives_no_expected_gradient(cut):
    """Σ q(a)·∇log q(a) = 0. With the whole vocabulary's log-probs it is not, which was the bias."""
    network = Network(random_model("llama"))
    chances = truncated(plain_log_probs(network.model, (3, 4), (0,)), **cut)[0].exp().detach()
    tokens = chances.nonzero()[:, 0].tolist()

    def size(support):
        logprob = scoring.score(
            network, [Row((3, 4), (token,), (True,), support) for token in tokens], 1
        ).logprob
        return torch.autograd.grad(chances[tokens] @ logprob, network.model.lm_head.weight)[0].norm()

    assert size((len(tokens),)) < 1e-5 and size(()) > 1e-2


def test_turns_that_were_and_were_not_truncated_join():
    cut, whole = Sample((1, 2), (0, 0), (0, 0), True, support=(4, 5)), Sample((3,), (0,), (0,), True)
    assert whole.followed_by(cut).support == (0, 4, 5) and cut.first(1).support == (4,)
    episode = Episode(
        wb.Problem("", "", ""), 0, (Turn.of((9,), cut), Turn.of((9, 1, 2, 7), whole)), "", False
    )
    assert [row.support for row in episode.rows() + episode.rows(whole=True)] == [(4, 5, 0), ()]


@pytest.mark.parametrize(
    "settings",
    [{"method": "gspo"}, {"method": "gigpo", "task": "grid"}, {"method": "vineppo"}, {"sampler_lag": 1}],
    ids=str,
)
def test_a_runs_two_sides_agree(train, settings):
    run = train(**settings, top_p=0.8, top_k=6, temperature=2, eval_temperature=2, eval_top_k=3)
    assert run.metrics.logprob_gap.max() < 1e-4
    assert (run.tokens.logprob == 0).any() and start().settings.top_p == 1


def test_the_logged_kl_sees_a_drift_to_other_tokens(train):
    moved, still = (
        train(steps=6, learning_rate=1e-2),
        {"steps": 1, "learning_rate": 0, "min_p": 0.9, "eval_min_p": 0.9},
    )
    own, far = (train(model=moved.path, reference=f"{moved.path}#{step}", **still) for step in (6, 0))
    assert 0 < own.metrics.kl[0] < far.metrics.kl[0] - 0.2 and own.at("evaluations", 0).kl.min() > 0


def test_given_responses_are_scored_over_the_whole_vocabulary(train):
    whole, cut = (train("sft", task="sums", **cut).metrics.loss for cut in ({}, {"top_k": 2}))
    assert cut.tolist() == whole.tolist()


def test_a_replay_buffer_keeps_supports_through_a_checkpoint(train):
    run = train("tba", steps=3, checkpoint_every=2, top_k=4, temperature=2)
    assert_same_run(wb.resume(run, step=2), run)


@pytest.mark.slow
def test_several_devices_agree(train):
    assert train(devices=2, top_p=0.8, temperature=2).metrics.logprob_gap.max() < 1e-4
