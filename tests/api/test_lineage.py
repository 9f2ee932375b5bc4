"""Any run's model as the start, the reference, the opponent or the reward of another."""

import math
import shutil

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import workbench as wb
from tests.helpers import HOME, REWARD_MODELS, final_weights, plain_log_probs, start
from tests.training.test_stored import stored
from workbench.analysis.cautions import cautions
from workbench.interop.export import export
from workbench.launch.restore import restored
from workbench.models import hardware

GREEDY = {"eval_temperature": 0, "eval_samples": 1, "eval_problems": 16, "learning_rate": 5e-3}


def answers(run, step):
    return run.at("evaluations", step).response.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("first_rank", "second_rank"), [(0, 0), (4, 0), (4, 2)])
def test_a_run_starts_where_another_ended(train, first_rank, second_rank):
    first = train("sft", lora_rank=first_rank, steps=4, checkpoint_every=2, eval_every=2, **GREEDY)
    second = train("grpo", model=first, lora_rank=second_rank, **GREEDY)
    assert answers(second, 0) == answers(first, 4) != answers(first, 0)
    assert answers(train("grpo", model=f"{first.path}#2", steps=0, **GREEDY), 0) == answers(first, 2)
    assert answers(train("grpo", model=second, steps=0, **GREEDY), 0) == answers(second, 2)
    assert answers(wb.evaluate(second), 2) == answers(second, 2)


@pytest.mark.slow
def test_a_run_counts_by_its_weights_and_not_by_its_place(train, tmp_path):
    first = train("sft")
    second = train("dpo", model=first, reference=first, rewards=first)
    copy = shutil.copytree(first.path, tmp_path / "elsewhere" / first.path.name)
    assert train("dpo", model=copy, reference=copy, rewards=copy).path == second.path
    before = list(wb.sample(second).response)
    wb.resume(first, steps=3)
    assert train("dpo", model=first, reference=copy, rewards=copy).path != second.path
    assert list(wb.sample(second).response) == before


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
def test_the_reference_is_the_other_runs_model(train, rank):
    guide = train("dpo", learning_rate=5e-3, lora_rank=rank)
    batch = start(reference=guide, lora_rank=rank).collect()
    with restored(guide, 2) as context:
        expected = context.columns.logprob(context.models.policy, batch)
    torch.testing.assert_close(batch.context.columns.ref_logprob(batch), expected, atol=1e-4, rtol=0)
    assert train("dpo", reference=guide, updates_per_batch=1).metrics.loss[0] > math.log(2) + 0.01


@pytest.mark.slow
def test_an_opponent_writes_the_stored_responses(train):
    other = train("sft", learning_rate=5e-3)
    assert (
        stored(train("dpo", opponent=other), 1)
        == stored(train("dpo", model=other), 1)
        != stored(train("dpo"), 1)
    )


@pytest.mark.parametrize(("name", "rank"), [*((name, 0) for name in REWARD_MODELS), ("reward_model", 2)])
def test_a_reward_model_rates_in_another_run_as_it_did_in_its_own(train, name, rank):
    own = HOME.get(name, {}) | {"lora_rank": rank} | ({"basis_size": 1} if name == "lore" else {})
    shorter, longer = (train(name, steps=steps, **own) for steps in (2, 3))
    assert all(final_weights(shorter)[key].equal(one) for key, one in final_weights(longer).items())
    rated = longer.episodes.query("step == 3 and trained")
    problems = {one.id: one for one in wb.load_problems(own.get("task", "countdown_easy"))}
    for _, group in list(rated.groupby("group"))[:2]:
        problem = problems[group.problem_id.iloc[0]]
        scores = wb.grade(problem, list(group.response), preset="smoke", rewards=shorter).score
        # encore's weights have moved a little by then.
        tolerance = 0.02 if name == "encore" else 1e-4
        assert scores.diff()[1:].tolist() == pytest.approx(group.rating.diff()[1:].tolist(), abs=tolerance)
        assert scores.nunique() > 1 or group.response.nunique() == 1


