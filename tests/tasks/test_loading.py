import pandas as pd
import pytest

import workbench as wb
from tests.helpers import ROOT, write_jsonl
from workbench.core.problem import content_key
from workbench.core.task import POOLS
from workbench.launch.settings import resolve_settings
from workbench.tasks.inputs import task_of
from workbench.tasks.loading import load_task


def rows(numbers):
    return [{"question": f"What is {n} and one more?", "answer": n + 1, "n": n} for n in numbers]


def asked(task):
    return [{problem.data["n"] for problem in getattr(task, pool)} for pool in POOLS]


@pytest.fixture
def loaded(tmp_path):
    return lambda **settings: task_of(resolve_settings({"runs_dir": tmp_path} | settings))


def test_pools_ignore_order_and_repeats_and_follow_the_split_seed(loaded):
    one, other = loaded(task=rows(range(50))), loaded(task=rows([*range(49, -1, -1), 3, 4]), seed=5)
    assert one.digest == other.digest and "2 repeated questions" in other.notes[0]
    assert list(map(len, asked(one))) == [35, 9, 6] and set.union(*asked(one)) == set(range(50))
    assert asked(loaded(task=rows(range(50)), split_seed=1))[2] != asked(one)[2]


def test_overlap_leaves_training_and_is_reported(loaded):
    spaced = [row | {"question": f" {row['question'].replace(' ', '  ')}"} for row in rows(range(40, 60))]
    task = loaded(task=rows(range(50)), eval_task=spaced)
    train, validation, test = asked(task)
    usable = set(range(50)) - asked(loaded(task=rows(range(50))))[2]
    assert test == set(range(40, 60)) and train | validation == usable - test and not train & validation
    assert sum(int(note.split()[0]) for note in task.notes) == len(usable & test) > 0


def test_a_mix_prompts_and_judges_each_problem_by_its_own_task(loaded, tmp_path):
    task = loaded(task=["countdown_easy", write_jsonl(tmp_path / "a+b.jsonl", rows(range(50)))])
    puzzle, question = task.test[:2]
    assert [one.source for one in task.held_out("test", 3)] == ["countdown_easy", "a+b"] * 3
    assert task.check(puzzle, puzzle.solution) and not task.check(puzzle, f"Answer: {puzzle.answer}")
    assert task.check(question, f"Answer: {question.answer}")
    assert "Reach the target" in task.history(puzzle)[0][1] and "Answer:" in task.history(question)[0][1]
    assert len({one.id for pool in POOLS for one in getattr(task, pool)}) == 50 + sum(
        len(getattr(load_task("countdown_easy"), pool)) for pool in POOLS
    )


def test_a_task_under_both_settings_keeps_its_held_out_problems(loaded):
    task = loaded(task=rows(range(50)), eval_task=[rows(range(50)), rows(range(90, 99))])
    assert asked(task)[2] == asked(loaded(task=rows(range(50))))[2] | set(range(90, 99))


def test_a_template_fills_in_columns_and_leaves_latex_and_json_alone(loaded):
    template = '{Question} Near {n}. \\boxed{answer} \\frac{a}{b} \\boxed{{}} {{n}} {"a": {"b": 1}}'
    task, plain = loaded(task=rows(range(9)), prompt_template=template), loaded(task=rows(range(9)))
    n = task.test[0].data["n"]
    wanted = f"What is {n} and one more? Near {n}. "
    wanted += '\\boxed{answer} \\frac{a}{b} \\boxed{} {n} {"a": {"b": 1}}'
    assert task.test[0].prompt == wanted and not task.instruction and plain.instruction
    assert asked(loaded(task=rows(range(9)), prompt_template="Q: {question}")) == asked(plain)
    assert loaded(task="arithmetic", prompt_template="{expression} =").test[0].prompt.endswith(" =")


