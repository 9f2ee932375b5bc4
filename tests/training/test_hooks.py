from dataclasses import dataclass, field

import pytest
import torch

import workbench as wb
from tests.helpers import start
from workbench.components.selecting import quota
from workbench.training.incidents import StepSnapshots


@dataclass
class PlainNames:
    rate: float = 0.1
    start: float = 1.0
    observe: bool = True
    models: list = field(default_factory=lambda: ["not a model"], init=False)

    def __call__(self, batch):
        return self.rate * batch.reward


def test_a_users_own_fields_are_never_taken_for_hooks(train):
    run = train(wb.method("grpo").replace(name="mine", credit=PlainNames()))
    assert run.tokens.credit.max() == pytest.approx(0.1) and "pair_accuracy" not in run.evaluations


def test_a_missing_critic_is_named_before_the_run_has_a_folder(train, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="trains no critic"):
        train(wb.method("grpo").replace(credit=wb.method("ppo").stage("credit")))
    assert not list(tmp_path.glob("runs/[!.]*"))


def test_the_way_back_counts_whatever_the_stages_hold():
    @dataclass
    class Hoarding:
        hoard: torch.Tensor = field(default_factory=lambda: torch.zeros(1), init=False)

        def __call__(self, batch):
            return batch.reward

    context = start(wb.method("grpo").replace(credit=Hoarding()), spike_memory_mb=20)
    way_back = StepSnapshots(context)
    assert way_back({}) is not None
    context.method.stage("credit").hoard = torch.zeros(10**7 // 4)
    assert way_back({}) is None


def test_state_that_no_stage_takes_up_is_named(train):
    run = train("sec")
    with pytest.warns(UserWarning, match="state of a choose stage .values, drawn"):
        wb.resume(run, method=wb.method("grpo"), steps=3)


@pytest.mark.filterwarnings("ignore:.*cannot act as designed")
def test_episodes_that_a_later_stage_adds_are_outside_epos_corridor(train):
    metrics = train("epo+aepo", steps=3).metrics
    assert metrics.tempered_episodes.sum() > 0 and metrics.grad_norm.gt(0).all()


def test_a_quota_does_not_round_up_a_rounding_error():
    assert 0.28 * 25 > 7 and [quota(0.28, 25), quota(0.29, 25), quota(0.2, 0)] == [7, 8, 0]


def test_a_stage_gets_its_memory_back_under_another_class_name_and_with_fields_that_it_gained(train):
    def counting(name):
        def observe(self, batch):
            self.steps = getattr(self, "steps", 0) + 1
            batch.log(steps_seen=self.steps)

        stage = type(name, (), {"__call__": lambda self, batch: batch, "observe": observe})
        return wb.method("grpo").replace(name="counting", select=[stage()])

    run = wb.resume(train(counting("Before")), method=counting("After"), steps=4)
    assert list(run.metrics.steps_seen) == [1, 2, 3, 4] and run.info["warnings"] == []
