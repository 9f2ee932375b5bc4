"""A user's own problems, from the preview to the report."""

import json
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import workbench, write_jsonl
from tests.sweeps.helpers import items, sweep_file
from workbench.interop.score import score
from workbench.runs.run import runs_in
from workbench.sweeps.earlier import Earlier
from workbench.tasks.inputs import task_of

ROWS = [{"question": f"Make {a + b} from {a},{b}", "answer": a + b} for a in range(1, 9) for b in range(1, 9)]
ROLES = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"


def chats(*earlier):
    return [
        {"prompt": [*earlier, {"role": "user", "content": row["question"]}], "answer": row["answer"]}
        for row in ROWS
    ]


@pytest.fixture
def preview(tmp_path, model_copy):
    shared = {"preset": "smoke", "model": model_copy, "runs_dir": tmp_path / "runs", "max_new_tokens": 10}
    return lambda **settings: wb.preview(**shared | {"problems": 8} | settings)


def test_a_preview_is_the_first_batch_of_the_run_and_leaves_none(preview, train, tmp_path):
    seen = preview()
    assert not runs_in(tmp_path / "runs")
    run = train()
    assert seen.samples.response.tolist() == run.episodes.query("step == 1").response.tolist()
    assert seen.tied_share == run.metrics.tied_share[0] and seen.prompt == f"{run.episodes.prompt[0]}<reply>"
    hopeless = repr(preview(max_new_tokens=2))
    assert "nothing to learn" in hopeless and "hit max_new_tokens = 2" in hopeless


def test_the_system_message_is_the_setting_or_the_chats_own_or_the_instruction(preview, model_copy):
    (model_copy / "chat_template.jinja").write_text(ROLES)
    earlier = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant")]
    assert preview(task=ROWS).prompt.startswith("[system]Solve the problem")
    assert preview(task=chats()).prompt.startswith("[user]Make")
    assert preview(task=chats(*earlier)).prompt.startswith("[system]s[user]u[assistant]a[user]Make")
    assert preview(task=chats(*earlier), system_prompt="x").prompt.startswith("[system]x[user]u")
    assert preview(task=chats(*earlier), use_chat_template=False).prompt.startswith(
        "s\n\nUser: u\n\nAssistant: a"
    )


def test_a_base_model_reads_exactly_the_template(preview, train, model_copy):
    (model_copy / "chat_template.jinja").unlink()
    settings = {"task": ROWS, "prompt_template": "{question}<reply>", "max_new_tokens": 10}
    run = train(model=model_copy, **settings)
    assert preview(**settings).prompt == run.episodes.prompt[0] and run.metrics.grad_norm.any()


def test_earlier_messages_count_in_length_and_in_scoring(train, micro):
    rows = chats({"role": "user", "content": "1+1=2"}, {"role": "assistant", "content": "2*2=4"})
    rows += [
        {"prompt": [{"role": "user", "content": "9," * 99}, *row["prompt"][1:]], "answer": 1}
        for row in rows[:9]
    ]
    with pytest.warns(UserWarning, match=r"\d of \d+ train prompts exceed 60 tokens"):
        run = train(task=rows, model=micro, max_prompt_tokens=60, max_new_tokens=6, steps=1)
    again = score(run, str(micro), {}).tokens.query("position == 0")
    assert np.allclose(again.logprob, run.tokens.query("position == 0").logprob, atol=1e-3)


def test_tasks_are_evaluated_side_by_side(train, tmp_path):
    sums = write_jsonl(tmp_path / "<sums>.jsonl", [row | {"question": row["question"] + "?"} for row in ROWS])
    runs = [train(eval_task=["countdown_easy", sums], max_new_tokens=10, seed=seed) for seed in (0, 1)]
    samples = runs[0].evaluations
    assert samples.groupby("task").problem_id.nunique().to_dict() == {"<sums>": 8, "countdown_easy": 8}
    wb.views.report(runs, tmp_path / "report.html", tables=tmp_path)
    page, last = (tmp_path / "report.html").read_text(), [run.evaluations.query("step == 2") for run in runs]
    assert "&lt;sums&gt;, 8 problems" in page and "<sums>" not in page
    mean = np.mean([table.query("task == 'countdown_easy'").correct.mean() for table in last])
    assert f"| grpo | countdown_easy, 8 problems | {100 * mean:.1f} " in (tmp_path / "results.md").read_text()


def test_scores_are_compared_only_under_one_reward(train):
    def short(response):
        return -len(response)

    runs = [
        train(rewards=[short], reward_weights=[weight], seed=seed) for weight in (1, 2) for seed in (0, 1)
    ]
    alone = wb.compare(runs[:2]).query("metric == 'score'")
    assert (alone["mean"] < 0).all() and alone.difference.notna().sum() == 1
    assert "score" not in set(wb.compare(runs).metric)


def test_a_run_is_never_evaluated_on_what_it_could_train_on(train, micro):
    run = train(task=ROWS, model=micro, max_new_tokens=4)
    other = wb.evaluate(run, eval_task=[*ROWS[::-1], {"question": "new", "answer": 1}], eval_problems=99)
    trained = {problem.prompt for problem in task_of(run.settings).train}
    assert set(other.evaluations.prompt) == {row["question"] for row in ROWS} - trained | {"new"}
    assert f"{len(trained)} held-out problems left out" in other.info["warnings"][-2]


def test_a_sweep_checks_its_functions_before_anything_runs(tmp_path):
    (tmp_path / "mine.py").write_text("def needy(response, colour): ...")
    path = sweep_file(tmp_path, methods=["grpo"], settings={"rewards": [f"{tmp_path}/mine.py:needy"]})
    with pytest.raises(wb.WorkbenchError, match="needy takes 'colour'"):
        Earlier([item.job for item in items(path)])


@pytest.mark.slow
def test_a_sweep_names_functions_in_a_file_and_knows_when_they_change(tmp_path):
    (tmp_path / "helper.py").write_text("SIGN = '+'")
    source = "from helper import SIGN\ndef plus(completions):\n    return [SIGN in x for x in completions]"
    (tmp_path / "mine.py").write_text(source)
    sweep_file(tmp_path, methods=["grpo"], seeds=[0], grid={"rewards": [["task"], ["task", "mine.py:plus"]]})
    done = workbench("sweep", "sweep.yaml", "--jobs", "2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "reward_plus" in Path(done.stdout.splitlines()[-1]).read_text()
    settings = [json.loads(path.read_text())["settings"] for path in tmp_path.glob("runs/grpo*/run.json")]
    assert sorted(one["rewards"] for one in settings) == [["task"], ["task", "mine.py:plus"]]
    assert workbench("sweep", "sweep.yaml", "--dry-run", cwd=tmp_path).stdout.count("done earlier") == 2
    (tmp_path / "helper.py").write_text("SIGN = '* '")
    assert workbench("sweep", "sweep.yaml", "--dry-run", cwd=tmp_path).stdout.count("done earlier") == 1
