"""Stored responses and rounds."""

import math

import pytest
import torch

import workbench as wb
from tests.helpers import assert_same_weights, plain_log_probs, start, write_jsonl
from workbench.models.host import copy_of
from workbench.models.model import Blended
from workbench.tasks.loading import load_task
from workbench.training.columns import Columns
from workbench.training.step import train_step


@pytest.fixture
def pairs(tmp_path, micro):
    """A file in which a problem's solution is chosen over a fixed wrong line."""
    problems = load_task("countdown_easy").train[:60]
    rows = [{"prompt": one.prompt, "chosen": one.solution, "rejected": "9-7=1"} for one in problems]
    return {"task": write_jsonl(tmp_path / "pairs.jsonl", rows), "model": micro}


def stored(run, step=None):
    episodes = run.episodes.query("origin == 'stored'" + (f" and step == {step}" if step else ""))
    return episodes.groupby("problem_id").response.agg(tuple).to_dict()


@pytest.mark.slow
def test_every_method_gets_the_starting_models_responses_and_the_same_in_each_epoch(train):
    dpo, model = (train(name, stored_problems=8, learning_rate=1e-2) for name in ("dpo", "reward_model"))
    assert stored(dpo, 1) == stored(dpo, 2) == stored(model, 2)
    assert stored(train("dpo", learning_rate=1e-2), 2) == stored(train("simpo", learning_rate=0), 2)
    assert stored(train("dpo", stored_problems=8, seed=1), 1) != stored(dpo, 1)
    assert dpo.metrics.generated_tokens.diff()[1] == dpo.episodes.query("step == 2").length.sum()


def test_reference_log_probs_are_computed_once_and_no_other_pass_is_made(monkeypatch):
    context, passes = start("dpo", stored_problems=8, watch_every=0), []
    real = Columns.logprob
    monkeypatch.setattr(
        Columns, "logprob", lambda self, model, batch: passes.append(model.name) or real(self, model, batch)
    )
    first = train_step(context)[1]
    assert passes == ["start"]
    context.begin(2)
    second = train_step(context)[1]
    assert len(passes) == 1 and second.ref_logprob.sum() == pytest.approx(first.ref_logprob.sum())


def test_a_pair_reads_its_prompt_once(pairs):
    context, read = start("dpo", **pairs, watch_every=0, updates_per_batch=1), []
    embedding = context.models.policy.host.network.model.get_input_embeddings()
    embedding.register_forward_hook(lambda module, ids, _: read.append(ids[0].numel()))
    batch = train_step(context)[1]
    prompts = sum(len(one.turns[0].context) for one in batch.episodes)
    assert len(read) == 1 and read[0] <= prompts / 2 + batch.length.sum()


def test_dpo_on_a_file_has_the_loss_of_the_formula_written_plainly(pairs):
    context = start("dpo", **pairs, updates_per_batch=1, learning_rate=1e-2, beta=0.5)
    train_step(context)
    context.begin(2)
    policy, terms = context.models.policy, []
    before = copy_of(policy.weights)
    batch = train_step(context)[1]
    policy.set_weights(before)
    for episode in batch.episodes:
        prompt = policy.text.prompt_ids(episode.problem.prompt)
        ids = (*policy.text.encode(episode.response), policy.text.tokenizer.eos_token_id)
        own, usual = (
            plain_log_probs(one.model, prompt, ids)[range(len(ids)), ids].sum()
            for one in (policy.host.network, context.models.start.host.network)
        )
        terms.append(0.5 * (own - usual))
    expected = (
        -torch.nn.functional.logsigmoid(torch.stack(terms[::2]) - torch.stack(terms[1::2])).mean().item()
    )
    assert float(batch.logged["loss"]) == pytest.approx(expected, rel=1e-4) != math.log(2)


@pytest.mark.parametrize(
    "method", ["dpo", "ipo", "simpo", "pro", "reward_model", "crm", "lore", "aligndistil"]
)
def test_a_files_held_out_pairs_are_learnt(train, pairs, method):
    samples = train(method, **pairs, steps=9, learning_rate=3e-4).evaluations.query("step == 9")
    assert samples.pair_accuracy.mean() > 0.8 and samples.best_of_n.isna().all()


def test_a_reward_model_is_evaluated_on_other_pairs(train, pairs, tmp_path):
    run = train("reward_model", **pairs, steps=6)
    rows = [{"prompt": f"Make {n}", "chosen": "9-7=1", "rejected": f"{n}*1={n}"} for n in range(2, 9)]
    reversed_pairs = wb.evaluate(run, eval_task=write_jsonl(tmp_path / "other.jsonl", rows))
    assert (
        reversed_pairs.evaluations.pair_accuracy.mean()
        < 0.2
        < 0.8
        < wb.evaluate(run).evaluations.pair_accuracy.mean()
    )


def test_a_chooser_learns_from_stored_samples(train):
    episodes = train("dpo+mopps", steps=8, candidate_factor=1, watch_every=0).episodes
    assert episodes.query("step == 1").predicted_success.nunique() == 1 < episodes.predicted_success.nunique()


