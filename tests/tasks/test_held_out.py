"""A problem's pool follows from the problem, and nothing that was trained on is reported as held out."""

import random

import pytest

import workbench as wb
from tests.bytewise import sums, train
from tests.helpers import write_jsonl, write_pools
from workbench.core.task import POOLS
from workbench.interop.export import export
from workbench.tasks.loading import load_task

PAGES = {"context": "Page {n} of the workbook."}
WHOLE_POOL = {"steps": 1, "prompts_per_step": 100, "samples_per_prompt": 2, "eval_problems": 100}


def pool_by_gold(*names, **options):
    task = load_task(*map(str, names), **options)
    return {problem.answer: pool for pool in POOLS for problem in getattr(task, pool)}


def test_no_template_id_format_or_other_row_moves_a_problem(project):
    pools = pool_by_gold(sums(count=300, **PAGES))
    assert 15 < list(pools.values()).count("test") < 45 and pools != pool_by_gold("sums.jsonl", seed=1)
    for template in ("{context}\n{question}", "Solve: {question}"):
        assert pool_by_gold("sums.jsonl", template=template) == pools
    assert pool_by_gold(sums("ids.jsonl", 300, id="row-{n}", solution="Add.", **PAGES)) == pools
    assert pool_by_gold(sums("system.jsonl", 300, system="Be brief.", **PAGES)) == pools
    assert pool_by_gold(sums("more.jsonl", 9000, **PAGES)).items() >= pools.items()
    lines = random.Random(0).sample((project / "sums.jsonl").read_text().splitlines(True), 150)
    (project / "fewer.jsonl").write_text("".join(lines).replace(" + ", "  +  "))
    assert pool_by_gold("fewer.jsonl").items() <= pools.items()


def test_the_order_of_a_problems_options_does_not_move_it(tmp_path):
    def tested(order):
        rows = [{"question": f"Q{n}?", "choices": order, "answer": "tin", "id": n} for n in range(100)]
        return {one.id for one in load_task(str(write_jsonl(tmp_path / "rows.jsonl", rows))).test}

    assert tested(["tin", "neon"]) == tested(["neon", "tin"])


def test_a_tables_test_tenth_is_not_trained_on_even_where_another_task_is_tested(project):
    alone, beside = pool_by_gold(sums()), load_task("sums.jsonl", "arithmetic")
    assert {alone[problem.answer] for problem in beside.train} == {"train"}


@pytest.mark.parametrize("changes", [{}, {"split_seed": 1}, {"task": None, "eval_task": "sums.jsonl"}])
def test_an_evaluation_leaves_out_what_the_run_trained_on(project, changes):
    run = train(task=sums(**PAGES), prompt_template="{context}\n{question}", **WHOLE_POOL)
    settings = {name: value for name, value in ({"task": "sums.jsonl"} | changes).items() if value}
    tested, trained = set(wb.evaluate(run, **settings).evaluations.gold), set(run.episodes.gold)
    assert tested and len(trained) > 60 and not tested & trained


@pytest.mark.parametrize("through", ["run", "grandparent", "export", "reference"])
def test_a_run_is_not_tested_on_what_a_model_before_it_trained_on(project, through):
    worked = sums("worked.jsonl", id="row-{n}", solution="Add one to {n}.")
    parent = start = train("sft", task=worked, max_new_tokens=24, **WHOLE_POOL)
    if through == "grandparent":
        start = train(model=parent, steps=1)
    elif through == "export":
        start = str(export(parent, project / "exported"))
    role = "reference" if through == "reference" else "model"
    child = train(**{role: start}, task=sums(), split_seed=1, **WHOLE_POOL)
    tested, trained = set(child.evaluations.gold), set(parent.episodes.gold)
    assert tested and len(trained) > 60 and not tested & trained
    assert any("could train on" in warning for warning in child.info["warnings"])


def test_a_run_with_nothing_left_to_be_tested_on_is_refused(project):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(30)]
    parent = train(task=write_pools(project / "first", train=rows[:20], test=rows[20:]), steps=1)
    swapped = write_pools(project / "second", train=rows[20:], test=rows[:1] + rows[2:3])
    with pytest.raises(wb.WorkbenchError, match="could train on"):
        train(model=parent, task=swapped)


def test_a_file_that_is_given_for_evaluation_is_evaluated_whole(project):
    quick = {"eval_task": sums(count=200), "max_new_tokens": 2, "eval_samples": 1, "progress": False}
    assert wb.evaluate("base", **quick).evaluations.problem_id.nunique() == 200
    assert wb.evaluate(train(steps=1), **quick).evaluations.problem_id.nunique() == 200
    assert wb.evaluate("base", **quick, eval_problems=7).evaluations.problem_id.nunique() == 7
