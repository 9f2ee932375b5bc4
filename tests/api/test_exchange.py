"""Evaluating without training, exporting, and scoring."""

import pandas as pd
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import workbench as wb
from tests.helpers import edit_json, entropy_of, plain_log_probs, workbench, write_jsonl
from workbench.interop.export import export
from workbench.interop.importing.run import Request, import_run
from workbench.interop.score import score

MOVED = {"steps": 3, "checkpoint_every": 2, "learning_rate": 1e-2, "eval_every": 2}


def prompt_ids(tokenizer, prompt):
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
    )
    return tokenizer.encode(chat, add_special_tokens=False)


def largest_gap(model, tokenizer, run, step):
    """Between a run's stored log-probs and entropy, and those of a plain forward pass."""
    gaps, prompts = [], run.at("episodes", step).set_index("episode").prompt
    for episode, tokens in run.at("tokens", step).groupby("episode"):
        with torch.no_grad():
            log_probs = plain_log_probs(
                model, prompt_ids(tokenizer, prompts[episode]), tokens.token_id.tolist()
            )
        gaps += (log_probs[range(len(tokens)), tokens.token_id.tolist()].numpy() - tokens.logprob).tolist()
        gaps += (entropy_of(log_probs).numpy() - tokens.entropy).tolist()
    return max(map(abs, gaps))


@pytest.mark.parametrize(("rank", "merged"), [(0, False), (4, False), (4, True)])
def test_an_export_gives_the_runs_log_probs_in_plain_transformers(train, micro, tmp_path, rank, merged):
    run = train(lora_rank=rank, **MOVED)
    folder = export(run, tmp_path / "out", merged=merged, checkpoint=2)
    is_adapter = (folder / "adapter_config.json").exists()
    assert is_adapter == (rank and not merged)
    model = (AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM).from_pretrained(folder)
    tokenizer, untrained = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(micro)
    # Step 3 was sampled by the weights of step 2.
    assert largest_gap(model, tokenizer, run, 3) < 1e-4 < 1e-2 < largest_gap(untrained, tokenizer, run, 3)


@pytest.mark.slow
def test_a_run_that_began_from_an_adapter_exports_whole(train, tmp_path):
    first = export(train(lora_rank=2, **MOVED), tmp_path / "first")
    run = train(model=first, lora_rank=4, **MOVED)
    folder = export(run, tmp_path / "second", checkpoint=2)
    assert (
        largest_gap(
            AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), run, 3
        )
        < 1e-4
    )


def test_an_export_overwrites_nothing_and_never_passes_off_the_starting_model(train, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="is not empty"):
        export(run := train(), run.path)
    with pytest.raises(wb.WorkbenchError, match="no checkpoint of its trained model"):
        export(wb.recorded_run(), tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 4])
def test_evaluating_a_checkpoint_repeats_the_runs_own_evaluation(train, rank):
    run = train(lora_rank=rank, **MOVED)
    for made, step in ((wb.evaluate(run), 3), (wb.evaluate(run.path, checkpoint=2), 2)):
        pd.testing.assert_frame_equal(made.evaluations, run.at("evaluations", step))
    assert wb.evaluate(run, checkpoint=2).path == made.path and made.metrics.empty


