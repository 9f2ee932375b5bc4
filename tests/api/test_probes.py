"""Forks, fresh samples and the audit, held to values that are enumerated."""

import threading

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import workbench as wb
from tests.helpers import ENUMERABLE, assert_same_run, edit_json, plain_log_probs, start
from tests.training.test_fit import SKETCHES
from tests.views.odd import answer, drawn, embedded
from workbench.analysis.audit import CEILING, HALVES, POSITION, SHUFFLED, advantages, scores, true_advantage
from workbench.launch.restore import training_turn


@pytest.fixture(scope="module")
def run(probed_run):
    return probed_run


@pytest.fixture(scope="module")
def exact(run, micro):
    """The chance of success from a prefix, by walking the whole tree with transformers' own model."""
    context = start(**ENUMERABLE)
    text, problems = context.models.text, {one.prompt: one for one in context.task.train}

    @torch.no_grad()
    def exact(checkpoint, prompt, prefix):
        model = AutoModelForCausalLM.from_pretrained(micro)
        if checkpoint:
            model.load_state_dict(
                load_file(run.path / f"checkpoints/{checkpoint:06d}/weights.safetensors"), False
            )
        ids, branches, won, pruned = text.prompt_ids(prompt), {tuple(prefix): 1.0}, 0.0, 0.0
        for _ in range(ENUMERABLE["max_new_tokens"] - len(prefix)):
            logits = model(torch.tensor([ids + tail for tail in branches])).logits[:, -1]
            chances = (logits / ENUMERABLE["temperature"]).softmax(1) * torch.tensor([*branches.values()])[
                :, None
            ]
            tails, branches, pruned = list(branches), {}, pruned + float(chances[chances <= 3e-6].sum())
            for row, token in (chances > 3e-6).nonzero().tolist():
                if token not in text.stop_ids:
                    branches[(*tails[row], token)] = float(chances[row, token])
                elif context.task.check(problems[prompt], text.response(tails[row])):
                    won += float(chances[row, token])
            if not branches:
                break
        assert pruned < 0.02
        return won

    exact.ids = lambda pieces: [token for piece in pieces for token in text.encode(piece)]
    return exact


@pytest.mark.slow
def test_a_fork_succeeds_as_often_as_enumeration_says_from_each_checkpoint(run, exact):
    view, gaps = wb.fork(run), []
    for episode, position in ((0, 0), (5, 1), (9, 2), (14, 1)):
        prompt = run.episodes.query(f"step == 3 and episode == {episode}").prompt.item()
        prefix = list(run.tokens.query(f"step == 3 and episode == {episode}").token_id[:position])
        truths = [exact(checkpoint, prompt, prefix) for checkpoint in (0, 4, 2)]
        for checkpoint, truth in zip((0, 4, 2), truths, strict=True):
            fork = answer(view, "fork", 0, 3, episode, position, checkpoint, 1024)
            assert fork["correct"] / 1024 == pytest.approx(truth, abs=0.055)
        gaps.append(max(truths) - min(truths))
    assert max(gaps) > 0.15, "the checkpoints are too alike to tell apart"


