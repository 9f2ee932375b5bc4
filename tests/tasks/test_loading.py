import pytest

import workbench as wb
from tests.helpers import ROOT, write_jsonl
from workbench.tasks.loading import load_task

ROWS = [
    {"question": f"What is {n} and one more?", "answer": f"{n}+1=<<{n}+1>>{n + 1}\n#### {n + 1}"}
    for n in range(30)
]


def test_a_worked_answer_gives_its_final_number_and_its_solution(tmp_path):
    problem = wb.load_problems(write_jsonl(tmp_path / "a.jsonl", ROWS))[4]
    assert (problem.prompt, problem.answer, problem.solution) == (ROWS[4]["question"], "5", ROWS[4]["answer"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_line_ends_and_blank_lines_change_nothing(tmp_path, encoding):
    path = tmp_path / "a.jsonl"
    text = '{" Problem": "Café\u2028?", "Answer": 1.10}\r\n\r\n{"prompt": "b", "answer": "007"}'
    path.write_bytes(text.encode(encoding))
    assert [(p.prompt, p.answer) for p in wb.load_problems(path)] == [("Café\u2028?", "1.10"), ("b", "007")]


def test_pools_ignore_file_order_and_repeats(tmp_path, capsys):
    one = load_task(str(write_jsonl(tmp_path / "a.jsonl", ROWS)))
    other = load_task(str(write_jsonl(tmp_path / "b.jsonl", ROWS[::-1] + ROWS[:2])))
    assert (one.train, one.validation, one.test) == (other.train, other.validation, other.test)
    assert len({*one.train, *one.validation, *one.test}) == 30
    assert "2 repeated questions" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"{", "line 2: not JSON"),
        (b"[1]", "line 2: each line must hold one JSON object"),
        (b'{"question": "a"}', "line 2: no answer"),
        (b'{"question": "a", "answer": null}', "line 2: 'answer' must be text or a number"),
        (b'{"question": "caf\xe9", "answer": 1}', "line 2: not UTF-8"),
        (b'{"question": "q", "answer": 2}', "two different answers"),
        (b"", "at least 3 distinct questions"),
    ],
)
def test_a_broken_file_is_refused_with_the_line_and_the_cause(tmp_path, line, message):
    (tmp_path / "a.jsonl").write_bytes(b'{"question": "q", "answer": 1}\n' + line)
    with pytest.raises(wb.WorkbenchError, match=message):
        load_task(str(tmp_path / "a.jsonl"))


def test_the_example_file_trains_and_its_solutions_pass(train):
    path = ROOT / "data/word_problems.jsonl"
    assert all(wb.check_answer(problem.solution, problem.answer) for problem in wb.load_problems(path))
    run = train(task=path)
    assert set(run.episodes.problem_id).isdisjoint(run.evaluations.problem_id)
    assert set(run.episodes.prompt) <= {problem.prompt for problem in wb.load_problems(path)}
