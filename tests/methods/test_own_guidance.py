"""Hints, critiques and variants on a user's data: from its columns, from a guide, or a clear refusal."""

import pytest

import workbench as wb
from tests.helpers import assert_same_run, write_pools
from workbench.components.guide import Guided

ROWS = [{"question": f"Make {a} from 1,{a}", "answer": f"x{a}"} for a in range(10, 50)]
pytestmark = pytest.mark.filterwarnings("ignore:Every group had equal rewards")


@pytest.fixture
def helped(train, micro):
    """The run, and what each origin read after its question. No response is ever right."""

    def helped(name, columns=None, **parameters):
        own = {"unaided_share": 0} if name in ("scaf_grpo", "nurl") else {}
        rows = [row | (columns or {}) for row in ROWS]
        run = train(name, **{"task": rows, "model": micro, "steps": 1} | own | parameters)
        first = run.episodes.query("group == 0")
        added = first.prompt.str.removeprefix(first.query("origin == 'fresh'").prompt.iloc[0])
        return run, dict(zip(first.origin[added != ""], added[added != ""], strict=True))

    return helped


@pytest.fixture
def two_problems(tmp_path):
    return write_pools(tmp_path / "task", train=ROWS[2:4], validation=ROWS[:1], test=ROWS[1:2])


@pytest.fixture
def asked(monkeypatch):
    """A guide that always says the same. This holds what it was asked."""
    requests = []

    def written(self, context, own, temperature=0.7):
        requests.extend(own)
        return [f"Idea {len(requests)}.{place}.\nIt is x12." for place in range(len(own))]

    monkeypatch.setattr(Guided, "written", written)
    return requests


@pytest.mark.parametrize(
    ("name", "needed"),
    [
        ("scaf_grpo", "a column named hints or solution, or a model as its guide"),
        ("ghpo", "a column named solution"),
        ("nurl", "a column named hints, or guide="),
        ("ladder", "a column named easier_variants, or a model as its guide"),
    ],
)
def test_a_method_names_the_column_that_it_needs_before_it_trains(helped, tmp_path, name, needed):
    with pytest.raises(wb.WorkbenchError, match=f"{name} needs .*{needed}"):
        helped(name)
    assert not list(tmp_path.glob("runs/*/run.json"))


def test_hints_come_from_a_column_of_tiers_or_from_the_lines_of_a_solution(helped):
    tiers = {"hints": {"idea": "a", "steps": ["b", "c"]}}
    expected = {"idea hint 1": "a", "steps hint 1": "b", "steps hint 2": "b\nc"}
    assert helped("scaf_grpo", tiers)[1] == {origin: f"\nHint:\n{text}" for origin, text in expected.items()}
    assert helped("nurl", tiers)[1] == {"abstract hint": "\nHint:\na"}
    worked = {"solution": "abc\ndefg"}
    assert list(helped("scaf_grpo", worked)[1].values()) == ["\nHint:\nabc", "\nHint:\nabc\ndefg"]
    assert sorted(text.rpartition(":\n")[2] for text in helped("ghpo", worked)[1].values()) == [
        "ab",
        "abc\n",
        "abc\nde",
    ]


def test_a_checker_never_sees_the_help(helped):
    run, added = helped("ghpo", {"solution": "abcd"}, checker=lambda prompt, response: "begins" in prompt)
    assert len(added) == 3 and not run.episodes.correct.any()


def test_a_hint_that_leaves_no_room_to_answer_is_passed_over(helped):
    assert list(helped("scaf_grpo", {"hints": {"short": "1", "long": "1+" * 1100}})[1]) == ["short hint 1"]


def test_a_critique_gives_the_answer_where_the_task_has_none_of_its_own(helped):
    run, added = helped("critique_grpo")
    assert added["after a critique"].endswith(f"Wrong. The answer is {run.episodes.gold[0]}.")
    assert helped("critique_grpo", critique="verdict")[1]["after a critique"].endswith("Critique: Wrong.")


def test_variants_come_from_a_column_and_never_repeat_a_held_out_question(helped):
    held_out = {"question": "Make 2 from 1,1", "answer": "2"}
    deeper = {"question": "Make 3 from 1,2", "answer": "3"}
    column = [{"question": "Make 4 from 1,3", "answer": "4", "easier_variants": [deeper]}, held_out]
    run, _ = helped("ladder", {"easier_variants": column}, eval_task=[held_out], steps=3)
    variants = run.episodes.query("variant_depth > 0")[["variant_depth", "prompt", "gold"]].drop_duplicates()
    assert sorted(map(tuple, variants.to_numpy())) == [
        (1, "Make 4 from 1,3", "4"),
        (2, "Make 3 from 1,2", "3"),
    ]


def test_a_guide_writes_a_problems_hints_once_and_knows_its_answer(helped, asked, two_problems):
    two = {"task": two_problems, "prompts_per_step": 2, "guide": "policy", "steps": 2}
    assert len(helped("scaf_grpo", **two)[1]) == len(asked) == 6
    assert all("The right answer: x1" in request for request in asked)
    run, _ = helped("nurl", **two)
    assert len(asked) == 10 and "Why: Idea 8.1." in asked[-1]
    leaked = (
        run.episodes.query("origin == 'abstract hint'").groupby("gold").prompt.first().str.contains("x12")
    )
    assert leaked.to_dict() == {"x12": False, "x13": True}
    assert "Critique: Wrong. Idea" in helped("critique_grpo", **two)[1]["after a critique"]


def test_a_guides_variants_need_a_checker_that_needs_no_answer(helped, asked):
    with pytest.raises(wb.WorkbenchError, match="takes only prompt and response"):
        helped("ladder", guide="policy")
    run, _ = helped("ladder", guide="policy", depth=1, checker=lambda prompt, response: "+" in response)
    assert run.episodes.query("variant_depth == 1").prompt.str.startswith("Idea").sum() > 0
    assert asked and not any("right answer" in request for request in asked)


@pytest.mark.parametrize("is_policy", [True, False])
def test_a_real_guides_tokens_are_in_the_budget_and_its_hints_in_the_checkpoint(
    helped, micro, two_problems, is_policy
):
    few = {"task": two_problems, "guide_tokens": 5, "eval_every": 1}
    few["guide"] = "policy" if is_policy else micro
    run, added = helped("scaf_grpo", **few)
    assert added and 6 <= run.metrics.generated_tokens[0] - run.episodes.length.sum() <= 6 * 5
    assert_same_run(wb.resume(run, steps=2), helped("scaf_grpo", **few, steps=2, fresh=True)[0])


def test_a_guide_that_is_no_model_is_refused():
    with pytest.raises(wb.WorkbenchError, match="guide cannot be 'polcy'"):
        wb.method("nurl", guide="polcy")
