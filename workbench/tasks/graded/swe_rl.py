"""SWE-RL: a patch is rewarded for its likeness to the true one. Nothing is executed (arXiv 2502.18449)."""

import random
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from typing import Any

from workbench.core.problem import Problem, stable_id
from workbench.tasks.bounded import ExceededError, Worker
from workbench.tasks.checking.commitments import between_tags
from workbench.tasks.data.cells import RowError, structure_of, text_of
from workbench.tasks.data.layouts import Kind
from workbench.tasks.graded.graded import Grade, GradedTask
from workbench.tasks.graded.patches import Edit, Files, PatchError, diffs, edited, edits_in, patched
from workbench.tasks.pools import split

SECONDS = 10.0
_PATCHES = Worker("workbench.tasks.graded.patches")


def reward(files: Files, oracle: Files, response: str) -> float:
    """R = −1 without one thought and one solution whose edits apply; else the likeness of the two diffs."""
    tags = sorted(re.findall(r"</?(?:think|solution)>", response))
    if tags != ["</solution>", "</think>", "<solution>", "<think>"] or not between_tags(response, "think"):
        return -1.0
    try:
        return float(
            _PATCHES.call("likeness", files, oracle, between_tags(response, "solution"), seconds=SECONDS)
        )
    except ExceededError:
        return 0.0


def _from_row(problem: Problem, cells: Mapping[str, Any], folder: Path) -> Problem:
    files, fix = _files(cells["files"], "files"), structure_of(cells.get("answer"))
    try:
        if isinstance(fix, dict | list):
            oracle = _files(fix, "mended files")
        else:
            text = fix if isinstance(fix, str) else text_of(fix, "patch")
            oracle = edited(files, text) if "<<<<<<< SEARCH" in text else patched(files, f"{text}\n\n\n")
    except PatchError as error:
        raise RowError(f"the patch does not apply: {error}") from None
    if not diffs(files, oracle):
        raise RowError("the patch changes nothing")
    return _completed(problem, files, oracle)


def _files(cell: Any, what: str) -> dict[str, str]:
    files = structure_of(cell)
    if isinstance(files, list) and all(
        isinstance(one, dict) and {"path", "content"} <= one.keys() for one in files
    ):
        files = {one["path"]: one["content"] for one in files}
    if not isinstance(files, dict) or not all(isinstance(text, str | None) for text in files.values()):
        raise RowError(f"the {what} must map each path to its text")
    # Parquet gives every row the paths of all rows.
    return {path: text for path, text in files.items() if text is not None}


def _completed(problem: Problem, files: Files, oracle: Files) -> Problem:
    shown = "".join(f"\n### {path}\n{text.rstrip()}" for path, text in files.items())
    answer = "\n".join(f"### {path}\n{diff}" for path, diff in diffs(files, oracle).items())
    data = {**problem.data, "files": files, "oracle_files": oracle}
    return replace(problem, prompt=problem.prompt + shown, answer=answer, data=data)


class SweRl(GradedTask):
    kind = Kind(
        {
            "files": "files code_context",
            "answer": "oracle_files patched_files patch diff answer",
            "question": "problem_statement issue question prompt",
            "solution": "",
        },
        ("question", "answer", "files"),
        _from_row,
    )
    asks = (
        "Mend the code. First think inside <think></think> tags. Then give edits of this form inside "
        f"<solution></solution> tags:\n{Edit('the path', 'the lines as they are', 'the new lines')}"
    )

    def grade(self, problem: Problem, response: str) -> Grade:
        """Only the true patch counts as correct. Another that works is not known to, since nothing runs."""
        score = reward(problem.data["files"], problem.data["oracle_files"], response)
        return Grade(score == 1, score)

    def answer(self, problem: Problem, response: str) -> str:
        return "\n".join(map(str, edits_in(between_tags(response, "solution") or "")))

    def solutions(self, problem: Problem) -> list[str]:
        files, oracle = problem.data["files"], problem.data["oracle_files"]
        whole = [Edit(path, files.get(path, ""), oracle[path]) for path in diffs(files, oracle)]
        return [problem.solution or _response("mend it", *whole)]


_OPERATIONS = {"sum": "+", "difference": "-", "product": "*", "quotient": "/", "remainder": "%"}


def generate(name: str) -> SweRl:
    chooser, problems = random.Random(0), []
    verbs = ("mix", "join", "merge", "blend", "pair", "fold", "combine", "reduce")
    nouns = ("sizes", "costs", "counts", "scores", "rates", "times", "weights", "prices")
    lines = {word: f"    return a {sign} b" for word, sign in _OPERATIONS.items()}
    for verb, noun, (wanted, found) in product(verbs, nouns, permutations(_OPERATIONS, 2)):
        function = f"{verb}_{noun}"
        before, after = ({"m.py": f"def {function}(a, b):\n{lines[word]}\n"} for word in (found, wanted))
        other = chooser.choice([word for word in _OPERATIONS if word not in (wanted, found)])
        right, *misses = (
            _response("wrong operator", Edit("m.py", lines[found], line))
            for line in (lines[wanted], lines[other], f"    return b {_OPERATIONS[wanted]} a")
        )
        issue = f"{function} should return the {wanted}."
        problem = _completed(Problem("", issue, "", wanted, right, {"near_misses": misses}), before, after)
        problems.append(replace(problem, id=stable_id(problem.prompt)))
    return SweRl(name, **split(problems, 128), instruction=SweRl.asks)


def _response(thought: str, *edits: Edit) -> str:
    blocks = "\n".join(map(str, edits))
    return f"<think>{thought}</think><solution>{blocks}</solution>"
