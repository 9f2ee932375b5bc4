"""Write functions.jsonl: one-line functions in MBPP's layout, each with a constant of its own."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

NUMBERS, LISTS = [3, 14, 0, -8, 25], [[1, 12, 5], [7, 2, 30, 9], [], [4, 4, -6, 18], [11]]
WORDS = ["planetarium", "ox", "workbench", "", "reinforcement learning"]
# The function's name, its parameter, what it returns, its body, its inputs, and the same in Python.
Template = tuple[str, str, str, str, list[Any], Callable[[Any, int], Any]]
TEMPLATES: list[Template] = [
    ("shift", "n", "n plus {k}", "n + {k}", NUMBERS, lambda n, k: n + k),
    ("scale", "n", "n times {k}, less 1", "n * {k} - 1", NUMBERS, lambda n, k: n * k - 1),
    ("rest", "n", "the remainder of n divided by {k}", "n % {k}", NUMBERS, lambda n, k: n % k),
    ("cap", "n", "n, but at most {k}", "min(n, {k})", NUMBERS, min),
    ("total", "xs", "the sum of xs, plus {k}", "sum(xs) + {k}", LISTS, lambda xs, k: sum(xs) + k),
    (
        "above",
        "xs",
        "the items of xs that are above {k}",
        "[x for x in xs if x > {k}]",
        LISTS,
        lambda xs, k: [x for x in xs if x > k],
    ),
    (
        "times",
        "xs",
        "each item of xs times {k}",
        "[x * {k} for x in xs]",
        LISTS,
        lambda xs, k: [x * k for x in xs],
    ),
    ("head", "s", "the first {k} characters of s", "s[:{k}]", WORDS, lambda s, k: s[:k]),
]

with Path(__file__).with_name("functions.jsonl").open("w", encoding="utf-8") as file:
    for name, parameter, result, body, inputs, function in TEMPLATES:
        for k in range(2, 17):
            row = {
                "task_id": f"{name}-{k}",
                "category": name,
                "text": f"Write a Python function {name}({parameter}) that returns {result.format(k=k)}.",
                "code": f"def {name}({parameter}):\n    return {body.format(k=k)}",
                "test_list": [f"assert {name}({value!r}) == {function(value, k)!r}" for value in inputs],
            }
            print(json.dumps(row), file=file)
