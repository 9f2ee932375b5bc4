import math
import re

import numpy as np
import pandas as pd
import pytest
import torch

import workbench as wb
from tests.helpers import assert_same_weights, gradients, start, write_jsonl
from workbench.models.named import Models
from workbench.runs.parts import last_step
from workbench.runs.run import checkpoints

LOGGED = """step reward accuracy entropy kl grad_norm clipped_low_share clipped_high_share ratio_min ratio_max
length truncated_share tied_share logprob_gap time_sample time_reward time_score time_credit time_update"""


@pytest.mark.parametrize("method", ["grpo", "dr_grpo"])
def test_every_step_logs_what_its_episodes_show(train, method):
    run = train(method, steps=3)
    metrics, episodes = run.metrics.set_index("step", drop=False), run.episodes
    assert list(metrics.step) == [1, 2, 3] and np.isfinite(metrics[LOGGED.split()]).all(axis=None)
    for metric, column in {"accuracy": "correct", "length": "length", "truncated_share": "truncated"}.items():
        assert list(metrics[metric]) == pytest.approx(list(episodes.groupby("step")[column].mean()))
    tied = episodes.groupby(["step", "group"]).reward.nunique().eq(1).groupby("step").mean()
    assert list(metrics.tied_share) == list(tied)
    assert list(metrics.entropy) == pytest.approx(list(run.tokens.groupby("step").entropy.mean()))
    assert metrics.kl[1] < 1e-9 < metrics.kl[2]
    assert (metrics.filter(like="time_").drop(columns="time_step").sum(axis=1) <= metrics.time_step).all()


def test_tokens_spell_the_responses_and_push_is_the_weighted_credit(train):
    run = train("dr_grpo", updates_per_batch=2, learning_rate=0)
    spelt = run.tokens.groupby(["step", "episode"]).token.sum().str.removesuffix("<end>")
    assert list(spelt) == list(run.episodes.response)
    assert run.tokens.credit.abs().max() > 0
    assert list(run.tokens.push) == pytest.approx(list(run.tokens.credit / (16 * 10)), abs=1e-6)


def test_tables_open_with_pandas_alone(train):
    run = train(steps=4, checkpoint_every=1, keep_checkpoints=2)
    for table in ("metrics", "episodes", "tokens", "evaluations"):
        pd.testing.assert_frame_equal(pd.read_parquet(run.path / table), getattr(run, table))
    assert [last_step(folder) for folder in checkpoints(run.path)] == [3, 4]
    assert {file.suffix for file in checkpoints(run.path)[0].iterdir()} == {".safetensors", ".json"}
    assert "batch.group_std(reward)" in str(run.info["method"]["stages"])


def test_evaluation_has_its_own_settings_and_never_disturbs_training(train):
    run = train(steps=5, eval_every=2, eval_samples=3, eval_max_new_tokens=4, eval_temperature=0)
    evaluations = run.evaluations
    assert evaluations.groupby("step").size().to_dict() == dict.fromkeys([0, 2, 4, 5], 8 * 3)
    assert (evaluations.length == 4).all() and not evaluations.correct.any()
    assert (evaluations.groupby(["step", "problem_id"]).response.nunique() == 1).all()
    assert set(evaluations.problem_id).isdisjoint(run.episodes.problem_id)
    other = train(steps=5, eval_split="validation", kl_log_share=0)
    assert set(evaluations.problem_id).isdisjoint(other.evaluations.problem_id)
    assert_same_weights(run, other)


def test_correctness_is_kept_apart_from_the_training_reward(train):
    run = train(wb.method("grpo").replace(reward=lambda batch: [7] * len(batch)))
    assert (run.metrics.reward == 7).all() and 0 < run.metrics.accuracy[0] < 1
    assert run.evaluations.query("step == 0").equals(train().evaluations.query("step == 0"))


def test_a_token_budget_counts_discarded_tokens_and_lifts_the_presets_steps(train):
    run = train("dapo", token_budget=1500)
    spent = run.metrics.generated_tokens
    assert len(spent) > 2 and spent.iloc[-2] < 1500 <= spent.iloc[-1] == run.episodes.length.sum()
    assert not run.episodes.trained.all()
    assert run.evaluations.step.max() == len(spent)
    assert len(train(token_budget=10**6, steps=3).metrics) == 3


def test_the_token_log_holds_whole_steps_within_its_budget(train):
    run = train(steps=12, token_log_budget=900)
    logged = run.tokens.groupby("step").size()
    assert logged.sum() <= 900 and len(logged) >= 3 and {1, 12} <= set(logged.index)
    assert list(logged) == list(run.episodes.groupby("step").length.sum()[logged.index])


def test_warm_up_is_linear_and_gradients_are_clipped(train):
    rates = train(steps=4, warmup_steps=3, learning_rate=3e-4).metrics.learning_rate
    assert list(rates) == pytest.approx([1e-4, 2e-4, 3e-4, 3e-4])
    context, norms = start(max_grad_norm=0.01), []
    weights = list(context.models.policy.weights.values())
    stage = context.method.stage("update")
    stage.optimizer.register_step_pre_hook(
        lambda *_: norms.append(torch.cat([w.grad.flatten() for w in weights]).norm())
    )
    trained = stage(context.columns.filled("credit", context.method.stage("credit"), context.collect()))
    assert norms == pytest.approx([0.01, 0.01], rel=1e-3) and trained.logged["grad_norm"] > 0.1


