import functools
from dataclasses import dataclass

import pytest
import torch

import workbench as wb
from tests.helpers import assert_same_run, assert_same_weights
from workbench.tasks.countdown import Countdown

OPTIONS = {"steps": 10, "token_log_budget": 0, "checkpoint_every": 3, "keep_checkpoints": 1}


def scaled(batch, factors):
    return (batch.reward - batch.group_mean(batch.reward)) * factors.get(batch.context.step, 1)


def planted(**factors):
    """Dr. GRPO with the credit of some steps scaled, as in planted(at8=1000)."""
    steps = {int(name[2:]): factor for name, factor in factors.items()}
    return wb.method("dr_grpo").replace(name="planted", credit=functools.partial(scaled, factors=steps))


@pytest.mark.slow
def test_a_spike_keeps_its_batch_and_the_state_just_before_it(train):
    run = train(planted(at8=1000), **OPTIONS)
    (incident,) = run.incidents
    assert (incident["step"], incident["kind"], incident["checkpoint"]) == (8, "spike", 7)
    assert run.checkpoint_steps == [0, 7, 10]
    assert list(run.tokens.groupby("episode").size()) == list(run.episodes.query("step == 8").length)
    # With the optimiser and the order of problems: the branch equals a run that never had the spike.
    branch = wb.resume(run, step=7, method=planted())
    assert_same_weights(branch, train(planted(), **OPTIONS))
    assert branch.incidents == [] and run.incidents == [incident]
    assert_same_run(wb.resume(run, step=7, method=planted(at8=1000)), run)


def test_a_later_branch_keeps_the_spike_and_its_way_back(train):
    branch = wb.resume(train(planted(at8=1000), **OPTIONS), step=10, steps=11, method=planted())
    assert branch.incidents[0]["checkpoint"] == 7 and branch.checkpoint_steps == [0, 7, 11]


@dataclass
class Ruins:
    """Leaves weights that cannot sample, after a step whose gradient was sound."""

    at: int = 0

    def __call__(self, batch):
        return batch

    def observe(self, batch):
        for weight in batch.context.models.policy.weights.values() if batch.context.step == self.at else ():
            weight.data.fill_(torch.nan)


@pytest.mark.parametrize(
    ("steps", "checkpoint_every"), [(5, 1), (5, 0), (3, 0)], ids=["saved", "unsaved", "last"]
)
def test_an_update_that_ruins_the_model_is_blamed_though_it_shows_later(
    train, tmp_path, steps, checkpoint_every
):
    options = OPTIONS | {"steps": steps, "checkpoint_every": checkpoint_every}
    ruinous, sound = (planted().replace(reweight=[Ruins(at)]) for at in (3, 0))
    for _ in range(2):
        with pytest.raises(wb.WorkbenchError, match="log-probs are not finite"):
            train(ruinous, **options)
    run = wb.load_run(next(tmp_path.glob("runs/[!.]*")))
    assert [(one["step"], one["checkpoint"]) for one in run.incidents] == [(3, 2)]
    assert list(run.metrics.step) == [1, 2, 3] and set(run.tokens.step) == {3}
    assert "wb.resume(run, step=2," in repr(wb.diagnose(run))
    assert_same_run(wb.resume(run, step=2, method=sound), train(sound, **options))


def divides_by_zero(batch):
    return (batch.reward - batch.group_mean(batch.reward)) / batch.group_std(batch.reward)


def test_the_stage_that_made_a_nan_is_named_and_its_group_is_shown(train, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="divides_by_zero"):
        train(planted().replace(credit=divides_by_zero), prompts_per_step=24)
    run = wb.load_run(next(tmp_path.glob("runs/[!.]*")))
    assert "mend the stage `divides_by_zero`" in repr(wb.diagnose(run))
    shown = wb.views.credit(run).ask("step", 0, 1)
    assert run.tokens.query(f"group == {shown['first']}").credit.isna().all()
    assert "no finite credit" in shown["layers"][0]["absent"]


def test_without_room_for_a_copy_the_last_checkpoint_is_kept(train):
    run = train(planted(at8=1000), **OPTIONS, spike_memory_mb=0)
    assert run.incidents[0]["checkpoint"] == 6 and run.checkpoint_steps == [0, 6, 10]


def test_a_spike_that_follows_closely_is_kept_only_if_it_dwarfs_the_first(train):
    run = train(planted(at7=100, at8=150, at9=1e5), **OPTIONS)
    assert [incident["step"] for incident in run.incidents] == [7, 9]


def not_finite_at_5(batch):
    return -batch.credit * batch.logprob * (torch.nan if batch.context.step == 5 else 1)


@pytest.mark.parametrize(
    ("faulty", "memory", "kept"),
    [
        (planted(at5=torch.nan), 1024, 4),
        (planted().replace(objective=not_finite_at_5), 1024, 4),
        (planted(at5=torch.nan), 0, 0),
    ],
    ids=["credit", "gradient", "no checkpoint"],
)
def test_a_nan_stops_the_run_with_its_batch_and_a_way_back(train, tmp_path, faulty, memory, kept):
    options = {"steps": 6, "token_log_budget": 0, "spike_memory_mb": memory}
    with pytest.raises(wb.WorkbenchError, match=r"not finite"):
        train(faulty, **options)
    run = wb.load_run(next(tmp_path.glob("runs/[!.]*")))
    assert run.status == "failed" and len(run.metrics) == 4 and set(run.tokens.step) == {5}
    assert len(run.tokens) == run.episodes.query("step == 5").length.sum() > 0
    (found,) = wb.diagnose(run).symptoms.query("symptom == 'not_finite'").itertuples()
    assert found.step == 5 and f"wb.resume(run, step={kept}," in found.advice
    assert "Credit explorer" in wb.views.credit(run, step=5).html(0)
    branch = wb.resume(run, step=kept, method=planted())
    assert branch.status == "finished" and list(branch.metrics.step) == [1, 2, 3, 4, 5, 6]
    assert branch.metrics.reward[4] == run.episodes.query("step == 5").reward.mean()


def test_checker_errors_are_counted_and_leave_the_baseline(train, monkeypatch):
    real = Countdown.check
    monkeypatch.setattr(Countdown, "check", lambda *given: 1 / 0 if "-" in given[2] else real(*given))
    with pytest.warns(UserWarning, match="The checker, a tool or the environment failed"):
        run = train("dr_grpo", steps=1)
    episodes = run.episodes
    failed = episodes.response.str.contains("-") & ~episodes.truncated
    assert 0 < failed.mean() == run.metrics.unscored_share[0] and episodes.reward.isna().equals(failed)
    assert set(episodes.error[failed]) == {"ZeroDivisionError"} < set(run.evaluations.error)
    assert not run.tokens.credit[run.tokens.episode.isin(episodes.episode[failed])].any()
