"""Each fault is planted in a real run, from step 11 on where it can be."""

import shutil
import warnings

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import workbench as wb
from workbench.tasks.countdown import Countdown

GRPO = wb.method("grpo", kl_weight=0)
SIZE = {"prompts_per_step": 16, "max_new_tokens": 16, "learning_rate": 3e-4, "eval_problems": 32}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    return wb.train(GRPO, preset="smoke", steps=10, runs_dir=folder, progress=False, **SIZE)


@pytest.fixture
def diagnosed(healthy, tmp_path):
    def diagnosed(method=GRPO, steps=20, **changes):
        with warnings.catch_warnings(action="ignore"):
            run = wb.resume(healthy, step=10, steps=steps, method=method, runs_dir=tmp_path, **changes)
        return wb.diagnose(run).symptoms.set_index("symptom")

    return diagnosed


@pytest.mark.slow
def test_healthy_runs_raise_nothing(healthy, diagnosed, six_runs):
    assert diagnosed(steps=30).empty
    diagnosis = wb.diagnose([healthy, wb.recorded_run(), *six_runs])
    assert diagnosis.symptoms.empty and repr(diagnosis).count("No symptom was found") == 8


def test_tied_groups(diagnosed):
    found = diagnosed(temperature=0.02).loc["tied_groups"]
    assert found.step == 11 and "`temperature` from 0.02" in found.advice


@pytest.mark.parametrize(("groups", "reported"), [(8, False), (16, True)])
def test_a_handful_of_tied_groups_proves_nothing(train, groups, reported):
    run = train(prompts_per_step=groups, temperature=0.02)
    assert run.metrics.tied_share.iloc[-1] >= 0.75
    assert ("tied_groups" in set(wb.diagnose(run).symptoms.symptom)) == reported


def test_all_zero_reward_is_not_also_called_tied(diagnosed, monkeypatch):
    monkeypatch.setattr(Countdown, "check", lambda *_: False)
    found = diagnosed()
    assert found.step["zero_reward"] == 11 and "0.0% of answers" in found.evidence["zero_reward"]
    assert "tied_groups" not in found.index and 8 <= found.step["accuracy_collapse"] <= 11


def test_zero_reward_shows_through_a_length_penalty(train, monkeypatch):
    monkeypatch.setattr(Countdown, "check", lambda *_: False)
    with pytest.warns(UserWarning, match="trained on nothing|taught nothing"):
        diagnosis = wb.diagnose(train("dapo", max_new_tokens=6))
    assert "zero_reward" in set(diagnosis.symptoms.symptom) and "trained on nothing" in repr(diagnosis)


def test_groups_of_one_are_not_called_tied(train):
    assert wb.diagnose(train("psr", samples_per_prompt=1, prompts_per_step=32)).symptoms.empty


def test_one_odd_step_is_no_drift(healthy, tmp_path):
    copy = shutil.copytree(healthy.path, tmp_path / "run")
    (part,) = copy.glob("metrics/*")
    pd.read_parquet(part).assign(length=[6] * 9 + [30], entropy=[9] + [0.4] * 9).to_parquet(part)
    assert wb.diagnose(copy).symptoms.empty


@pytest.mark.slow
def test_truncation(diagnosed, train):
    found = diagnosed(max_new_tokens=5).loc["truncation"]
    assert found.step == 11 and found.advice.startswith("raise `max_new_tokens`")
    assert "A resume after step 10 changed max_new_tokens from 16 to 5" in found.evidence
    found = wb.diagnose(train(max_new_tokens=5)).symptoms.set_index("symptom").loc["truncation"]
    assert found.step == 1 and "raise `max_new_tokens` to 10" in found.advice


@wb.stage(needs=["live_entropy"])
def against_entropy(batch):
    return 20 * batch.live_entropy


@pytest.mark.slow
def test_entropy_collapse(diagnosed):
    found = diagnosed(GRPO.replace(penalties=[against_entropy]), steps=45, learning_rate=6e-3)
    assert (
        11 <= found.step["entropy_collapse"] <= 14
        and "wb.resume(run, step=10," in found.advice["entropy_collapse"]
    )


def never_stop(batch):
    return batch.logprob * (batch.sampled.cumsum(1) == batch.length[:, None]) * ~batch.truncated[:, None]


@pytest.mark.slow
def test_length_blow_up(diagnosed):
    found = diagnosed(
        GRPO.replace(penalties=[lambda batch: 30 * never_stop(batch)]), steps=30, learning_rate=1e-2
    )
    assert 11 < found.step["length_blow_up"] <= 24 and "from 6 to" in found.evidence["length_blow_up"]


def pays_for_ones(batch):
    return [episode.response.count("1") for episode in batch.episodes]


@pytest.mark.slow
def test_reward_rising_while_correctness_does_not(train):
    run = train(GRPO.replace(reward=pays_for_ones), steps=24, **SIZE | {"learning_rate": 3e-3})
    found = wb.diagnose(run).symptoms.set_index("symptom")
    assert 1 < found.step["reward_without_correctness"] < 20


def test_checker_errors(diagnosed, monkeypatch):
    real = Countdown.check
    monkeypatch.setattr(Countdown, "check", lambda *given: int("x") if "*" in given[2] else real(*given))
    found = diagnosed()
    assert list(found.index) == ["checker_errors"] and found.step.iloc[0] == 11
    assert "first raised ValueError" in found.evidence.iloc[0]


@pytest.mark.slow
def test_a_gain_that_comes_only_from_finishing_in_time(train, model_copy):
    # The model writes Q where it should stop, and that token's weights are all that it can change.
    file, tokenizer = model_copy / "model.safetensors", AutoTokenizer.from_pretrained(model_copy)
    weights, (letter,) = load_file(file), tokenizer.encode("Q", add_special_tokens=False)
    words = weights["model.embed_tokens.weight"]
    words[letter] = 1.15 * words[tokenizer.eos_token_id]
    save_file(weights, file, {"format": "pt"})

    def only_that_token(batch):
        for name, weight in batch.context.models.policy.weights.items() if batch.context.step == 1 else ():
            free = torch.zeros_like(weight)
            free[letter if "embed" in name else []] = 1
            weight.register_hook(free.mul)
        return batch

    options = SIZE | {"max_new_tokens": 6, "learning_rate": 3e-3, "eval_samples": 64}
    run = train(GRPO.replace(reweight=[only_that_token]), model=model_copy, steps=20, **options)
    (found,) = wb.diagnose(run).symptoms.query("symptom == 'only_finishing'").itertuples()
    assert found.step < 12 and "`max_new_tokens` from 6" in found.advice
    # The same fall in truncation, but with far more right among the answers that finish.
    last = max(run.path.glob("evaluations/*"))
    table = pd.read_parquet(last)
    table.assign(correct=table.correct.mask(table.step > 0, ~table.truncated)).to_parquet(last)
    assert "only_finishing" not in set(wb.diagnose(run.path).symptoms.symptom)


def test_a_model_that_barely_moves(train):
    assert list(wb.diagnose(train(GRPO, steps=6, **SIZE | {"learning_rate": 1e-8})).symptoms.symptom) == [
        "unmoved"
    ]


def test_the_recorded_collapse_began_long_before_its_spike():
    found = wb.diagnose(wb.recorded_run("collapsed")).symptoms.set_index("symptom")
    assert found.index[0] == "accuracy_collapse" and found.step.iloc[0] < found.step["spike"] - 50