def test_a_template_tells_apart_rows_with_one_question(loaded):
    table = [{"question": "Which?", "answer": n, "n": n} for n in range(9)]
    with pytest.raises(
        wb.WorkbenchError, match="line 2 answers '1' to the question to which line 1 answers '0'"
    ):
        loaded(task=table)
    assert set.union(*asked(loaded(task=table, prompt_template="It is {n}. {question}"))) == set(range(9))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "gsm8"}, "Did you mean 'gsm8k'"),
        ({"task": "my/rows.csv"}, "does not exist"),
        ({"task": 3}, "takes a name, a file, a table"),
        ({"task": []}, "takes a name, a file, a table"),
        ({"task": rows(range(2))}, "at least 3 distinct questions"),
        ({"task": [*rows(range(5)), "x"]}, "row 6: each row must be a dict"),
        ({"task": rows(range(5)), "prompt_template": "{question} {answer}"}, "give the answer away"),
        ({"task": rows(range(5)), "prompt_template": "{questoin}"}, "Did you mean 'question'"),
        ({"task": rows(range(5)), "prompt_template": "Solve it."}, "must hold {question}"),
        ({"task": rows(range(5)), "task_columns": {"anwser": "n"}}, "Did you mean 'answer'"),
        ({"task": [{"prompt": [{"role": "assistant", "content": "a"}], "answer": 1}]}, "must be the user's"),
        ({"task": "countdown", "split_seed": 1}, "split_seed is for your own data"),
        ({"task": "countdown", "checker": "swe_rl"}, "checker is for your own data"),
    ],
)
def test_a_mistake_is_named(loaded, settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        loaded(**settings)


def test_a_table_in_memory_is_kept_so_that_its_run_resumes(train, micro):
    run = train(task=pd.DataFrame(rows(range(30))), model=micro, max_new_tokens=4)
    assert train(task=rows(range(30)), model=micro, max_new_tokens=4).path == run.path
    assert wb.resume(run.path, steps=3).last_step == 3


@pytest.mark.parametrize("name", ["word_problems.jsonl", "shop.csv"])
def test_the_examples_are_found_from_any_folder_and_their_solutions_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problems = wb.load_problems(f"data/{name}")
    assert problems == wb.load_problems(ROOT / "data" / name) and not load_task(f"data/{name}").notes
    assert all(wb.check_answer(problem.solution, problem.answer) for problem in problems)


@pytest.mark.slow
def test_the_smoke_preset_builds_its_model_for_a_file(train):
    run = train(task="data/word_problems.jsonl")
    assert set(run.episodes.problem_id).isdisjoint(run.evaluations.problem_id)
    assert run.episodes.correct.any() and not run.episodes.correct.all()


def test_no_split_is_dropped_without_a_word(loaded, tmp_path):
    folder = tmp_path / "set"
    folder.mkdir()
    for name, numbers in {"train": range(30), "val": range(30, 35), "extra": range(35, 40)}.items():
        write_jsonl(folder / f"{name}.jsonl", rows(numbers))
    task = loaded(task=folder)
    assert asked(task)[2] == set(range(30, 35)) and "not extra" in task.notes[0]
    train, validation, _ = asked(loaded(task=folder, eval_task=rows(range(50, 55))))
    assert (train, validation) == (set(range(30)), set(range(30, 35)))


def test_two_spellings_of_a_file_are_one_source(loaded, tmp_path):
    write_jsonl(path := tmp_path / "own.jsonl", rows(range(50)))
    assert loaded(task=path, eval_task=f"{tmp_path}/./own.jsonl").digest == loaded(task=path).digest


def test_a_template_neither_shows_a_solution_nor_hides_a_question(loaded):
    with pytest.raises(wb.WorkbenchError, match="give the answer away"):
        loaded(
            task=[row | {"solution": "s"} for row in rows(range(9))], prompt_template="{question}{solution}"
        )
    plain, filled = loaded(task=rows(range(9))), loaded(task=rows(range(9)), prompt_template="Q: {question}")
    assert list(map(content_key, plain.train)) == list(map(content_key, filled.train))


def test_which_text_becomes_the_answer(capsys):
    def answer(**cells):
        return wb.load_problems([{"question": "q"} | cells])[0].answer

    assert answer(solution="18") == answer(answer="9 * 2 = 18. The answer is 18.") == "18"
    for cells in ({"explanation": "Add them."}, {"answer": None, "solution": "Add them."}):
        with pytest.raises(wb.WorkbenchError, match="there is no answer"):
            answer(**cells)
    answer(answer="Add them. " * 30)
    assert "word for word" in capsys.readouterr().err


def test_load_problems_takes_splits_lists_and_bare_prompts():
    datasets = pytest.importorskip("datasets")
    splits = datasets.DatasetDict(
        train=datasets.Dataset.from_list(rows([1])), test=datasets.Dataset.from_list(rows([2]))
    )
    assert [one.answer for one in wb.load_problems([splits, rows([3])])] == ["2", "3", "4"]
    assert wb.load_problems([{"prompt": "Sing."}], task_columns={"answer": None})[0].prompt == "Sing."


def test_numbers_and_chats_survive_their_containers(tmp_path):
    datasets, openpyxl = pytest.importorskip("datasets"), pytest.importorskip("openpyxl")
    narrow = pd.DataFrame({"question": ["q"], "answer": [0.1]}).astype({"answer": "float32"})
    narrow.to_parquet(tmp_path / "narrow.parquet")
    for source in (narrow, tmp_path / "narrow.parquet", datasets.Dataset.from_pandas(narrow)):
        assert wb.load_problems(source)[0].answer == "0.1"
    chat = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    pd.DataFrame({"prompt": [chat], "answer": [1]}).to_parquet(tmp_path / "chat.parquet")
    pd.read_parquet(tmp_path / "chat.parquet").to_csv(tmp_path / "chat.csv")
    assert wb.load_problems(tmp_path / "chat.csv")[0].history == (("system", "s"),)
    book = openpyxl.Workbook()
    for row in (["question", "answer"], ["q", 35]):
        book.active.append(row)
    book.active["B2"].number_format = '0"%"'
    book.save(tmp_path / "share.xlsx")
    assert wb.load_problems(tmp_path / "share.xlsx")[0].answer == "35%"


def test_a_cell_shifted_under_a_blank_header_is_refused(tmp_path):
    (path := tmp_path / "own.csv").write_text("question,answer,,\nq,1,,\nAdd 2, and 3,5,\n")
    with pytest.raises(wb.WorkbenchError, match="line 3: '5' is in a column without a name"):
        wb.load_problems(path)
