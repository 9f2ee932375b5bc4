import shutil
from dataclasses import dataclass, field

import pytest

import workbench as wb
from tests.helpers import HOME, STAGED, assert_same_run, assert_same_weights, method_cases, python
from workbench.launch import plan
from workbench.training import loop

OPTIONS = {"steps": 5, "checkpoint_every": 2, "eval_every": 3, "warmup_steps": 4, "token_log_budget": 1500}


@pytest.fixture
def interrupted(train, tmp_path, monkeypatch):
    """A run stopped by Ctrl-C at the end of a step's updates."""

    def interrupted(method, at, **parameters):
        real = loop.train_step

        def step(context):
            batches = real(context)
            if context.step == at:
                raise KeyboardInterrupt
            return batches

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop, "train_step", step)
            train(method, **parameters)
        return wb.load_run(next(tmp_path.glob("runs/[!.]*")))

    return interrupted


def assert_resumes_exactly(train, interrupted, method, at, extra):
    options = OPTIONS | extra
    stopped = interrupted(method, at, **options)
    assert stopped.status == "interrupted" and len(stopped.metrics) == at - 1
    assert (stopped.checkpoint_steps[-1] == at - 1) != ("spike_memory_mb" in extra)
    resumed = train(method, **options)
    assert resumed.path == stopped.path and resumed.status == "finished"
    assert_same_run(resumed, train(method, fresh=True, **options))


@pytest.mark.parametrize("method", method_cases(STAGED))
def test_stop_and_resume_equals_an_unbroken_run(train, interrupted, method):
    brief = {"steps": 4, "checkpoint_every": 0, "eval_every": 0, "eval_problems": 2}
    assert_resumes_exactly(train, interrupted, method, 3, brief | HOME.get(method, {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "at", "extra"),
    [
        ("dpo", 4, {"stored_problems": 12, "rounds": 2, "label_noise": 0.3, "lora_rank": 2}),
        ("crm", 4, {"stored_problems": 12, "label_noise": 0.3}),
        ("grpo", 2, {}),
        ("grpo", 3, {"sampler_lag": 2}),
        ("ppo", 4, {"lora_rank": 2}),
        ("vc_ppo", 3, {"critic_warmup_share": 0.6}),
        ("spo", 4, {"warmup_samples": 2}),
        ("tba", 4, {"recent_share": 0.5, "sampler_lag": 1}),
        ("pods+vc_ppo+forking_tokens", 4, {}),
        ("rloo+aepo", 4, {"sampler_lag": 1}),
        ("conciser+kl_cov", 3, {"first_stage_share": 0.2}),
        ("pav+attention_rhythm", 4, {"lora_rank": 2}),
        ("grpo", 2, {"spike_memory_mb": 0}),
        ("grpo", 4, {"spike_memory_mb": 0}),
        ("grpo", 5, {"lora_rank": 2}),
        ("forking_tokens", 3, {"keep": "random"}),
    ],
)
def test_so_it_does_for_mixes_and_under_other_settings(train, interrupted, method, at, extra):
    assert_resumes_exactly(train, interrupted, method, at, extra)


@pytest.mark.slow
def test_a_killed_run_resumes_exactly(train, tmp_path):
    script = f"""
import os, workbench as wb
from workbench.training import loop
real = loop.train_step
loop.train_step = lambda context: os.kill(os.getpid(), 9) if context.step == 4 else real(context)
wb.train("grpo", preset="smoke", runs_dir={str(tmp_path / "runs")!r}, **{OPTIONS})
"""
    assert python("-c", script).returncode == -9
    killed = wb.load_run(next(tmp_path.glob("runs/grpo*")))
    assert killed.status == "interrupted"
    assert_same_run(wb.resume(killed.path), train(fresh=True, **OPTIONS))


@pytest.mark.quick
def test_going_on_equals_a_longer_run_and_no_longer_answers_the_old_request(train):
    short = train("dr_grpo+forking_tokens", steps=2, keep_share=0.5)
    longer = wb.resume(short, steps=4)
    assert longer.path == short.path and longer.info["history"][0]["changes"] == {"steps": [2, 4]}
    assert_same_weights(longer, train("dr_grpo+forking_tokens", steps=4, keep_share=0.5))
    assert len(train("dr_grpo+forking_tokens", steps=2, keep_share=0.5).metrics) == 2


def test_resume_goes_on_whatever_has_changed_and_records_it(interrupted, monkeypatch):
    stopped = interrupted("grpo", 4, **OPTIONS)
    monkeypatch.setattr(plan, "BEHAVIOUR", 99)
    run = wb.resume(stopped, learning_rate=1e-5, kl_weight=0)
    (event,) = run.info["history"]
    assert (
        event["step"] == 3 and {"learning_rate", "kl_weight", "training_code_hash"} <= event["changes"].keys()
    )
    assert list(run.metrics.learning_rate) == pytest.approx([2.5e-4, 5e-4, 7.5e-4, 1e-5, 1e-5])


def test_a_branch_leaves_its_parent_as_it_was(train):
    parent = train(steps=4, checkpoint_every=2)
    before = parent.metrics
    branch = wb.resume(parent, step=2, learning_rate=0)
    assert branch.path != parent.path == train(steps=4).path and parent.metrics.equals(before)
    assert branch.metrics[:2].equals(before[:2]) and list(branch.metrics.learning_rate[2:]) == [0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 1}, r"no checkpoint at step 1\. It has \[2\]"),
        ({"steps": 1}, "already at step 2"),
        ({"steps": 0}, "already at step 2"),
        ({"lora_rank": 2}, "lora_rank cannot change"),
        ({"task": "arithmetic"}, "task cannot change"),
        ({"steps": 4, "max_new_tokens": 5000}, "2048 positions"),
        ({"steps": 4, "eval_samples": 9}, "eval_samples cannot change"),
        ({"steps": 4, "eval_max_new_tokens": 9}, "eval_max_new_tokens cannot change"),
        ({"stepz": 9}, "Did you mean 'steps'"),
    ],
)
def test_an_impossible_resume_is_refused_and_changes_nothing(train, changes, message):
    run = train()
    manifest = (run.path / "run.json").read_text()
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.resume(run, **changes)
    assert (run.path / "run.json").read_text() == manifest


