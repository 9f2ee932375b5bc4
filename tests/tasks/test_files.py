"""A file as people really save it gives the same problems as a clean one."""

import csv
import datetime
import io
import json

import openpyxl
import pandas as pd
import pytest

import workbench as wb
from tests.helpers import write_jsonl
from workbench.tasks.datafiles import table as limits

PAIRS = [
    ("Café, “two” lines:\nwhich agent?", "007"),
    ('Half; or "50%"?', "1/2"),
    ("Sodium?", "NA"),
    ("Python's null?", "None"),
    ("A thousand?", "1e3"),
    ("Eggs?", "18"),
    ("Version?", "1.10"),
]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]


def delimited(delimiter=",", end="\n", header=("question", "answer"), gap=()):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [header, *PAIRS[:3], *gap, *PAIRS[3:]]
    )
    return text.getvalue().replace("\n", end)


def read(path, **options):
    return [(one.prompt, one.answer) for one in wb.load_problems(path, **options)]


def workbook(path, *rows, formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, style in (formats or {}).items():
        book.active[cell].number_format = style
    book.save(path)
    return path


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
TEXTS = {
    "clean.csv": delimited(),
    "crlf.csv": delimited(end="\r\n"),
    "semicolons.csv": delimited(";"),
    "declared.csv": "sep=|\r\n" + delimited("|"),
    "titled.csv": 'Quiz "one", final\n,\n\n' + delimited(),
    "blank rows.csv": delimited(gap=[(), ("", ""), (" ", "")]) + ",\n\n",
    "padded.CSV": delimited(header=("QUESTION ", " Final Answer")),
    "tabs.tsv": delimited("\t"),
    "tabs.csv": delimited("\t"),
    "clean.jsonl": LINES,
    "crlf.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "array.json": json.dumps(ROWS),
    "lines.json": LINES,
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": pd.DataFrame(ROWS).to_json(),
    "numbers.jsonl": LINES.replace('"18"', "18").replace('"1.10"', "1.10").replace('"1e3"', "1e3"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TEXTS)
def test_every_way_of_saving_text_gives_the_same_problems(tmp_path, name, encoding):
    (tmp_path / name).write_bytes(TEXTS[name].encode(encoding))
    assert read(tmp_path / name) == PAIRS
    assert [one.id for one in wb.load_problems(tmp_path / name)] == [one.id for one in wb.load_problems(ROWS)]


@pytest.mark.parametrize(
    ("text", "encoding"), [("Café", "cp1252"), ("Вопрос", "cp1251"), ("質問", "shift_jis")]
)
def test_an_encoding_that_would_have_to_be_guessed_is_refused(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(f"question,answer\nOne?,1\n{text}?,2\n".encode(encoding))
    with pytest.raises(wb.WorkbenchError, match=r"a\.csv, line 3: not text in UTF-8.*CSV UTF-8"):
        read(tmp_path / "a.csv")


def test_parquet_workbooks_and_tables_in_memory_give_them_too(tmp_path):
    import datasets

    pd.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    book = workbook(tmp_path / "a.xlsx", ["Quiz"], [], [" Question", "ANSWER"], *PAIRS[:2], [], *PAIRS[2:])
    tables = [pd.DataFrame(ROWS), datasets.Dataset.from_list(ROWS), ROWS, wb.load_problems(ROWS)]
    assert all(read(source) == PAIRS for source in [tmp_path / "a.parquet", book, *tables])


def test_a_number_is_read_as_its_author_sees_it(tmp_path):
    rows = [["a", 18.0], ["b", 0.1 + 0.2], ["c", 7], ["d", 0.35]]
    book = workbook(tmp_path / "a.xlsx", ["question", "answer"], *rows, formats={"B4": "000", "B5": "0%"})
    assert [answer for _, answer in read(book)] == ["18", "0.3", "007", "35%"]
    (frame := pd.DataFrame({"question": ["a", "b"], "answer": [18.0, 2.5]})).to_parquet(
        tmp_path / "a.parquet"
    )
    assert read(frame) == read(tmp_path / "a.parquet") == [("a", "18"), ("b", "2.5")]


def test_a_fraction_that_a_spreadsheet_made_a_date_is_refused(tmp_path):
    rows = ["question", "answer"], ["Half?", datetime.datetime(2026, 1, 2)]
    with pytest.raises(wb.WorkbenchError, match=r"a\.xlsx, sheet Sheet, row 2: .*turned into a date"):
        read(workbook(tmp_path / "a.xlsx", *rows, formats={"B2": "d-mmm"}))


def test_a_workbook_with_two_tables_needs_its_sheet_named(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", ["question", "answer"], ["a", 1]))
    other = book.create_sheet("Hard")
    other.append(["question", "answer"]), other.append(["b", 2]), book.save(path)
    with pytest.raises(wb.WorkbenchError, match="has rows on 2 sheets"):
        read(path)
    assert read(f"{path}:Hard") == [("b", "2")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", LINES + "{\n", "line 8: not JSON"),
        ("a.jsonl", LINES + "3", "line 8: each row must be a JSON object"),
        ("a.jsonl", LINES + '{"question": "a"}', "line 8 has no answer"),
        ("a.jsonl", LINES + '{"question": "a", "answer": null}', "line 8: there is no answer"),
        ("a.jsonl", LINES + '{"question": " ", "answer": 1}', "line 8: the question is empty"),
        ("a.jsonl", LINES + '{"question": "a", "answer": [1, 2]}', "line 8: the answer is a list"),
        ("a.jsonl", LINES + '{"question": "a", "answer": "1+1\\n####"}', "line 8: the answer is marked"),
        ("a.jsonl", '{"question": "a", "answer": 1, "answer": 2}', "line 1: 'answer' is given twice"),
        ("a.jsonl", '{"question": "a", "answer": 1, "Answer": 2}', "two columns named 'answer'"),
        (
            "a.jsonl",
            '{"question": "a", "answer": 1, "x": ' + "[" * 99 + "]" * 99 + "}",
            "64 levels of nesting",
        ),
        ("a.json", json.dumps(ROWS)[:-1], "line 1: not JSON .* at the end"),
        ("a.csv", "question,answer\na,1\nb, or c,2\n", "line 3: 3 cells, but the header has 2"),
        ("a.csv", 'question,answer\n"a\nb",1\n"c,2\nd,3\n', "line 4: not CSV"),
        ("a.csv", "question,answer\na,\nb,\n", "line 2: there is no answer. 2 rows have faults"),
        ("a.csv", "question,answer,Answer\na,1,2\n", "2 columns named 'answer'"),
        ("a.csv", "Frage,Antwort\na,1\n", r"no question among its columns \['Frage', 'Antwort'\]"),
        ("a.csv", "question,answer\n", "holds no rows"),
        ("a.parquet", LINES, "not a Parquet file"),
        ("a.xlsx", LINES, "not an xlsx workbook"),
        ("a.txt", LINES, "not one of the kinds"),
    ],
)
def test_a_broken_file_is_refused_with_its_name_its_row_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(wb.WorkbenchError, match=f"{name}.*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 50), ("MOST_ROWS", 3), ("LONGEST_ROW", 30)])
def test_each_reader_keeps_each_limit(tmp_path, monkeypatch, suffix, limit, value):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    workbook(tmp_path / "a.xlsx", ["question", "answer"], *PAIRS), write_jsonl(tmp_path / "a.jsonl", ROWS)
    (tmp_path / "a.csv").write_text(delimited(), encoding="utf-8")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(wb.WorkbenchError, match=f"more than {value} .*which is the limit"):
        read(tmp_path / f"a.{suffix}")


def test_columns_may_be_named_and_the_optional_ones_are_kept(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        'ID;Frage;Antwort;Topic;Hints;n;zip\nq1;a;2,5;sums;["x", "y"];3;007\n'
    )
    (problem,) = wb.load_problems(path, task_columns={"question": "frage", "answer": "Antwort"})
    assert (problem.id, problem.prompt, problem.category, problem.hints) == (
        "q1",
        "a",
        "sums",
        {"given": ("x", "y")},
    )
    assert (problem.data["n"], problem.data["zip"]) == (3, "007")
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'Frage'"):
        read(path, task_columns={"question": "Frag"})


def test_what_is_assumed_is_said(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("id;question;gold;answer\n1;Half?;2;1\n1;Total;3;3\n")
    read(path)
    said = capsys.readouterr().err
    assert all(part in said for part in ("not from 'answer'", "looks like a total", "ids are blank or"))


def test_the_layouts_of_gsm8k_math_verl_and_chat_logs_work_as_they_are(tmp_path):
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "q"}
    verl = {"prompt": [system, user], "reward_model": {"style": "rule", "ground_truth": "18"}}
    verl |= {"data_source": "sums", "extra_info": {"question": "other", "answer": "other"}}
    pd.DataFrame([verl]).to_parquet(tmp_path / "verl.parquet")
    pd.DataFrame([verl]).to_csv(tmp_path / "verl.csv")
    sources = [
        [{"question": "q", "answer": "9*2=<<9*2=18>>18\n#### 18"}],
        [{"problem": "q", "solution": "So $\\boxed{18}$.", "level": "Level 1", "type": "Algebra"}],
        [{"messages": [user, {"role": "assistant", "content": "So \\boxed{18}."}]}],
        tmp_path / "verl.parquet",
        pd.read_parquet(tmp_path / "verl.parquet"),
        tmp_path / "verl.csv",
    ]
    problems = [wb.load_problems(source)[0] for source in sources]
    assert {(one.prompt, one.answer) for one in problems} == {("q", "18")}
    assert (
        all(wb.check_answer(one.solution, "18") for one in problems[:3]) and problems[1].category == "Algebra"
    )
    assert [one.history for one in problems] == [None, None, (), *[(("system", "Be brief."),)] * 3]