@pytest.mark.slow
def test_a_model_and_an_adapter_are_evaluated_without_training(train, micro, tmp_path):
    run = train(lora_rank=4, **MOVED)
    shared = {"preset": "smoke", "runs_dir": tmp_path / "runs", "eval_temperature": 0}
    for model, step in ((micro, 0), (export(run, tmp_path / "adapter"), 3)):
        made, expected = wb.evaluate(model, **shared), wb.evaluate(run, checkpoint=step, eval_temperature=0)
        assert made.evaluations.response.tolist() == expected.evaluations.response.tolist()
        assert made.evaluations.entropy.tolist() == pytest.approx(
            expected.evaluations.entropy.tolist(), abs=1e-4
        )
    assert set(wb.compare(made).method) == {"adapter"} and not (made.path / "checkpoints").exists()
    assert "Credit explorer" in wb.views.report(made, tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_evaluations_on_another_task_keep_their_model_and_compare_by_method_and_seed(six_runs, tmp_path):
    made = [wb.evaluate(run, task="arithmetic", runs_dir=tmp_path) for run in six_runs]
    results = wb.compare(made).query("metric == 'entropy'")
    assert list(zip(results.method, results.seeds, strict=True)) == [("grpo", 3), ("nsr", 3)]
    assert {one.info["determinants"]["model"] for one in made} == {six_runs[0].info["determinants"]["model"]}
    with pytest.raises(wb.WorkbenchError, match="differ in task"):
        wb.compare([*made, *six_runs])
    with pytest.raises(wb.WorkbenchError, match="lora_rank is the run's own"):
        wb.evaluate(six_runs[0], lora_rank=2)


@pytest.mark.slow
def test_evaluating_again_makes_neither_a_seed_nor_a_rival(six_runs, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="seed is the run's own"):
        wb.evaluate(six_runs[0], seed=5)
    again, early = (wb.evaluate(six_runs[0], checkpoint=step, runs_dir=tmp_path) for step in (None, 0))
    pd.testing.assert_frame_equal(wb.compare([*six_runs, again]), wb.compare(six_runs))
    assert set(wb.compare([*six_runs, early], "grpo").method) == {
        "untrained",
        "grpo",
        "nsr",
        "grpo, evaluated",
    }


@pytest.mark.slow
def test_weights_outlive_their_task_file(train, micro, tmp_path):
    task = write_jsonl(tmp_path / "task.jsonl", [{"question": f"{n}?", "answer": n} for n in range(20)])
    run = train(model=micro, task=task)
    write_jsonl(task, [{"question": f"{n}?", "answer": n} for n in range(21)])
    with pytest.raises(wb.WorkbenchError, match=r"The task .* is not the one"):
        wb.evaluate(run)
    task.unlink()
    assert len(wb.evaluate(run, task="countdown_easy").evaluations) and export(run, tmp_path / "out").is_dir()


@pytest.fixture
def theirs(train, tmp_path):
    rows = train().at("evaluations", 0, ["prompt", "response", "correct", "truncated"]).to_dict("records")
    return import_run(Request(write_jsonl(tmp_path / "theirs.jsonl", rows)), tmp_path / "runs")


@pytest.mark.slow
def test_scoring_adds_a_models_log_probs_and_says_that_they_are_recomputed(theirs, micro, tmp_path):
    (theirs.path / "notes.txt").write_text("mine")
    before, run = theirs.evaluations, score(theirs, str(micro), {})
    model, tokenizer = AutoModelForCausalLM.from_pretrained(micro), AutoTokenizer.from_pretrained(micro)
    assert run.path == theirs.path and largest_gap(model, tokenizer, run, 0) < 1e-4
    assert run.evaluations.entropy.tolist() == pytest.approx(
        run.tokens.groupby("episode").entropy.mean().tolist()
    )
    assert run.evaluations.correct.equals(before.correct) and (run.path / "notes.txt").read_text() == "mine"
    label = f"recomputed under {micro.name}"
    assert label in wb.views.report(run, tmp_path / "report.html").read_text()
    assert [label in one["help"] for one in wb.views.credit(run).ask("step", 0, 0)["layers"]] == [True, True]
    cool = run.evaluations.entropy.mean()
    assert score(run, str(micro), {"temperature": 2}).evaluations.entropy.mean() > cool
    assert sorted(path.name for path in run.path.parent.glob("*theirs*")) == [run.path.name]


def test_runs_scored_differently_get_no_verdict_on_entropy_and_keep_their_own_lengths(micro, tmp_path):
    rows = [{"prompt": f"{n}", "response": "1+1=2", "correct": n % 2, "length": 50} for n in range(4)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    runs = [
        score(
            import_run(Request(path, name=name), tmp_path / "runs"), str(micro), {"temperature": temperature}
        )
        for name, temperature in (("cool", 1), ("hot", 2))
    ]
    results = wb.compare(runs).query("method == 'hot'").set_index("metric")
    assert results.difference.isna().to_dict() == {"pass@1": False, "entropy": True, "length": True}
    assert results["mean"]["length"] == 50 and "scored alike" in repr(wb.views.verdicts(runs))


def test_scoring_leaves_a_trained_runs_own_values_alone(train, micro):
    run = train(temperature=0.7)
    before, copy = run.tokens, score(run, str(micro), {})
    pd.testing.assert_frame_equal(wb.load_run(run.path).tokens, before)
    # Step 1 was sampled by that very model. Text can split into other tokens than were sampled.
    ids = [one.at("tokens", 1).groupby("episode").token_id.agg(tuple) for one in (run, copy)]
    same = ids[0].index[ids[0] == ids[1]]
    ours, again = (
        one.at("tokens", 1).loc[lambda rows: rows.episode.isin(same)].logprob for one in (run, copy)
    )
    assert len(same) > 16 and again.tolist() == pytest.approx(ours.tolist(), abs=1e-4)
    assert copy.metrics.entropy.equals(run.metrics.entropy) and copy.metrics.recomputed_entropy.notna().all()


def test_text_beyond_the_models_reach_is_counted_and_kept(model_copy, tmp_path):
    edit_json(model_copy / "config.json", max_position_embeddings=40)
    rows = [{"prompt": "p", "response": text, "correct": True} for text in ("1 + 1", "1 + " * 99)]
    run = score(import_run(Request(write_jsonl(tmp_path / "a.jsonl", rows)), tmp_path), str(model_copy), {})
    assert run.tokens.groupby("episode").logprob.count().astype(bool).tolist() == [True, False]
    assert run.info["warnings"][0].startswith("1 response got no log-probs")


@pytest.mark.slow
def test_the_commands_chain(train, theirs, tmp_path):
    model = workbench("export", train(lora_rank=2).path, tmp_path / "out", "--merged").stdout.strip()
    scored = workbench("score", theirs.path, "--model", model, "-p", "temperature", "0.5")
    assert wb.load_run(scored.stdout.splitlines()[-1]).info["recomputed"]["temperature"] == 0.5
    result, folder = workbench(
        "evaluate", model, "-p", "preset", "smoke", "-p", "runs_dir", tmp_path
    ).stdout.splitlines()
    assert result.startswith(f"pass@1 {wb.load_run(folder).evaluations.correct.mean():.1%}")
