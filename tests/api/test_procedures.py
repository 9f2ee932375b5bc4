"""What every procedure does, and the mechanism of each."""

import math
import shutil

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import workbench as wb
from tests.helpers import (
    AT_TEST_TIME,
    HOME,
    PROCEDURES,
    TWO_REWARDS,
    final_weights,
    method_cases,
    write_pools,
)
from workbench.interop.export import export
from workbench.runs.damage import check_run
from workbench.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:Some steps trained on nothing")


@pytest.mark.parametrize("name", method_cases(name for name in PROCEDURES if name not in AT_TEST_TIME))
def test_a_procedure_resumes_exactly_and_reads_as_one_run(train, tmp_path, monkeypatch, name):
    options, real, calls = HOME.get(name, {}) | {"steps": 6}, loop.train_step, []

    def step(context):
        calls.append(context.step)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(context)

    monkeypatch.setattr(loop, "train_step", step)
    with pytest.raises(KeyboardInterrupt):
        train(name, **options)
    (stopped,) = map(wb.load_run, tmp_path.glob("runs/[!.]*"))
    assert stopped.status == "interrupted"
    run = wb.resume(stopped) if name == "pre_dpo" else train(name, **options)
    assert (run.path, run.status, len(calls)) == (stopped.path, "finished", run.last_step + 1)
    assert train(name, **options).path == run.path and len(calls) == run.last_step + 1
    unbroken = train(name, fresh=True, **options)
    for table in ("metrics", "episodes", "tokens", "evaluations", "results"):
        pair = [getattr(one, table).filter(regex="^(?!time_)") for one in (run, unbroken)]
        pd.testing.assert_frame_equal(*pair, check_exact=True, check_like=True)
    check_run(run)
    spent = sum(part.metrics.generated_tokens.iloc[-1] for part in run.parts.values())
    assert (
        list(run.metrics.part.unique()) == list(run.parts) and run.metrics.generated_tokens.iloc[-1] >= spent
    )
    assert "Claim for" in wb.views.report(run, tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_merge_leaves_out_validation_prompts_that_do_not_fit(train, tmp_path, micro):
    rows = [{"prompt": f"{a} {a + 1} 2 -> {a}", "answer": str(a)} for a in range(1, 13)]
    long = {"prompt": "1 " * 5000, "answer": "1"}
    options = HOME["mixing_po"] | {"model": micro, "steps": 2}
    task = write_pools(tmp_path / "task", train=rows[:8], validation=[long, *rows[8:10]], test=rows[10:])
    assert set(train("mixing_po", **options | {"task": task}).results.split) == {"validation", "test"}


def test_no_probe_takes_the_starting_model_for_a_trained_one(train):
    run = train()
    shutil.rmtree(run.path / "checkpoints")
    for probe in (wb.sample, wb.audit, wb.evaluate):
        with pytest.raises(wb.WorkbenchError, match="no checkpoint of its trained model"):
            probe(run)
    assert len(wb.sample(run, checkpoint=0))


@pytest.mark.slow
def test_the_parts_share_one_token_budget(train):
    spent = train("aligndistil", token_budget=1800).metrics.generated_tokens
    assert 1800 <= spent.iloc[-1] < 1800 + 3 * spent.diff().max()


def test_a_procedure_neither_mixes_nor_changes_and_refuses_before_it_has_a_folder(train, tmp_path):
    for attempt, cause in [
        (lambda: wb.method("grpo+peo"), "does not mix"),
        (lambda: wb.method("peo+sec"), "does not mix"),
        (lambda: wb.method("peo").replace(credit=len), "no stages to replace"),
        (lambda: train("peo"), "needs two rewards or more"),
        (lambda: train("mixing_po", **TWO_REWARDS, mixing_weights=[1, 1]), "must add up to 1"),
        (lambda: train("long_to_short"), "no solutions of two lengths"),
        (lambda: train("implicit_vs_explicit_rm", shifted_category="ad"), "Did you mean 'add'"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            attempt()
    assert not list(tmp_path.glob("runs/[!.]*"))
    with pytest.raises(wb.WorkbenchError, match="goes on only as it began"):
        wb.resume(train("pre_dpo"), steps=9)


def test_pre_dpo_starts_again_and_weighs_the_pairs_that_the_guide_learnt(train):
    run = train("pre_dpo", steps=8, stored_problems=8, updates_per_batch=1, beta=0.5)
    guide, guided = run.parts.values()
    assert guide.metrics.pair_weight[0] == 0.5 and guided.metrics.pair_weight[0] > 0.6
    assert guided.metrics.margin[0] < 0 and guided.metrics.loss[0] > math.log(2)
    assert guided.metrics.chosen_logprob[0] == pytest.approx(guide.metrics.chosen_logprob[0])
    torch.testing.assert_close(final_weights(run), final_weights(guided))


@pytest.mark.slow
@pytest.mark.parametrize("on_policy", [True, False])
def test_aligndistil_moves_the_student_with_its_teacher_and_away_from_the_reverse(train, on_policy):
    run = train(
        "aligndistil",
        task="sums",
        rewards="brevity",
        learning_rate=1e-4,
        beta=1,
        extrapolation=2,
        steps=18,
        on_policy=on_policy,
        eval_samples=16,
    )
    start = run.at("evaluations", 0).length.mean()
    preferring, reverse, student = (part.at("evaluations", 6).length.mean() for part in run.parts.values())
    assert max(student, preferring) < 0.9 * min(start, reverse)
    tokens = run.parts["student"].tokens.query("position == 0")
    assert tokens.groupby("token").implicit_reward.mean().idxmax() == "<short>"


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
def test_peo_stores_the_merge_that_validation_chose(train, tmp_path, rank):
    run = train("peo", **HOME["peo"], steps=6, lora_rank=rank, beta=1, learning_rate=3e-3 if rank else 3e-4)
    validation = run.results.query("split == 'validation' and kind != 'start'")
    (chosen,) = validation.query("chosen").itertuples()
    assert chosen.score == validation.score.max()
    ends = validation.set_index("point").length
    assert ends["1, 0"] < ends["0.5, 0.5"] < ends["0, 1"]
    start, first, second, merged = (
        load_file(export(one, tmp_path / str(place), merged=True, checkpoint=step) / "model.safetensors")
        for place, (one, step) in enumerate(
            [(run, 0), *((part, None) for part in run.parts.values()), (run, None)]
        )
    )
    a, b = map(float, chosen.point.split(","))
    torch.testing.assert_close(
        merged, {k: w + a * (first[k] - w) + b * (second[k] - w) for k, w in start.items()}
    )
    assert wb.evaluate(run).evaluations.length.mean() == pytest.approx(
        run.at("evaluations", 6).length.mean(), rel=0.3
    )
    assert train("sft", task="sums", model=run).status == "finished"
    assert "for extrapolated" in repr(wb.views.pareto(run))


@pytest.mark.slow
def test_mixing_po_lies_between_its_policies_and_its_weights_favour_the_weaker(train):
    run = train("mixing_po", **HOME["mixing_po"] | {"front_samples": 8}, steps=6, learning_rate=3e-4)
    mixed = run.results.query("split == 'test' and kind == 'mixed logits'").set_index("point")
    averaged = run.results.query("split == 'test' and kind == 'averaged weights'").set_index("point")
    assert mixed.length["1, 0"] < mixed.length["0.5, 0.5"] < mixed.length["0, 1"]
    assert mixed.length[["1, 0", "0, 1"]].tolist() == averaged.length[["1, 0", "0, 1"]].tolist()
    assert 0.1 < float(mixed.chosen.idxmax().split(",")[0]) < 0.9 and mixed.chosen.idxmax() != "0.5, 0.5"
    with pytest.raises(wb.WorkbenchError, match="no checkpoint"):
        wb.evaluate(run)


@pytest.mark.slow
def test_long_to_short_goes_from_one_length_to_the_other_and_merges_given_runs_without_training(train):
    run = train("long_to_short", **HOME["long_to_short"], steps=16, learning_rate=3e-3, alpha=0.5)
    length = run.results.query("split == 'test' and kind == 'task_arithmetic'").length
    assert length.is_monotonic_increasing and length.iloc[-1] > 2 * length.iloc[0]
    given = {f"{name}_model": part for name, part in run.parts.items()}
    again = train("long_to_short", **HOME["long_to_short"], **given, alpha=0.5)
    assert not again.parts and again.steps("evaluations") == [0, 1]
    torch.testing.assert_close(final_weights(again), final_weights(run))
    assert wb.compare([run, run.parts["long"]], "long").query("metric == 'length'").difference.min() < -1


@pytest.mark.slow
def test_reta_tells_a_good_scorer_from_a_bad_one(train):
    good, bad = (
        train("reta", task="sums", rewards="brevity", pool_samples=16, **scorer)
        .results.set_index(["scorer", "share"])
        .reta
        for scorer in (
            {"steps": 6},
            {"reward_model": train("reward_model", task="sums", rewards="verbosity", steps=6)},
        )
    )
    assert good["model", 1] == good["random", 1] == 1
    assert bad["model", 0.25] < 1 < 1.1 < good["model", 0.25] <= good["oracle", 0.25]


@pytest.mark.slow
def test_the_study_of_shift_keeps_its_category_out_of_training_and_labels_with_each_scorer(train):
    run = train(
        "implicit_vs_explicit_rm",
        task="sums",
        rewards="brevity",
        steps=32,
        learning_rate=3e-4,
        explicit_rate_factor=3,
    )
    tests = run.results.set_index("test")
    assert list(tests.index[:4]) == ["training responses", "held out", "prompt shift", "response shift"]
    assert (tests[["explicit", "implicit"]].iloc[:3] > 0.7).all(axis=None)
    for name in ("explicit", "implicit"):
        assert "5 terms" not in set(run.parts[name].episodes.category)
        (kept,) = run.parts[f"second round, {name}"].settings.rewards
        assert wb.load_run(kept).info["identity"] == run.parts[name].info["identity"]
    assert "lead of the explicit" in repr(wb.views.claim(run))
