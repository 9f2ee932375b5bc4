import random

import pytest

import workbench as wb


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
