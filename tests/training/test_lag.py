import pytest
import torch

import workbench as wb
from tests.helpers import start
from workbench.training.step import train_step


@pytest.mark.parametrize("options", [{}, {"lora_rank": 2, "learning_rate": 1e-2}, {"precision": "bf16"}])
def test_a_lagging_sampler_draws_from_old_weights_which_also_give_the_old_log_probs(options):
    context, ages = start("dr_grpo", sampler_lag=2, updates_per_batch=1, **options), []
    for step in range(1, 6):
        context.begin(step)
        trained = train_step(context)[1]
        ages.append(context.models.sampler_age)
        from_start = (
            (context.columns.ref_logprob(trained) - trained.sampler_logprob)[trained.sampled].abs().mean()
        )
        assert (from_start < 0.02) == (step <= 3)
        moved = trained.credit.any(1)
        assert (trained.old_logprob - trained.sampler_logprob)[moved].abs().mean() < 0.02
        assert (trained.logged["ratio_max"] > 1.05) == (ages[-1] > 0)
    assert ages == [0, 1, 2, 0, 1]


def test_evaluation_uses_the_current_weights_and_the_lag_is_logged(train):
    run = train("nsr", steps=3, sampler_lag=5, learning_rate=3e-3)
    assert list(run.metrics.sampler_age) == [0, 1, 2] and run.metrics.kl.abs().max() < 1e-9
    before, after = run.evaluations.groupby("step").entropy.mean()
    assert abs(after - before) > 0.1 * before
    assert list(wb.resume(run, steps=4, sampler_lag=0).metrics.kl > 1e-3) == [False, False, False, True]


def test_the_mean_log_prob_under_a_lag_is_the_samplers():
    context = start("rover", sampler_lag=1)
    train_step(context)
    context.begin(2)
    trained = train_step(context)[1]
    torch.testing.assert_close(
        trained.old_mean_logprob,
        context.columns.logprob(context.models.reference, trained, mean=True),
    )


@pytest.mark.slow
def test_a_sampler_that_never_moves_is_not_taken_for_a_policy_that_does_not(train):
    run = train("nsr", steps=24, sampler_lag=1000, learning_rate=1e-2, spike_factor=1000)
    assert run.metrics.kl.abs().max() < 1e-6 and "barely moves" not in str(wb.diagnose(run))
