import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import python
from workbench.tasks.bounded import ExceededError, Worker
from workbench.tasks.checked import CheckedTask
from workbench.tasks.checking.answers import final_answer

# These files are model-labelled.
CASES = [
    json.loads(line)
    for name in ("answer_cases.jsonl", "answer_kinds.jsonl", "answer_faults.jsonl")
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
]


@pytest.mark.parametrize("kind", sorted({case["kind"] for case in CASES}))
def test_each_kind_of_case_is_judged_as_labelled(kind):
    own = [case for case in CASES if case["kind"] == kind]
    assert not [
        case for case in own if wb.check_answer(case["response"], case["gold"]) is not case["correct"]
    ]


def test_threads_give_the_same_verdicts():
    pairs = [(f"\\boxed{{\\sqrt{{{2 * n * n}}}}}", f"{n + n % 2}\\sqrt{{2}}") for n in range(2, 26)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(wb.check_answer, *zip(*pairs, strict=True))) == [True, False] * 12


@pytest.mark.parametrize(
    "bomb", ["9^{9^{9^{9}}}", "(10^{9})!", "(x+y+z+1)^{900}", "\\binom{10^{12}}{10^{11}}"]
)
def test_an_answer_that_would_hang_is_wrong_and_the_next_check_works(bomb):
    assert not wb.check_answer(f"\\boxed{{{bomb}}}", "x+3")
    assert wb.check_answer(f"\\boxed{{(x+1)^2+{len(bomb)}}}", f"x^2+2x+{1 + len(bomb)}")


def test_the_limit_holds_inside_compiled_code_and_waiting_does_not_count():
    with pytest.raises(ExceededError):
        Worker("math").call("factorial", 10**9, seconds=0.1)
    sleeper = Worker("time")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: sleeper.call("sleep", 0.15, seconds=0.1), range(4))) == [None] * 4


def test_no_answer_is_compiled_as_python():
    program = """
import sys
from workbench.tasks.checking.symbolic import equivalent
compiled = []
sys.addaudithook(lambda event, arguments: event == "compile" and compiled.append(repr(arguments[0])))
for text in ("7301.5", "\\\\frac{7301}{x}", "print(7301)", "x_{7301}+1", "|7301|", "7301\\\\%"):
    equivalent(text, "x+1")
eval("7301 + 0")
print(sum("7301" in source for source in compiled))
"""
    assert python("-c", program, cold=True).stdout.split() == ["1"]


def test_a_task_gives_nothing_for_copying_the_question():
    task, problem = CheckedTask("", (), (), ()), wb.Problem("", "Evaluate $\\sqrt{16} + 3$.", "7")
    assert not task.check(problem, "\\boxed{\\sqrt{16}+3}") and task.check(problem, "\\boxed{7}")


def test_a_committed_number_passes_after_any_working_and_no_other_number_does():
    chooser = random.Random(0)
    marks = [
        "\\boxed{%s}",
        "#### %s",
        "<answer>%s</answer>",
        "The answer is %s.",
        "Answer: %s",
        "A: %s",
        "So it is %s.",
    ]
    for _ in range(1500):
        gold, other = chooser.sample(range(-2000, 2000), 2)
        working = [
            f"{other} + 1 = {other + 1}.",
            f"<think>\\boxed{{{other}}}</think>",
            f"First, take {other} eggs.",
            "**Step**",
        ]
        spelt = chooser.choice([f"{gold}", f"{gold:,}", f"{gold}.00", f"**{gold}**", f"${gold}$"])
        response = "\n".join([*chooser.sample(working, chooser.randrange(4)), chooser.choice(marks) % spelt])
        assert wb.check_answer(response, str(gold)) and final_answer(response, "0") == str(gold), response
        assert not any(
            wb.check_answer(response, str(wrong)) for wrong in {other, -gold, gold * 10} - {gold}
        ), response
        assert not wb.check_answer(f"<think>{response.replace('</think>', '')}", str(gold))


def test_no_mutation_of_a_case_makes_the_checker_raise():
    chooser = random.Random(0)
    for _ in range(1500):
        one, other = chooser.sample(CASES, 2)
        cut, start = (chooser.randrange(len(case["response"]) + 1) for case in (one, other))
        response = one["response"][:cut] + other["response"][start:]
        assert not wb.check_answer(response, "zebra crossing")
        assert isinstance(final_answer(response, chooser.choice([one["gold"], response])), str)


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("So \\boxed{1,234} in all.", "1234"),
        ("\\boxed{\\$18.00}", "18"),
        ("\\boxed{\\boxed{14}}", "14"),
        ("\\boxed{10} was wrong.\nThe final answer is \\boxed{12}.", "12"),
        ("3 + 4 = 7\n#### 7", "7"),
        ("<answer> 0.75 </answer>", "\\frac{3}{4}"),
        ("Final Answer: **73**", "73"),
        ("The answer is −12.", "-12"),
        ("The answer is:\n\n42", "42"),
        ("12 + 7 = 19", "19"),
        ("#### Step 1\nadd\nSo it is 7.", "7"),
        ("Answer: 18\nThe answer is correct.", "18"),
        ("The answer is 7.5. She sold 48 in April.", "7.5"),
        ("The sum of 12 and 7 is 19.", "19"),
        ("She has 5 apples left.", "5"),
        ("Answer: Paris.", "paris"),
        ("<think>Perhaps 4.</think>\nThe answer is 5.", "5"),
        ("Perhaps 4.</think>\nThe answer is 5.", "5"),
    ],
)
def test_a_committed_right_answer_passes(response, gold):
    assert wb.check_answer(response, gold) is True


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("", "0"),
        ("\\boxed{}", "0"),
        ("The answer is 15.", "5"),
        ("The answer is 1,250.", "250"),
        ("The answer is -5.", "5"),
        ("The answer is 17 or 19.", "19"),
        ("The answer is not 19.", "19"),
        ("1, 2, 3, 4, 5", "5"),
        ("\\boxed{3} \\boxed{5}", "5"),
        ("\\boxed{3 \\text{ million}}", "3"),
        ("\\boxed{\\sqrt{4}}", "4"),
        ("\\boxed{9^{9^{9^{9}}}}", "9"),
        ("Is it 5?", "5"),
        ("#### Step 1\nadd\n#### Step 2\nSo it is 7.", "2"),
        ("The answer is 17. Or 19.", "17"),
        ("Answer: 1/0", "1"),
        ("<think>It must be \\boxed{18}, so", "18"),
        ("<think>\\boxed{9}</think>The answer is 11.", "9"),
        ("Answer: " + "9" * 10_000, "9"),
    ],
)
def test_anything_else_fails(response, gold):
    assert wb.check_answer(response, gold) is False


def test_any_text_without_the_gold_digit_is_judged_wrong_and_never_raises():
    pieces = [
        "\\boxed{",
        "}",
        "{",
        "1",
        "0",
        "/",
        ".",
        ",",
        "-",
        "=",
        " ",
        "\n",
        "####",
        "answer is",
        "</think>",
        "٣",
    ]
    chooser = random.Random(0)
    for _ in range(3000):
        assert not wb.check_answer("".join(chooser.choices(pieces, k=chooser.randrange(12))), "7777777")