def test_a_policy_as_a_reward_gives_its_implicit_reward(train):
    run, problem = train("dpo", learning_rate=5e-3, beta=0.3), wb.load_problems("countdown_easy")[0]
    with restored(run, 2) as context:
        policy, prompt = context.models.policy, context.rollouts.prompt_ids(problem)
        ids = policy.text.reply_ids("1+2=3")
        own, usual = (
            plain_log_probs(one.model, prompt, ids)[range(len(ids)), ids].sum().item()
            for one in (policy.host.network, context.models.start.host.network)
        )
    assert wb.grade(problem, ["1+2=3"], preset="smoke", rewards=run).score[0] == pytest.approx(
        0.3 * (own - usual), abs=1e-4
    )


@pytest.mark.parametrize("rank", [0, 2])
def test_an_exported_reward_model_is_a_classifier_with_the_same_ratings(train, tmp_path, rank):
    run, problem = train("reward_model", lora_rank=rank, head_rate=0.1), wb.load_problems("countdown_easy")[0]
    folder, responses = export(run, tmp_path / "exported"), ["1+2=3", "4*5"]
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    chats = [
        [{"role": "user", "content": problem.prompt}, {"role": "assistant", "content": one}]
        for one in responses
    ]
    theirs = [
        model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item() for chat in chats
    ]
    for reward in (run, folder):
        assert wb.grade(problem, responses, preset="smoke", rewards=reward).score.tolist() == pytest.approx(
            theirs, abs=1e-4
        )


@pytest.mark.slow
def test_three_calls_make_a_chain_whose_seeds_are_one_row(train):
    runs = []
    for seed in (0, 1):
        sft = train("sft", seed=seed)
        model = train("reward_model", model=sft, seed=seed)
        runs += [
            sft,
            train("ppo", model=sft, rewards=model, seed=seed),
            train("dpo", opponent=sft, seed=seed),
        ]
    results = wb.compare(runs).query("metric == 'pass@1'")
    assert dict(zip(results.method, results.seeds, strict=True)) == {
        "untrained": 2,
        "sft": 2,
        "ppo": 2,
        "dpo": 2,
    }
    assert results["mean"].iloc[0] == wb.compare(runs[::3])["mean"].iloc[0]
    assert (
        "ppo builds on sft (start), reward_model (reward). What those runs spent is not in its cost."
        in cautions(runs)
    )
    assert "These runs differ in start: the untrained model for sft, dpo; sft for ppo." in cautions(runs)
    assert "reward_reward_model" in runs[1].metrics and "micro model" in repr(wb.views.claim(runs[1]))


def test_the_untrained_row_is_not_in_a_proxys_units(train):
    judge = train("reward_model")
    results = wb.compare([judge, train("ppo", rewards=judge)]).set_index(["method", "metric"])["mean"]
    assert results["untrained", "best_of_n"] == results["untrained", "pass@1"] > 0
    assert results["untrained", "pair_accuracy"] == 0.5 and math.isnan(results["ppo", "pair_accuracy"])


@pytest.mark.slow
def test_a_run_that_cannot_serve_says_why(train, unfinished_runs, tmp_path):
    run = train("sft")
    for settings, cause in [
        ({"model": unfinished_runs["stopped"]}, r"is interrupted\. Finish it, or name .*#2"),
        ({"model": f"{run.path}#1"}, "no checkpoint at step 1"),
        ({"model": wb.evaluate(run)}, "was evaluated, and so holds no model"),
        ({"reference": train("sft", task="sums")}, "has another vocabulary"),
        ({"rewards": f"{run.path}#0"}, "before any training"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            train("dpo", runs_dir=tmp_path / "refused", **settings)
    assert not list(tmp_path.glob("refused/[!.]*"))
    with pytest.raises(wb.WorkbenchError, match="reference cannot change"):
        wb.resume(train("dpo"), steps=3, reference=run)


def test_a_run_from_a_built_in_model_is_treated_as_that_model_is(train, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "has_bf16", lambda kind: True)
    later = train(model=train(), steps=1)
    assert later.settings.precision == "fp32"
    assert "no evidence about large models" in wb.views.report(later, tmp_path / "report.html").read_text()
