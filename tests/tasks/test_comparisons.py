"""Preference data, in each layout."""

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import write_jsonl
from workbench.core.problem import Comparison
from workbench.tasks.loading import load_task

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "The sky is"}]
BLUE, GREEN = ([{"role": "assistant", "content": colour}] for colour in ("blue.", "black."))
LAYOUTS = {
    "plain": {"prompt": "The sky is", "chosen": " blue.", "rejected": " black."},
    "plain, implicit": {"chosen": "The sky is blue.", "rejected": "The sky is black."},
    "chat": {"prompt": ASKED, "chosen": BLUE, "rejected": GREEN},
    "chat, implicit": {"chosen": ASKED + BLUE, "rejected": ASKED + GREEN},
    "chat, with the prompt twice": {
        "prompt": "The sky is",
        "chosen": ASKED + BLUE,
        "rejected": ASKED + GREEN,
    },
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_pair(tmp_path, layout, suffix):
    table, path = pd.DataFrame([LAYOUTS[layout]]), tmp_path / f"pairs.{suffix}"
    if suffix == "jsonl":
        write_jsonl(path, [LAYOUTS[layout]])
    else:
        getattr(table, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path, index=False)
    (problem,), is_chat = wb.load_problems(path), layout.startswith("chat")
    assert (problem.prompt, problem.answer) == ("The sky is", "")
    assert problem.history == ((("system", "Be brief."),) if is_chat else None)
    assert problem.comparisons == (
        Comparison(("blue.", "black.") if is_chat else (" blue.", " black."), (1, 0)),
    )


def test_a_space_stays_on_the_side_where_the_file_has_it():
    (problem,) = wb.load_problems([{"prompt": "The sky is ", "chosen": "blue.", "rejected": "black."}])
    assert (problem.prompt, problem.comparisons[0].responses) == ("The sky is ", ("blue.", "black."))


def test_scores_margins_raters_and_rankings_are_read():
    pair = LAYOUTS["plain"]
    rows = [
        pair | {"score_chosen": 8.5, "score_rejected": 6, "user_id": 7},
        pair | {"margin": 3},
        pair | {"score_chosen": 5, "score_rejected": 6},
        {"prompt": "Pick", "responses": ["a", "b", "c"], "scores": [1, 3, 2]},
    ]
    scored, with_margin, disputed, ranked = (wb.load_problems([row])[0] for row in rows)
    assert (scored.comparisons[0].ratings, scored.comparisons[0].rater) == ((2.5, 0), "7")
    assert with_margin.comparisons[0].ratings == (3, 0) and disputed.solution == " blue."
    assert ranked.comparisons == (Comparison(("a", "b", "c"), (1, 3, 2)),) and ranked.solution == "b"


def test_other_column_names_can_be_given():
    rows = [{"q": "Hi", "good": "Hello", "bad": "Go"}]
    (problem,) = wb.load_problems(rows, task_columns={"question": "q", "chosen": "good", "rejected": "bad"})
    assert problem.comparisons[0].responses == ("Hello", "Go")


def test_a_prompts_rows_stay_together_in_one_pool(tmp_path):
    rows = [{"prompt": f"Say {n % 10}", "chosen": f"yes {n}", "rejected": "no"} for n in range(30)]
    task = load_task(str(write_jsonl(tmp_path / "pairs.jsonl", rows)))
    assert (len(task.train), len(task.validation), len(task.test), task.notes, task.instruction) == (
        7,
        2,
        1,
        (),
        "",
    )
    assert {len(one.comparisons) for one in task.train + task.validation + task.test} == {3}


def test_a_table_that_compares_nothing_keeps_such_columns_as_data(tmp_path):
    (tmp_path / "shop.csv").write_text("question,answer,margin,user\nProfit?,3,12,5\n")
    (problem,) = wb.load_problems(tmp_path / "shop.csv")
    assert (problem.comparisons, problem.data["margin"], problem.data["user"]) == ((), 12, 5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Hi", "chosen": "a"}, "has no rejected among its columns"),
        ({"prompt": "Hi", "chosen": "a", "rejected": " "}, "line 1: the response rejected is empty"),
        ({"prompt": "Hi", "chosen": "a", "rejected": "a"}, "the responses are the same"),
        ({"prompt": "Hi", "chosen": BLUE, "rejected": "a"}, "some responses are text"),
        ({"prompt": "Hi", "chosen": {"text": "a"}, "rejected": "b"}, "the response chosen must be text"),
        ({"prompt": "", "chosen": "a", "rejected": "b"}, "the question is empty"),
        ({"chosen": "Yes", "rejected": "Yet"}, "do not begin with the same words"),
        ({"chosen": BLUE, "rejected": GREEN}, "no message before the assistant's"),
        ({"chosen": ASKED + BLUE, "rejected": ASKED[1:] + GREEN}, "differ only in their last message"),
        (
            {"prompt": "Hi", "chosen": "a", "rejected": "b", "margin": "wide"},
            "the margin, 'wide', is not a number",
        ),
        ({"prompt": "Hi", "responses": ["a", "b"], "scores": [1]}, "two lists of one length"),
        ({"prompt": "Hi", "responses": ["a"], "scores": [1]}, "two responses or more"),
    ],
)
def test_a_faulty_row_is_named_with_its_cause(tmp_path, row, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load_problems(write_jsonl(tmp_path / "pairs.jsonl", [row]))