def test_a_users_method_is_never_resumed_as_the_built_in_of_its_name(train):
    run = train(wb.method("grpo").replace(name="grpo", penalties=()))
    with pytest.raises(wb.WorkbenchError, match="Pass it again"):
        wb.resume(run, steps=3)


def test_a_finished_run_without_checkpoints_is_not_trained_over(train):
    run = train()
    shutil.rmtree(run.path / "checkpoints")
    with pytest.raises(wb.WorkbenchError, match="no checkpoint to go on from"):
        wb.resume(run, steps=3)
    assert len(run.metrics) == 2


def test_a_new_token_limit_leaves_evaluation_as_it_was(train):
    run = wb.resume(train(max_new_tokens=3), steps=3, max_new_tokens=9)
    assert run.episodes.length.max() > 3 == run.evaluations.length.max()


@dataclass
class Drifting:
    scale: float = 1.0
    seen: list = field(default_factory=list)

    def __call__(self, batch):
        self.scale *= 2
        self.seen.append(len(batch))
        return batch.reward * self.scale + len(self.seen)

    credit = __call__


@pytest.mark.slow
@pytest.mark.parametrize("stage", [Drifting(), Drifting().credit], ids=["fields", "bound method"])
def test_state_kept_in_ordinary_fields_is_checkpointed_too(train, stage):
    mine = wb.method("grpo").replace(credit=stage)
    whole = train(mine, steps=4, checkpoint_every=2)
    assert_same_run(whole, wb.resume(whole, step=2, method=mine))
