import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import workbench as wb
from tests.helpers import ROOT, assert_same_run, edit_json, python, write_jsonl
from workbench.launch import plan
from workbench.training import loop


def helper(reward):
    return reward


def rule(batch):
    return helper(batch.reward)


def test_asking_again_loads_the_finished_run_and_says_so(train, capsys, monkeypatch):
    first = train()
    monkeypatch.setattr(loop, "train_step", None)
    again = train(
        wb.method("grpo").replace(name="renamed"), checkpoint_every=1, micro_batch_tokens=99, clip_low="0.2"
    )
    assert (again.path, again.name) == (first.path, "renamed")
    assert "Loaded the finished run" in capsys.readouterr().err


def test_fresh_trains_again_to_the_same_result_and_keeps_the_old_run(train):
    first, second = train(), train(fresh=True)
    assert first.path != second.path == train().path
    assert_same_run(first, second)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"learning_rate": 0.1}, {"kl_weight": 0.1}, {"eval_samples": 2}]
)
def test_a_setting_that_matters_gives_a_new_run(train, change):
    assert train().path != train(**change).path


def test_editing_a_helper_of_a_users_function_gives_a_new_run(train, monkeypatch):
    mine = wb.method("grpo").replace(name="mine", credit=rule)
    first = train(mine)
    assert train(mine).path == first.path
    monkeypatch.setitem(globals(), "helper", lambda reward: -reward)
    second = train(mine)
    assert second.path != first.path and second.tokens.credit.min() == -1 == -first.tokens.credit.max()


def test_a_new_behaviour_version_gives_a_new_run(train, monkeypatch):
    first = train()
    monkeypatch.setattr(plan, "BEHAVIOUR", plan.BEHAVIOUR + 1)
    assert first.path != train().path == train().path


@pytest.mark.slow
def test_only_an_edit_to_a_methods_own_stages_orphans_its_runs(tmp_path):
    package = shutil.copytree(ROOT / "workbench", tmp_path / "workbench")
    code = "from workbench import train; print(*(train(m, preset='smoke').path for m in ('grpo', 'rloo')))"
    before = python("-c", code, cold=True, cwd=tmp_path).stdout.split()
    for file in package.rglob("*.py"):
        file.write_text(file.read_text() + "\n# A comment.\ndef _an_addition(): ...\n")
    (file := package / "components/advantages.py").write_text(
        file.read_text().replace("size - 1)", "size - 0)")
    )
    after = python("-c", code, cold=True, cwd=tmp_path)
    assert [old == new for old, new in zip(before, after.stdout.split(), strict=True)] == [True, False]
    assert "own code has changed since" in after.stderr


@pytest.mark.slow
def test_data_and_models_count_by_content_not_by_path(train, model_copy, micro, tmp_path):
    rows = [{"question": f"Make {n}", "answer": n} for n in range(10)]
    task = write_jsonl(tmp_path / "task.jsonl", rows)
    first = train(model=micro, task=task)
    assert train(model=model_copy, task=shutil.copy(task, tmp_path / "moved.jsonl")).path == first.path
    edit_json(model_copy / "config.json", rms_norm_eps=0.1)
    assert train(model=model_copy, task=task).path != first.path
    write_jsonl(task, [*rows[:-1], {"question": "Make 9", "answer": 8}])
    assert train(model=micro, task=task).path != first.path


def test_code_that_cannot_be_fingerprinted_always_runs_afresh(train, tmp_path, capsys):
    (tmp_path / "scale").write_text("1")
    mine = wb.method("grpo").replace(
        credit=lambda batch: batch.reward * int((tmp_path / "scale").read_text())
    )
    assert train(mine).path != train(mine).path
    assert "is not reused, since grpo_modified may do otherwise today" in capsys.readouterr().err


@pytest.mark.slow
def test_two_processes_build_one_model_and_train_one_run(tmp_path):
    script = (
        f"import workbench as wb; print(wb.train('dapo', preset='smoke', runs_dir={str(tmp_path)!r}).path)"
    )

    def ask(hash_seed):
        return python("-c", script, WORKBENCH_CACHE=str(tmp_path / "cache"), PYTHONHASHSEED=hash_seed)

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(ask, ["1", "2"])
    assert one.stdout == other.stdout != "" and len(list(tmp_path.glob("dapo*"))) == 1
    assert sorted("Building the micro model" in done.stderr for done in (one, other)) == [False, True]
    assert sorted("Loaded the finished run" in done.stderr for done in (one, other)) == [False, True]
    (config,) = tmp_path.glob("cache/*/config.json")
    assert json.loads(config.read_text())["model_type"] == "llama"