def test_a_fork_shows_where_continuations_go_and_is_carried_by_the_page(run):
    view = wb.fork(run, step=3, episode=5, position=1, samples=256)
    fork, stored = (
        embedded(view)["fork", 0, 3, 5, 1, 2, 256],
        run.tokens.query("step == 3 and episode == 5").iloc[1],
    )
    assert ("group", 0, 3, stored.group) in embedded(view) and fork["taken"] == stored.token
    (taken,) = (branch for branch in fork["branches"] if branch["taken"])
    assert taken["count"] / 256 == pytest.approx(np.exp(stored.logprob), abs=0.1)
    assert answer(wb.fork(run), "fork", 0, 3, 5, 1, 2, 256) == fork


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: wb.fork(run, checkpoint=3), r"no checkpoint at step 3\. It has \[2, 4\]"),
        (lambda run: wb.fork(run, episode=0, position=99), "has positions 0 to"),
        (lambda run: wb.fork(run, episode=999), "was not logged"),
        (lambda run: wb.fork(run, samples=0), "samples cannot be 0"),
        (lambda run: wb.fork(run, position=3), "needs an episode"),
        (lambda run: wb.audit(run, points=1), "points cannot be 1"),
        (lambda run: wb.audit(run, samples=7), "samples cannot be 7"),
        (lambda run: wb.audit(run, checkpoint=1), "no checkpoint at step 1"),
        (lambda run: wb.sample(run, checkpoint=2, model="micro"), "not both"),
        (lambda run: wb.sample(run, temperature=-1), "temperature cannot be -1"),
    ],
)
def test_bad_arguments_are_refused(run, call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call(run)


def test_another_model_or_a_multi_turn_episode_is_not_forked(train, model_copy, odd_run):
    moved = train(model=model_copy)
    edit_json(model_copy / "config.json", rms_norm_eps=0.1)
    with pytest.raises(wb.WorkbenchError, match="is not the one that"):
        wb.fork(moved, episode=0)
    with pytest.raises(wb.WorkbenchError, match="Only a single turn"):
        wb.fork(odd_run, episode=0)
    with pytest.raises(wb.WorkbenchError, match="several turns"):
        wb.audit(odd_run)


def test_a_fork_keeps_to_the_settings_of_its_step(run, tmp_path):
    shorter = wb.resume(run, step=4, steps=5, max_new_tokens=2, runs_dir=tmp_path)
    forks = [answer(wb.fork(one), "fork", 0, 1, 0, 0, 0, 256) for one in (run, shorter)]
    assert forks[0] == forks[1] and forks[0]["correct"]


def test_a_probe_never_disturbs_a_run_that_is_training(run):
    errors = []

    def click():
        with pytest.raises(wb.WorkbenchError, match="busy") as caught:
            wb.fork(run, episode=0)
        errors.append(caught)

    with training_turn():
        (thread := threading.Thread(target=click)).start()
        thread.join()
    assert errors


def test_probes_leave_the_run_as_it_was_and_work_with_lora(train):
    lora = train(lora_rank=2, learning_rate=1e-2)
    drawn = {step: wb.sample(lora, checkpoint=step, samples=2, temperature=0) for step in (2, 0)}
    assert drawn[0].ref_logprob.mean() > drawn[2].ref_logprob.mean()
    wb.audit(lora, problems=2, samples=2)
    assert_same_run(lora, train(lora_rank=2, learning_rate=1e-2, fresh=True))


@pytest.mark.parametrize("outside", [False, True])
def test_fresh_samples_are_scored_by_the_starting_model(run, micro, model_copy, outside):
    edit_json(model_copy / "config.json", rms_norm_eps=1e-3)
    drawn = wb.sample(run, samples=8, model=model_copy if outside else None)
    text = start(**ENUMERABLE).models.policy.text
    assert drawn.entropy.mean() != wb.sample(run, samples=8, checkpoint=0).entropy.mean()
    assert set(run.evaluations) < set(drawn) and set(drawn.problem_id) == set(run.evaluations.problem_id)
    row = drawn[drawn.correct].iloc[0]
    ids = text.encode(row.response + "<end>")
    plain = plain_log_probs(
        AutoModelForCausalLM.from_pretrained(micro), text.prompt_ids(row.prompt), ids, 0.8
    )
    assert row.ref_logprob == pytest.approx(plain[range(len(ids)), ids].mean().item(), abs=1e-4)


@pytest.mark.slow
def test_the_audits_values_match_enumeration_and_the_truth_scores_the_ceiling(run, exact):
    (audit,) = wb.audit(run, problems=10, samples=64).audits
    spans, known = audit.spans, {}
    for key in dict.fromkeys(
        starts := [
            (audit.prompts[row.response][0], tuple(audit.pieces[row.response][: row.start]))
            for row in spans.itertuples()
        ]
    ):
        known[key] = exact(4, key[0], exact.ids(key[1]))
    truth, estimate = pd.Series([known[key] for key in starts]), (spans["first"] + spans.second) / 2
    errors = (estimate - truth)[~pd.Series(starts).duplicated()]
    expected = np.sqrt((truth * (1 - truth) / 64)[errors.index].mean())
    assert abs(errors.mean()) < 3.5 * expected / len(errors) ** 0.5 and errors.std() == pytest.approx(
        expected, rel=0.35
    )
    totals = true_advantage(spans).groupby(spans.response).sum()
    firsts = spans.assign(value=estimate).groupby("response").first()
    assert list(totals) == pytest.approx(list(firsts.correct - firsts.value))
    table = scores(spans, {"exact": advantages(spans, truth)}).set_index(["level", "method"]).agreement
    assert table["within", "exact"] == pytest.approx(table["within", CEILING], abs=0.07)


def invented(problems=150, samples=8):
    """Spans whose values walk at random, each estimated twice from a few continuations."""
    rng = np.random.default_rng(0)
    response = np.repeat(range(problems * 2), 6)
    value = pd.Series(rng.uniform(0.2, 0.8, len(response)))
    spans = pd.DataFrame(
        {"problem": response // 2, "response": response, "tokens": 1, "entropy": rng.random(len(response))}
    )
    spans["correct"] = np.repeat(rng.random(problems * 2) < 0.5, 6)
    spans["first"], spans["second"] = rng.binomial(samples // 2, value, (2, len(value))) / (samples // 2)
    return spans, advantages(spans, value)


def test_scores_tell_within_from_between_and_controls_sit_near_zero():
    spans, truth = invented()
    constant = truth.groupby(spans.response).transform("mean") + 0.1
    table = scores(spans, {"exact": truth, "constant": constant, "inside": truth - constant, "wrong": -truth})
    table = table.set_index(["level", "method"])
    within, between = table.agreement["within"], table.agreement["between"]
    assert (
        within[HALVES] < within[CEILING] == pytest.approx(within["exact"], abs=0.03) and within[CEILING] < 0.9
    )
    assert within["wrong"] == pytest.approx(-within["exact"]) and within["inside"] == pytest.approx(
        within["exact"]
    )
    assert np.isnan(within["constant"]) and np.isnan(between["inside"])
    assert between["constant"] == pytest.approx(between[CEILING], abs=0.02)
    assert 0.3 < within[POSITION] < within["exact"]
    for control in (("within", SHUFFLED), ("size", "entropy")):
        assert table.low[control] < 0 < table.high[control] < 0.12


@pytest.mark.vectors("vineppo")
def test_steps_and_their_advantages(name, case):
    for given, expected in zip(case["inputs"]["responses"], case["expected"]["responses"], strict=True):
        spans = pd.DataFrame({"response": 0, "correct": given["reward"], "value": given["values"]})
        found = advantages(spans, spans.value)
        assert list(found) == pytest.approx(expected["step_advantages"])


def peeks(batch):
    """A rule that draws continuations of its own, as many as it likes."""
    batch.context.sample([episode.problem for episode in batch.episodes], 3)
    return batch.entropy * (2 * batch.reward[:, None] - 1)


def test_the_audit_shares_no_draws_with_the_methods_that_it_scores(run):
    alone, beside = (wb.audit(run, *rules, problems=6, samples=8) for rules in ((), (peeks, "rloo")))
    pd.testing.assert_frame_equal(alone.audits[0].spans, beside.audits[0].spans)
    table = beside.scores.set_index(["level", "method"]).agreement
    assert list(table["within"][["grpo", "peeks"]].isna()) == [True, False] and table["between", "rloo"] > 0.5
    assert "without its" not in repr(beside)
    assert "without its select stage" in repr(wb.audit(run, "dapo", problems=2, samples=2))
    shown = answer(beside, "response", 0, 0)
    assert [row["name"] for row in shown["rows"][:-1]] == ["true advantage", "grpo", "peeks", "rloo"]
    assert len(drawn(list(beside.figures.values())[2])[""]["y"]) == len(shown["tokens"]) + 1


def test_long_responses_are_cut_at_a_few_points(run):
    spans = wb.audit(run, problems=2, samples=2, points=2).audits[0].spans
    assert set(spans.groupby("response").size()) == {2} and set(spans.groupby("response").tokens.sum()) <= {
        4,
        5,
        6,
    }


def test_a_users_method_is_audited_with_its_memory_once_it_is_passed_again(train):
    critic = SKETCHES["module"]
    mine, sizes = train(critic, steps=3), {"problems": 2, "samples": 2}
    assert "pass it again" in repr(wb.audit(mine, **sizes))
    credits = wb.audit(mine, critic, critic.replace(name="untaught"), **sizes).audits[0].credits
    assert np.abs(credits[critic.name] - credits["untaught"]).max() > 1e-3
