import difflib
import http.server
import json
import random
import sqlite3
import threading

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import write_jsonl
from workbench.tasks.graded import database, patches, schema_rl, swe_rl, think2sql
from workbench.tasks.loading import load_task
from workbench.tasks.names import CHECKERS

PETS = "CREATE TABLE pets(name, age); INSERT INTO pets VALUES ('a', 2), ('b', 5), ('c', 9);"


@pytest.mark.vectors("think2sql")
def test_think2sql(name, case):
    found = map(database.overlap, case["inputs"]["target_rows"], case["inputs"]["predicted_rows"])
    for values, key in zip(
        zip(*found, strict=True), ("cell_precision", "cell_recall", "tuple_cardinality"), strict=True
    ):
        assert values == pytest.approx(case["expected"][key], abs=5.1e-4)


@pytest.mark.vectors("schema_rl")
def test_schema_rl(name, case):
    grades = [
        schema_rl.graded(case["inputs"]["schema"], one, **case["params"]) for one in case["inputs"]["outputs"]
    ]
    assert [grade.score for grade in grades] == pytest.approx(case["expected"]["fine_grained"])
    assert [grade.correct for grade in grades] == case["expected"]["binary"]


@pytest.mark.vectors("swe_rl")
def test_swe_rl(name, case):
    given = case["inputs"]
    found = [swe_rl.reward(given["files"], given["oracle_files"], one) for one in given["outputs"]]
    assert found == pytest.approx(case["expected"]["rewards"])


@pytest.mark.parametrize("name", CHECKERS)
def test_a_generated_solution_earns_full_marks_and_a_near_miss_some(name):
    task = load_task(name)
    for problem in task.validation[:60]:
        assert task.grade(problem, problem.solution) == (True, 1)
        for miss in problem.data["near_misses"]:
            correct, score = task.grade(problem, miss)
            assert 0 < score <= 1 and (
                not correct or "MAX" in problem.answer or "MIN" in problem.answer or "SUM" in problem.answer
            )


def sql(gold, *queries, source=PETS):
    (problem,) = wb.load_problems([{"question": "q", "query": gold, "db": source}], checker="think2sql")
    responses = [f"<reasoning>r</reasoning>\n<answer>{query}</answer>" for query in queries]
    return wb.grade(problem, responses, task="think2sql")


def test_full_partial_credit_is_no_proof_of_a_match():
    graded = sql(
        "SELECT name, age FROM pets",
        "SELECT age, name FROM pets",
        "```sql\nSELECT * FROM pets ORDER BY 2 DESC;\n```",
    )
    assert graded.score.tolist() == pytest.approx([1, 1]) and graded.correct.tolist() == [False, True]
    assert not sql("SELECT * FROM pets ORDER BY age", "SELECT * FROM pets ORDER BY age DESC").correct[0]
    assert sql("SELECT * FROM pets WHERE 0", "-- nothing", "SELECT 1 WHERE 0").correct.tolist() == [
        False,
        True,
    ]


def test_the_format_is_exactly_a_reasoning_block_and_then_an_answer():
    good = "<reasoning>a</reasoning>\n<answer>b</answer>\n"
    bad = [f"So {good}", f"{good}Done.", good * 2, "<answer>b</answer>", good.replace("\n<", "and<")]
    assert think2sql.has_format(good) and not any(map(think2sql.has_format, bad))


def test_a_query_can_only_read_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(think2sql, "SECONDS", 0.3)
    sqlite3.connect(path := tmp_path / "pets #1?.sqlite").executescript(PETS).connection.close()
    before, endless = path.read_bytes(), "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    queries = [
        "DELETE FROM pets RETURNING *",
        "SELECT 1; DROP TABLE pets",
        "PRAGMA query_only = OFF",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        "SELECT zeroblob(900000000)",
        f"{endless} SELECT i FROM n",
        f"{endless} SELECT max(i) FROM n",
    ]
    for source in (PETS, str(path)):
        graded = sql("SELECT * FROM pets", *queries, "SELECT name, age FROM pets", source=source)
        assert graded.score.tolist() == pytest.approx([0.05] * len(queries) + [1]) and not graded.error.any()
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_gold_query_that_fails_is_an_error_and_not_a_zero():
    graded = sql("SELECT colour FROM pets", "SELECT 1")
    assert "the gold query fails" in graded.error[0] and graded.score.isna().all()


