"""The stages that training calls, against values from reference implementations."""

import pytest
import torch

import workbench as wb
from workbench.methods.aggregation import constant_length, sequence_mean
from workbench.methods.losses import kl_estimate
from workbench.methods.policy_gradient.dapo import informative
from workbench.training.update import loss_of, loss_weights

COLUMNS = {"logp": "logprob", "old_logp": "old_logprob", "ref_logp": "ref_logprob"}


def batch_of(case, **options):
    inputs = case["inputs"]
    columns = {ours: inputs[theirs] for theirs, ours in COLUMNS.items() if theirs in inputs}
    return wb.Batch.of(inputs["rewards"], group=inputs["group"], **columns, **options)


def assert_close(actual, expected, batch=None):
    if batch is not None:
        actual, expected = actual[batch.sampled], [value for row in expected for value in row]
    assert actual.tolist() == pytest.approx(expected, rel=1e-5, abs=1e-7)


def credited(method, batch):
    return batch.replace(credit=method.stage("credit")(batch))


def loss_and_gradient(method, batch):
    logprob = batch.logprob.clone().requires_grad_()
    loss = loss_of(method, batch.replace(logprob=logprob), loss_weights(method, batch, batch.sampled))
    return loss, torch.autograd.grad(loss, logprob)[0]


def check(method, batch, expected, advantages="advantages"):
    batch = credited(method, batch)
    assert_close(batch.credit[:, 0], expected[advantages])
    loss, gradient = loss_and_gradient(method, batch)
    assert_close(loss, expected["loss"])
    assert_close(gradient, expected["grad_logp"], batch)


def clip(params):
    return {"clip_low": params["clip"], "clip_high": params["clip"]}


def only(params, *names):
    return {name: params[name] for name in names}


@pytest.mark.vectors("grpo")
def test_grpo(name, case):
    params = case["params"]
    grpo = wb.method(name, kl_weight=params["beta"], **clip(params))
    check(grpo.configure(dual_clip=params["dual_clip"]), batch_of(case), case["expected"]["verl"])
    check(grpo.configure(std_epsilon=1e-4), batch_of(case), case["expected"]["trl"])


@pytest.mark.vectors("dr_grpo")
def test_dr_grpo(name, case):
    params = case["params"]
    check(
        wb.method(name, **clip(params)), batch_of(case, max_new_tokens=params["max_length"]), case["expected"]
    )


@pytest.mark.vectors("dapo")
def test_dapo(name, case):
    params, expected, batch = case["params"], case["expected"], batch_of(case)
    overlong = {
        "overlong_share": params["buffer"] / params["max_length"],
        "overlong_penalty": params["penalty"],
    }
    dapo = wb.method(name, **only(params, "clip_low", "clip_high", "dual_clip"), **overlong)
    check(dapo, batch, expected)
    # The reference filters on whatever it is given as accuracy: here, the rewards.
    assert informative(batch.replace(correct=batch.reward)).group.unique().tolist() == expected["kept_groups"]
    lengths = case["inputs"]["probe_lengths"]
    probes = wb.Batch.of([0] * len(lengths), length=lengths, max_new_tokens=params["max_length"])
    assert_close(dapo.stage("reward")(probes), expected["overlong"])
    by_mode = expected["loss_by_mode"]
    for aggregate, mode in ((sequence_mean, "seq-mean-token-mean"), (constant_length, "seq-mean-token-sum")):
        one_token_limit = credited(dapo, batch_of(case, max_new_tokens=1))
        assert_close(loss_and_gradient(dapo.replace(aggregate=aggregate), one_token_limit)[0], by_mode[mode])


@pytest.mark.vectors("rloo")
def test_rloo(name, case):
    params, expected, batch = case["params"], case["expected"], batch_of(case)
    check(wb.method(name, kl_weight=params["beta"], clip=params["clip"]), batch, expected["trl"])
    assert_close(wb.method(name, kl_weight=0).stage("credit")(batch), expected["verl"]["advantages"])
    for estimator, values in expected["kl"].items():
        assert_close(kl_estimate(batch.logprob, batch.ref_logprob, estimator), values, batch)


@pytest.mark.vectors("reinforce")
def test_reinforce(name, case):
    params, expected, batch = case["params"], case["expected"], batch_of(case)
    method = wb.method(name, dual_clip=params["dual_clip"], **clip(params))
    discounted = method.configure(gamma=params["gamma"])
    assert_close(credited(discounted, batch).credit, expected["plus_plus_advantages"], batch)
    # The reference never discounts this variant.
    check(method.configure(variant="plus_plus_baseline"), batch, expected, "baseline_advantages")


@pytest.mark.vectors("gspo")
def test_gspo(name, case):
    method, expected = wb.method(name, **only(case["params"], "clip_low", "clip_high")), case["expected"]
    for library in ("verl", "trl"):
        check(method, batch_of(case), expected | expected[library])


@pytest.mark.vectors("psr", "nsr", "w_reinforce")
def test_negative_reinforcement(name, case):
    params = case["params"]
    check(
        wb.method(name, positive_weight=params.get("positive_weight"), **clip(params)),
        batch_of(case),
        case["expected"],
    )


@pytest.mark.vectors("forking_tokens")
def test_forking_tokens(name, case):
    params, inputs, expected = case["params"], case["inputs"], case["expected"]
    method = wb.method(
        name, keep_share=params["top_ratio"], **only(params, "clip_low", "clip_high", "dual_clip")
    )
    lengths, width = [sum(row) for row in inputs["mask"]], len(inputs["mask"][0])
    # One more episode, dropped at once, keeps the reference's padding and the entropy that it holds.
    batch = wb.Batch.of([0] * (len(lengths) + 1), length=[*lengths, width])[:-1].replace(
        credit=inputs["advantages"],
        entropy=inputs["entropy"],
        logprob=inputs["logp"],
        old_logprob=inputs["old_logp"],
    )
    batch = method.stage("reweight")(batch)
    assert batch.mask.int().tolist() == expected["keep"]
    loss, gradient = loss_and_gradient(method, batch)
    assert_close(loss, expected["loss"])
    assert_close(gradient.flatten(), [value for row in expected["grad_logp"] for value in row])
