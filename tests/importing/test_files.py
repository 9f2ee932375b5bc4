import json

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import python, write_jsonl
from workbench.interop.importing.run import Request, import_run

GROUPS = [
    {"question": '1 + 1,\n"café"?', "responses": ["Answer: 2", "Answer: 3", "\\boxed{2}"], "answer": "2"},
    {"question": "Bond?", "responses": ["Answer: 007", "NA", ""], "answer": "007"},
]
ROWS = [
    {"question": one["question"], "response": text, "answer": one["answer"]}
    for one in GROUPS
    for text in one["responses"]
]
CORRECT = [True, False, True, True, False, False]


@pytest.fixture
def imported(tmp_path):
    def imported(rows, name="generations.jsonl", **options):
        path = tmp_path / name
        if isinstance(rows, str | bytes):
            path.write_bytes(rows if isinstance(rows, bytes) else rows.encode())
        elif path.suffix == ".parquet":
            pd.DataFrame(rows).to_parquet(path)
        elif path.suffix == ".csv":
            pd.DataFrame(rows).to_csv(path, index=False)
        else:
            write_jsonl(path, rows)
        return import_run(Request(path, **options), tmp_path / "runs")

    return imported


def assert_is_the_example(run):
    table = run.evaluations
    assert table[["prompt", "response", "gold"]].to_numpy().tolist() == [list(row.values()) for row in ROWS]
    assert table.correct.tolist() == CORRECT and table["sample"].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("rows", [ROWS, GROUPS], ids=["a row per sample", "a list per row"])
def test_every_format_and_layout_gives_the_same_run(imported, rows, suffix):
    assert_is_the_example(imported(rows, f"generations.{suffix}"))


@pytest.mark.parametrize(
    "names", [("Prompt", "Completion", "gold"), ("problem", "output", "GT"), (" input ", "generation", "gts")]
)
def test_the_usual_column_names(imported, names):
    assert_is_the_example(imported([dict(zip(names, row.values(), strict=True)) for row in ROWS]))


def test_named_nested_and_chat_columns(imported):
    rows = [
        {
            "asked": [{"role": "user", "content": row["question"]}],
            "said": [{"role": "assistant", "content": [{"type": "text", "text": row["response"]}]}],
            "reward_model": {"ground_truth": row["answer"]},
            "answer": "what the model answered",
        }
        for row in ROWS
    ]
    assert_is_the_example(imported(rows, columns={"prompt": "Asked", "response": "said"}))


TABLE = pd.DataFrame(ROWS)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", TABLE.to_csv(index=False).encode("utf-8-sig")),
        ("a.csv", TABLE.to_csv(index=False, sep="\t").encode("utf-16")),
        ("a.CSV", "sep=;\r\n" + TABLE.to_csv(index=False, sep=";", lineterminator="\r\n") + ";;\r\n"),
        ("a.csv", 'My "best" run,,\n\n' + TABLE.to_csv()),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.jsonl", "\r\n\r\n".join(json.dumps(row, indent=1) for row in ROWS)),
    ],
)
def test_a_file_as_people_save_it(imported, name, contents):
    assert_is_the_example(imported(contents, name))


@pytest.mark.parametrize(
    "verdicts", [[False, True] * 3, [0, 1] * 3, [-1.0, 1.0] * 3, ["FALSE", "yes"] * 3, [0.1, 1] * 3]
)
@pytest.mark.parametrize("column", ["correct", "score"])
def test_given_verdicts_are_kept_even_where_grading_disagrees(imported, verdicts, column):
    run = imported([row | {column: verdict} for row, verdict in zip(ROWS, verdicts, strict=True)])
    assert run.evaluations.correct.tolist() == [False, True] * 3


def test_verdicts_may_be_listed_or_stand_beside_each_sample(imported):
    listed = [one | {"score": [0, 0, 1]} for one in GROUPS]
    beside = [{"problem": "p", "samples": [{"text": "a", "correct": False}, {"text": "b", "correct": True}]}]
    assert imported(listed, "a.csv").evaluations.correct.tolist() == [False, False, True] * 2
    assert imported(beside).evaluations[["response", "correct"]].to_numpy().tolist() == [
        ["a", False],
        ["b", True],
    ]