def test_spiders_layout_loads_and_a_changed_database_is_another_task(tmp_path):
    (folder := tmp_path / "database/zoo").mkdir(parents=True)
    sqlite3.connect(folder / "zoo.sqlite").executescript(PETS).connection.close()
    rows = [
        {"db_id": "zoo", "question": f"Over {n}?", "query": f"SELECT * FROM pets WHERE age > {n}"}
        for n in range(5)
    ]
    task = load_task(path := str(write_jsonl(tmp_path / "dev.json", rows)), checker="think2sql")
    problem, before = task.test[0], task.digest
    assert problem.prompt.startswith("CREATE TABLE pets") and task.check(problem, task.solutions(problem)[0])
    sqlite3.connect(folder / "zoo.sqlite").executescript("DELETE FROM pets").connection.close()
    assert load_task(path, checker="think2sql").digest != before


def test_repaired_json_is_never_valid():
    schema = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "string"}}}
    assert schema_rl.graded(schema, '{"a": 1') == (False, pytest.approx(0.3))
    assert schema_rl.graded(schema, '{"a": 1 "b": "x"}') == (False, pytest.approx(0.3 * 8 / 17))
    assert schema_rl.graded(schema, '{"a": 1 "b": 2}') == (False, pytest.approx(0.3 * 8 / 15 * 11 / 14))
    assert {schema_rl.graded(schema, text) for text in ('{"a": NaN}', "{", "", "[" * 10**5)} == {(False, 0)}


def test_no_reference_is_fetched():
    asked = []

    class Recording(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Recording) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(wb.WorkbenchError, match=r"row 1: the schema refers to http.*Nothing is fetched"):
            wb.load_problems([{"schema": {"$ref": f"{address}/a"}}], checker="schema_rl")
        with pytest.raises(wb.WorkbenchError, match="which is outside it"):
            schema_rl.graded({"$id": f"{address}/a", "$ref": "b"}, "1")
        server.shutdown()
    assert not asked and schema_rl.graded({"$ref": "#/$defs/n", "$defs": {"n": {"const": 1}}}, "1").correct


def test_a_pattern_that_backtracks_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr(schema_rl, "SECONDS", 0.2)
    assert schema_rl.graded({"pattern": "^(a+)+$"}, json.dumps("a" * 60 + "b")) == (False, 0)


def test_any_unified_diff_applies():
    chooser = random.Random(0)
    for _ in range(300):
        old, new = (
            [chooser.choice(["a", "b", "", "-- c", "++ d"]) for _ in range(chooser.randrange(25))]
            for _ in "ab"
        )
        diff = "\n".join(
            difflib.unified_diff(old, new, "a/m.py", "b/m.py", lineterm="", n=chooser.randrange(4))
        )
        before = {"m.py": "".join(f"{line}\n" for line in old)}
        assert (before | patches.patched(before, diff))["m.py"] == "".join(f"{line}\n" for line in new)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_users_patches_and_schemas_load_from_a_table(tmp_path, suffix):
    rows = [
        {
            "issue": f"It gives {n}.",
            "files": {f"m{n}.py": f"x = {n}\n\n"},
            "schema": json.dumps({"const": n}),
            "example": n,
        }
        | {"patch": f"--- a/m{n}.py\n+++ b/m{n}.py\n@@ -1,2 +1,2 @@\n-x = {n}\n+x = 99\n \n"}
        for n in range(5)
    ]
    getattr(pd.DataFrame(rows), f"to_{suffix}")(path := tmp_path / f"a.{suffix}")
    for checker in ("swe_rl", "schema_rl"):
        task = load_task(str(path), checker=checker, columns={"ignore": "*"})
        one, other = task.train[:2]
        assert task.check(one, task.solutions(one)[0]) and not task.check(one, task.solutions(other)[0])


def test_edits_that_multiply_a_file_are_refused():
    edits = [patches.Edit("m.py", "a", "\n".join("a" * 100))] * 9
    assert patches.likeness({"m.py": "a"}, {"m.py": "b"}, "\n".join(map(str, edits))) == -1