def test_a_method_that_samples_says_what_a_file_of_pairs_lacks(train, pairs):
    with pytest.raises(wb.WorkbenchError, match="Train reward_model on it"):
        train("grpo", **pairs)
    assert train("grpo", **pairs, rewards=train("reward_model", **pairs)).metrics.grad_norm.min() > 0


def test_sft_trains_on_chats_that_have_no_answer_and_warns_of_those_that_it_cuts(train, tmp_path, micro):
    chats = [
        [{"role": "user", "content": f"Say {n}"}, {"role": "assistant", "content": "1+" * n + "<end>"}]
        for n in range(10)
    ]
    path = write_jsonl(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    with pytest.warns(UserWarning, match=r"given responses are cut at 16 tokens|have no answer"):
        run = train("sft", task=path, model=micro, task_columns={"answer": None}, max_new_tokens=16, steps=4)
    given = run.episodes.query("trained")
    assert given.truncated.any() and not given.truncated.all() and run.metrics.loss.diff().sum() < 0
    assert any("are cut at 16" in warning for warning in run.info["warnings"])
    assert given[~given.truncated].response.str.endswith("<end>").all()


def test_a_round_swaps_the_opponent_and_the_reference(train):
    run = train("dpo", stored_problems=8, rounds=2, steps=4, learning_rate=5e-4, updates_per_batch=1, beta=1)
    assert run.metrics["round"].tolist() == [1, 1, 2, 2]
    assert stored(run, 1) == stored(run, 2) != stored(run, 3) == stored(run, 4)
    assert run.metrics.loss[[0, 2]].tolist() == pytest.approx([math.log(2)] * 2) and run.metrics.loss[3] < 0.6


def test_noise_flips_the_same_labels_in_every_epoch_and_none_that_are_held_out(train):
    run = train("simpo", stored_problems=64, prompts_per_step=64, label_noise=0.4, learning_rate=0)
    trained = run.episodes.query("trained")
    assert (
        (trained.reward != trained.correct) == trained.flipped
    ).all() and 0.2 < trained.flipped.mean() < 0.6
    assert (trained.groupby("problem_id").flipped.nunique() == 1).all()
    assert run.evaluations.pair_accuracy.equals(train("simpo", learning_rate=0).evaluations.pair_accuracy)


def test_watching_fills_the_metrics_and_changes_nothing(train):
    watched, unwatched = (train("dpo", steps=3, watch_every=every, fresh=True) for every in (2, 0))
    assert_same_weights(watched, unwatched)
    assert (
        watched.metrics.entropy.notna().tolist() == [True, False, True]
        and unwatched.metrics.entropy.isna().all()
    )
    assert watched.metrics.generated_tokens.equals(unwatched.metrics.generated_tokens)
    assert not watched.episodes.query("origin == 'fresh'").trained.any()


@pytest.mark.parametrize(("path", "rank"), [("native", 0), ("fast", 2), ("plain", 0)])
def test_a_blend_samples_from_the_geometric_mean(path, rank):
    context = start(fastest_path=path, lora_rank=rank, learning_rate=1e-2)
    train_step(context)
    policy, prompts = (
        context.models.policy,
        list(map(context.rollouts.prompt_ids, context.task.train[:3])) * 2,
    )
    blend = [(policy, 0.3), (context.models.frozen("start", None), 0.7)]
    samples = context.rollouts.generate(prompts, model=Blended("mixture", blend))
    for prompt, one in zip(prompts, samples, strict=True):
        mean = sum(
            weight * plain_log_probs(model.host.network.model, prompt, one.ids) for model, weight in blend
        ).log_softmax(1)
        assert one.logprob == pytest.approx(mean[range(len(one.ids)), one.ids].tolist(), abs=1e-4)


@pytest.mark.parametrize("path", ["fast", "plain"])
def test_a_loss_on_the_whole_distribution_has_the_gradient_and_push_of_its_sampled_form(path):
    @wb.stage(needs=["distribution"])
    def picked(batch):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(one.ids) for one in batch.episodes], True)
        ids = torch.nn.functional.pad(ids, (0, batch.mask.shape[1] - ids.shape[1]))
        return -batch.credit * batch.distribution.gather(2, ids[..., None])[..., 0]

    plain = wb.method("dr_grpo").replace(objective=lambda batch: -batch.credit * batch.logprob)
    one, other = (
        train_step(start(method, fastest_path=path, temperature=1.3, updates_per_batch=1))[1].logged
        for method in (plain, plain.replace(objective=picked))
    )
    assert float(one["grad_norm"]) == pytest.approx(float(other["grad_norm"]), rel=1e-4)
    torch.testing.assert_close(one["push"], other["push"])


def test_an_evaluations_kl_is_that_of_whole_responses_from_the_start(train):
    run = train(steps=3, learning_rate=5e-3, kl_log_share=1, eval_samples=64)
    first, last = (run.at("evaluations", step).kl for step in (0, 3))
    assert first.abs().max() < 1e-4 and last.mean() > 0.1
    assert train(eval_temperature=0.5).evaluations.kl.isna().all()
