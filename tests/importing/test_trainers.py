import json

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import ROOT, isolated, write_jsonl
from workbench.interop.importing.run import Request, import_run


def verl_dump(folder, steps, problems):
    """As RayPPOTrainer._dump_generations writes them, with DAPO's reward. A group's rows are not together."""
    folder.mkdir()
    for step in steps:
        rows = [
            {"input": f"user\n{name}\nassistant\n", "output": f"try {sample}", "gts": "7", "step": step}
            | {"score": 1.0 if (right := sample < 1 + (step > 10)) else -1.0, "acc": right}
            for sample in range(4)
            for name in problems(step)
        ]
        write_jsonl(folder / f"{step}.jsonl", rows)
    return folder


@pytest.fixture
def verl_run(tmp_path):
    rollouts = verl_dump(tmp_path / "rollouts", range(1, 31), lambda step: [f"a{step}", f"b{step}"])
    held_out = verl_dump(tmp_path / "validation", [0, 15, 30], lambda step: "wxyz")
    logged = [
        {"step": step, "data": {"actor/entropy": 0.8**step, "actor/grad_norm": 99 if step == 20 else 1}}
        for step in range(1, 31)
    ]
    log = write_jsonl(tmp_path / "log.jsonl", [{"step": 0, "data": {"val-core/acc": 0.25}}, *logged])
    return import_run(Request(rollouts, evaluations=held_out, metrics=log), tmp_path / "runs")


@pytest.mark.slow
def test_verls_dumps_give_a_timeline_results_and_a_diagnosis(verl_run, tmp_path):
    metrics = verl_run.metrics.set_index("step")
    assert metrics.loc[[2, 11], ["accuracy", "reward", "tied_share"]].to_numpy().tolist() == [
        [0.25, -0.5, 0],
        [0.5, 0, 0],
    ]
    assert metrics.index.tolist() == list(range(1, 31)) and metrics.length.isna().all()
    assert set(verl_run.episodes.groupby("group").size()) == {4}
    assert wb.compare(verl_run).query("metric == 'pass@1'").set_index("method")["mean"].to_dict() == {
        "untrained": 0.25,
        "rollouts": 0.5,
    }
    diagnosis = wb.diagnose(verl_run)
    assert (
        diagnosis.symptoms.symptom.tolist() == ["entropy_collapse", "spike"]
        and diagnosis.symptoms.step[1] == 20
    )
    assert "no record of length" in repr(diagnosis) and not {"wb.resume", "None"} & set(
        repr(diagnosis).replace("(", " ").replace("`", " ").split()
    )
    assert (
        "Entropy collapse"
        in wb.views.report(verl_run, tmp_path / "report.html", figures=tmp_path).read_text()
    )


def test_a_symptom_invents_no_setting_that_the_files_lack(tmp_path):
    rows = [
        {"prompt": f"p{step}", "output": "x", "score": 1, "step": step, "finish_reason": "length"}
        for step in range(1, 9)
    ]
    said = repr(
        wb.diagnose(import_run(Request(write_jsonl(tmp_path / "a.jsonl", rows * 4)), tmp_path / "runs"))
    )
    assert "hit the token limit" in said and "`samples_per_prompt` from 4, or `temperature`;" in said


def trl_folder(folder, **rewards):
    (folder / "completions").mkdir(parents=True)
    for step in (1, 2):
        table = {
            "step": step,
            "prompt": f"p{step}",
            "completion": ["a", "b"],
            **rewards,
            "advantage": [1.0, -1.0],
        }
        pd.DataFrame(table).to_parquet(folder / f"completions/completions_{step:05d}.parquet")
    return folder


def test_of_several_rewards_the_verdict_is_named_or_evident(tmp_path):
    folder = trl_folder(tmp_path / "unclear", tidy=[0.0, 0.5], solved=[1.0, 0.0])
    with pytest.raises(wb.WorkbenchError, match="Name one of tidy, solved with --correct"):
        import_run(Request(folder), tmp_path)
    evident = trl_folder(tmp_path / "evident", tidy=[0.0, 0.5], accuracy_reward=[1.0, 0.0])
    for request in (Request(folder, columns={"correct": "solved"}), Request(evident)):
        episodes = import_run(request, tmp_path).episodes
        assert (episodes.correct.tolist(), episodes.reward.tolist()) == ([True, False] * 2, [1, 0.5] * 2)


def test_samples_that_trl_logged_while_evaluating_are_not_taken_for_training(tmp_path):
    folder = trl_folder(tmp_path / "run", solved=[1.0, 0.0])
    history = [{"step": 1, "loss": 1}, {"step": 2, "loss": 2}, {"step": 2, "eval_reward": 0.5}]
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    metrics = import_run(Request(folder), tmp_path).metrics
    assert metrics.accuracy.isna().tolist() == [False, True] and metrics.loss.tolist() == [1, 2]


def test_a_run_that_was_never_evaluated_has_a_report(tmp_path):
    run = import_run(Request(trl_folder(tmp_path / "run", solved=[1.0, 0.0])), tmp_path)
    page = wb.views.report(run, tmp_path / "report.html").read_text()
    assert "Imported. 4 samples judged" in page and "problems with at least" not in page


def test_a_folder_without_generations_says_how_to_get_them(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="log_completions=True"):
        import_run(Request(tmp_path), tmp_path)


@pytest.mark.slow
def test_a_real_trl_run(micro, tmp_path):
    if not (python := ROOT / ".envs/trl/bin/python").exists():
        pytest.skip("`make test-slow` installs TRL.")
    done = isolated(
        python, ROOT / "tests/importing/train_with_trl.py", micro, tmp_path / "trl", HF_HOME=str(tmp_path)
    )
    assert done.returncode == 0, done.stderr[-3000:]
    run = import_run(Request(tmp_path / "trl"), tmp_path / "runs")
    history = json.loads((tmp_path / "trl/checkpoint-8/trainer_state.json").read_text())["log_history"]
    theirs, ours = pd.DataFrame(history), run.metrics
    assert ours.step.tolist() == list(range(1, 9)) and 0 < ours.accuracy.mean() < 1
    for name, logged in {
        "accuracy": "rewards/correctness/mean",
        "entropy": "entropy",
        "length": "completions/mean_length",
    }.items():
        assert ours[name].tolist() == pytest.approx(theirs[logged].tolist())
    assert run.episodes.groupby("step").reward.mean().tolist() == pytest.approx(
        theirs.reward.tolist(), abs=1e-6
    )
    assert run.episodes.prompt.str.startswith("Make").all() and set(run.episodes.groupby("group").size()) == {
        4
    }
    page = wb.views.report(run, tmp_path / "report.html").read_text()
    assert all(
        view in page for view in ("Is it learning?", "Entropy over training", "Diagnosis", "Credit explorer")
    )


def test_a_column_that_trl_only_logged_is_no_reward(tmp_path):
    folder = trl_folder(tmp_path / "output", accuracy_reward=[1.0, 0.0], judge_seconds=[12.5, 30.0])
    log = {"step": 1, "reward": 0.5, "rewards/accuracy_reward/mean": 0.5}
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": [log]}))
    assert import_run(Request(folder), tmp_path).episodes.reward.tolist() == [1, 0] * 2