def test_updates_and_epochs_multiply():
    context = start(updates_per_batch=4, epochs_per_batch=3)
    assert (
        len(gradients(context.columns.filled("credit", context.method.stage("credit"), context.collect()))[0])
        == 12
    )


def test_each_epoch_visits_every_problem_once():
    context = start()
    size = len(context.task.train)
    drawn = context.method.stage("choose")(context, 5) + context.method.stage("choose")(context, 2 * size - 5)
    assert set(drawn[:size]) == set(drawn[size:]) == set(context.task.train) and drawn[:size] != drawn[size:]


@pytest.mark.parametrize(
    ("choice", "paid", "trained"), [("wrong", False, 1), ("judge", True, 1), ("mask", False, 0)]
)
def test_what_truncated_responses_get(train, choice, paid, trained):
    run = train(truncated=choice, max_new_tokens=5, steps=1)  # Room for "3+4=7", but not for the end token.
    cut = run.episodes.query("truncated")
    assert len(cut) > 20 and cut.reward.any() == paid and not run.evaluations.correct.any()
    assert (run.tokens["mask"][run.tokens.episode.isin(cut.episode)] == trained).all()


def test_overlong_prompts_are_dropped_and_counted_never_cut(train, micro, tmp_path):
    rows = [{"question": f"Make {n}" + " and so on" * 9 * (n % 4 == 0), "answer": n} for n in range(40)]
    task = write_jsonl(tmp_path / "task.jsonl", rows)
    with pytest.warns(UserWarning, match=r"\d+ of \d+ \w+ prompts exceed 20 tokens"):
        run = train(model=micro, task=task, max_prompt_tokens=20, steps=4)
    assert (
        not run.episodes.prompt.str.contains("so on").any()
        and "of 33 train prompts" in run.info["warnings"][0]
    )
    with pytest.raises(wb.WorkbenchError, match="Every train prompt is longer than 1 tokens"):
        train(max_prompt_tokens=1)


def test_unscorable_rows_leave_the_baseline_and_get_no_credit(train):
    run = train(wb.method("dr_grpo").replace(reward=lambda batch: [None, 1, 2, 6] * 7 + [None] * 4))
    assert (
        list(run.tokens.query("step == 1").groupby("episode").credit.first()) == [0, -2, -1, 3] * 7 + [0] * 4
    )
    assert run.metrics.reward[0] == 3 and math.isnan(run.episodes.reward[0])


@pytest.mark.parametrize(
    ("method", "parameters", "message"),
    [
        ("gspo", {"updates_per_batch": 1}, "SequenceRatio cannot act .* one update per batch"),
        ("grpo", {"samples_per_prompt": 1}, "GroupZScore cannot act"),
    ],
)
def test_a_run_warns_when_its_mechanism_cannot_act(train, method, parameters, message):
    with pytest.warns(UserWarning, match=message):
        run = train(method, **parameters)
    assert re.search(message, run.info["warnings"][0])


def test_the_reference_is_not_touched_when_nothing_needs_it(train, monkeypatch):
    monkeypatch.setattr(Models, "start", None)
    assert train("dr_grpo", kl_log_share=0).metrics.kl.isna().all()


def test_what_a_stage_logs_reaches_the_tables(train):
    def credit(batch):
        batch.log(spread=0.5, rank=torch.arange(len(batch)), doubled=2 * batch.entropy)
        return batch.reward

    run = train(wb.method("grpo").replace(credit=credit))
    assert (run.metrics.spread == 0.5).all() and (run.episodes["rank"] == run.episodes.episode).all()
    assert list(run.tokens.doubled) == list(2 * run.tokens.entropy)


def unguarded(batch):
    return (batch.reward - batch.group_mean(batch.reward)) / batch.group_std(batch.reward)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"credit": unguarded}, "unguarded gave credit that is not finite at step 1"),
        ({"credit": lambda batch: None}, "credit stage <lambda> must return numbers"),
        ({"reward": lambda batch: [math.inf] * len(batch)}, "returned an infinite value"),
        (
            {"select": [lambda batch: batch.reward]},
            "returned Tensor, but select and reweight stages return a batch",
        ),
        ({"objective": lambda batch: batch.logprob.mean()}, "one loss per token or per episode"),
        ({"objective": lambda batch: batch.credit, "penalties": ()}, "has no gradient"),
        ({"objective": lambda batch: batch.logprob.sqrt()}, "gradient at step 1 is not finite"),
        (
            {"select": [lambda batch: batch.log(entropy=1) or batch]},
            "logged 'entropy', which the run logs itself",
        ),
    ],
)
def test_a_faulty_stage_is_named_and_the_run_marked_failed(train, tmp_path, stage, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(wb.method("grpo").replace(**stage))
    assert wb.load_run(next((tmp_path / "runs").glob("grpo*"))).status == "failed"


def test_a_run_whose_rewards_never_differ_says_so(train):
    with pytest.warns(UserWarning, match="the reward taught nothing") as caught:
        run = train(max_new_tokens=2)
    assert caught[-1].filename == run.path.name
    assert not train("nsr", max_new_tokens=2).info["warnings"]