def test_a_missing_verdict_is_graded_or_else_counted(imported):
    rows = [ROWS[0] | {"correct": None}, ROWS[0] | {"correct": False}, ROWS[0] | {"answer": None}]
    run = imported([*rows, ROWS[0] | {"finish_reason": "length"}])
    assert run.evaluations.correct.tolist() == [True, False, False, False]
    assert "1 sample counted as wrong" in run.info["origin"]["verdicts"] and run.evaluations.error[2]


def test_a_score_out_of_ten_needs_a_pass_mark(imported):
    rows = [row | {"score": score} for score, row in enumerate(ROWS)]
    with pytest.raises(wb.WorkbenchError, match=r"line 6: score is 5.*--pass-score"):
        imported(rows)
    rows = [row | {"acc": True} for row in rows]
    assert imported(rows, pass_score=4).evaluations.correct.tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.jsonl", "", "holds no rows"),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n\n{"question": "cut', "line 3: not JSON"),
        ("a.jsonl", "[" * 100_000, "levels of nesting"),
        ("a.jsonl", "7", "must be a JSON object"),
        ("a.jsonl", b'{"question": "caf\x81"}', "line 1: not text in UTF-8"),
        ("a.jsonl", [{"question": "q", "text": "r"}], "no response. Name its column with --response"),
        ("a.jsonl", [ROWS[0], {"question": "q"}], "line 2: no response, which other rows have"),
        ("a.jsonl", [ROWS[0] | {"question": " "}], "line 1: question must be some text"),
        ("a.jsonl", [{"question": "q", "response": "r"}], "no verdict, and no gold answer"),
        ("a.jsonl", [ROWS[0] | {"answer": ["2", "2.0"]}], "grading needs one answer"),
        ("a.jsonl", [{"question": "q", "sample": 0, "said": "r", "answer": 1}], "no response"),
        ("a.jsonl", [GROUPS[0] | {"correct": [True]}], "must be a list of 3"),
        ("a.jsonl", [GROUPS[0] | {"responses": []}], "is an empty list"),
        ("a.jsonl", [ROWS[0] | {"correct": "perhaps"}], "correct must be true, false or a number"),
        ("a.jsonl", [ROWS[0] | {"step": 1.5}], "step must be a whole number"),
        ("a.csv", "question,response,answer\nq,a, b,2\n", "line 2: 4 cells, but the header has 3"),
        ("a.csv", 'question,response,answer\nq,"open,2\nq,r,2\n', "line 2: not CSV"),
        ("a.csv", "question,response,Response\nq,a,b\n", "2 columns named 'response'"),
        ("a.parquet", "text", "not a Parquet file"),
        ("a.pkl", "text", "not one of the kinds"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_leaves_no_run(imported, tmp_path, name, contents, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        imported(contents, name)
    assert not (tmp_path / "runs").exists()


def test_pass_at_k_the_browser_and_the_report_work_and_invent_nothing(imported, tmp_path):
    run = imported(GROUPS)
    results = wb.compare(run).set_index("metric")["mean"]
    assert run.info["origin"]["verdicts"].endswith("1 sample empty.")
    assert results.to_dict() == {"pass@1": 0.5, "pass@3": 1} and imported(GROUPS).path == run.path
    assert "solves 50.0% at k = 1 and 100.0% at k = 3" in repr(wb.views.pass_at_k(run))
    rollouts = wb.views.credit(run).ask("group", 0, 0, 0)["rollouts"]
    assert ["".join(one["tokens"]) for one in rollouts] == GROUPS[0]["responses"]
    assert (
        "untrained"
        not in wb.views.report(run, tmp_path / "a.html", tables=tmp_path).with_name("results.md").read_text()
    )
    assert "1 run in" in repr(wb.explore(tmp_path / "runs"))


def test_imports_are_seeds_only_if_told_so_and_other_models_stand_apart(imported):
    wrong = [row | {"correct": False} for row in ROWS]
    assert len(set(wb.compare([imported(ROWS), imported(wrong)]).method)) == 2
    (row,) = (
        wb.compare([imported(ROWS, seed=0), imported(wrong, seed=1)]).query("metric == 'pass@1'").itertuples()
    )
    assert (row.seeds, row.mean) == (2, 0.25)
    with pytest.raises(wb.WorkbenchError, match="differ in model"):
        wb.compare([imported(ROWS, model="a"), imported(ROWS, model="b")])


def test_uneven_samples_give_pass_at_the_least(imported):
    run = imported(ROWS[:-1])
    assert wb.compare(run).set_index("metric")["mean"].to_dict() == pytest.approx(
        {"pass@1": 7 / 12, "pass@2": 1}
    )
    assert "from 2 to 3 samples" in run.info["warnings"][0]


def test_more_samples_at_a_later_step_are_no_gain(imported):
    rows = [
        {"prompt": f"p{problem}", "output": "x", "step": step, "correct": sample % 2 == 0 and problem > 0}
        for step, count in ((0, 2), (10, 40))
        for problem in range(4)
        for sample in range(count)
    ]
    run = imported(rows)
    assert wb.compare(run).query("metric == 'pass@2'")["mean"].tolist() == pytest.approx(
        [0.75, 0.75 * wb.pass_at_k(40, 20, 2)]
    )
    assert "not held-out results" in run.info["warnings"][0] and "at k = 2 " in repr(wb.views.pass_at_k(run))


def test_files_that_swap_roles_are_another_import(tmp_path):
    a, b = (
        write_jsonl(tmp_path / f"{name}.jsonl", rows) for name, rows in (("a", ROWS[:3]), ("b", ROWS[3:]))
    )
    runs = [
        import_run(Request(one, name="x", evaluations=other), tmp_path / "runs")
        for one, other in ((a, b), (b, a))
    ]
    assert [run.evaluations.gold[0] for run in runs] == ["007", "2"]


@pytest.mark.parametrize("probe", ["resume", "fork", "audit", "what_if", "sample", "evaluate"])
def test_what_needs_a_model_says_that_an_import_has_none(imported, probe):
    with pytest.raises(wb.WorkbenchError, match="was imported"):
        getattr(wb, probe)(imported(ROWS))


@pytest.mark.slow
def test_the_command_needs_no_torch_and_ends_with_the_folder(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ROWS)
    command = ["-m", "workbench", "import", "a.jsonl", "--name", "../theirs", "--runs-dir", "here"]
    done = python("-X", "importtime", *command, cwd=tmp_path)
    run = wb.load_run(done.stdout.splitlines()[-1])
    assert (run.name, run.path.parent) == ("../theirs", tmp_path / "here") and " torch" not in done.stderr


@pytest.mark.parametrize("column", ["prompt", "context", "choices"])
def test_rows_with_one_question_are_told_apart_by_the_rest_of_it(imported, column):
    rows = [
        {"question": "How many apples?", column: f"A box has {n}.", "gold": str(n), "response": "3"}
        for n in (3, 4, 5, 6)
    ]
    solved = imported(rows * 2).evaluations.groupby("problem_id").correct
    assert solved.size().tolist() == [2] * 4 and solved.any().mean() == 0.25


def test_beside_a_gold_answer_the_column_answer_is_what_the_model_said(imported):
    rows = [{"question": f"{n} + 1?", "response": "Answer: 4", "answer": "4"} for n in (3, 4)]
    named = [row | {"gold_answer": gold} for row, gold in zip(rows, "45", strict=True)]
    assert imported(named).evaluations.correct.tolist() == [True, False]
    with pytest.raises(wb.WorkbenchError, match=r"answer or in my_truth\. Name it with --answer"):
        imported([row | {"my_truth": "5"} for row in rows])
