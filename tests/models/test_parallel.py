"""Two or three processes over gloo, on the loopback address."""

from contextlib import closing

import pytest
import torch

import workbench as wb
from tests.helpers import HOME, final_weights, gradients, start, workbench
from workbench.components.rewards import load_rewards
from workbench.core.episode import Row
from workbench.models.host import Host
from workbench.models.named import Models
from workbench.models.parallel.distributed import DistributedHost
from workbench.training.context import Context
from workbench.training.step import train_step


def bonus(batch):
    return -0.1 * batch.live_entropy


def on_devices(alone, devices):
    settings = alone.settings.model_copy(update={"devices": devices})
    context = Context(
        alone.original, settings, alone.task, Models(alone.models.source, settings), load_rewards
    )
    context.begin(1)
    return context


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "lora_rank"), [(2, 0), pytest.param(3, 4, marks=pytest.mark.slow)])
def test_the_gradient_equals_that_of_one_process(devices, lora_rank, monkeypatch):
    penalties = [*wb.method("grpo").stages("penalties"), wb.stage(needs=["live_entropy"])(bonus)]
    idle = wb.method("grpo").replace(update=lambda batch: batch, penalties=penalties)
    # Uneven shares, and a second update that needs the first one's weights.
    alone = start(idle, lora_rank=lora_rank, prompts_per_step=7, samples_per_prompt=5, temperature=1.5)
    together = on_devices(alone, devices)
    with closing(together.models):
        read_here, scores = [], Host.scores

        def counted(host, rows, *rest, **options):
            read_here.extend(rows * isinstance(host, DistributedHost))
            return scores(host, rows, *rest, **options)

        monkeypatch.setattr(Host, "scores", counted)
        for _ in range(2):
            one, other = (train_step(context)[1] for context in (alone, together))
            assert [episode.response for episode in one.episodes] == [e.response for e in other.episodes]
            (expected, _), (actual, trained) = (
                gradients(batch, learning_rate=0.02) for batch in (one, other)
            )
            assert expected.norm(dim=1).min() > 1e-3 and (actual - expected).norm() < 1e-4 * expected.norm()
            assert trained.logged["logprob_gap"] < 1e-4
        # Two steps of a reference pass and a training pass over 35 episodes.
        assert len(read_here) == pytest.approx(4 * 35 / devices, rel=0.25)

        together.models._replicas._processes[0].kill()
        with pytest.raises(wb.WorkbenchError, match="process for device 1 ended with code -9"):
            together.collect()


@pytest.mark.slow
def test_an_error_on_a_replica_is_reported_and_no_process_is_left():
    with closing(on_devices(start(), 2).models) as models:
        with pytest.raises(wb.WorkbenchError, match=r"On device 1: .* does not fit"):
            models.policy.logprobs([[Row((1,) * length, (2,), (True,))] for length in (3, 3000)])
        assert len(models.policy.logprobs([[Row((1,), (2,), (True,))]] * 3)) == 3
    assert models._replicas._processes[0].poll() is not None


@pytest.mark.slow
def test_a_stage_of_ones_own_runs_once_and_may_ask_any_model_from_inside_its_loss(train):
    def run_on(devices):
        calls = []

        def reward(response):
            calls.append(response)
            return len(response)

        def towards_the_teacher(batch):
            context = batch.context
            return (batch.logprob - context.columns.logprob(context.models.teacher, batch)).square()

        method = wb.method("opd").replace(name="mine", penalties=[towards_the_teacher])
        return train(method, devices=devices, rewards=reward, **HOME["opd"], fresh=True), len(calls)

    (alone, calls), (together, calls_together) = run_on(1), run_on(2)
    assert calls == calls_together and list(alone.tokens.token) == list(together.tokens.token)
    assert list(together.tokens.push) == pytest.approx(list(alone.tokens.push), abs=1e-4)


@pytest.mark.slow
def test_a_notebook_trains_on_two_devices(train, tmp_path):
    given = {"preset": "smoke", "runs_dir": tmp_path / "two", "devices": 2, "baseline": "None"}
    done = workbench("run", "nsr", *(word for name, value in given.items() for word in ("-p", name, value)))
    assert done.returncode == 0, done.stderr
    run, alone = wb.load_run(done.stdout.splitlines()[-1]), train("nsr")
    assert run.settings.devices == 2 and list(run.evaluations.response) == list(alone.evaluations.response)
    torch.testing.assert_close(final_weights(run), final_weights(alone), rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo", "rover"])
def test_a_critic_a_lag_and_the_vocabularys_mean_are_the_same_on_two_devices(train, method):
    alone, together = (train(method, devices=count, steps=3, sampler_lag=2).tokens for count in (1, 2))
    assert list(alone.token) == list(together.token) and alone.push.any()
    assert list(together.push) == pytest.approx(list(alone.push), abs=1e-4)
