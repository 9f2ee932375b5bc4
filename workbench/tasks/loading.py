"""Tasks by name, or from a JSONL file of questions and answers."""

import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, unknown
from workbench.progress import say
from workbench.tasks.answers import marked_answer
from workbench.tasks.arithmetic import arithmetic
from workbench.tasks.countdown import countdown
from workbench.tasks.task import Problem, Task, split, stable_id

BUILT_IN: dict[str, tuple[str, Callable[[str], Task]]] = {
    "countdown": (
        "reach a target from three numbers up to 12",
        functools.partial(countdown, count=3, largest=12, largest_target=50, held_out=400),
    ),
    "countdown_easy": (
        "reach a target from two numbers up to 9",
        functools.partial(countdown, count=2, largest=9, largest_target=81, held_out=16),
    ),
    "arithmetic": ("sums, products and two-step expressions, in four levels", arithmetic),
}
FILE_INSTRUCTION = "Solve the problem briefly. End with a line of the form 'Answer: <your answer>'."
_MOST_HELD_OUT = 500
_COLUMNS = {"question": ("question", "prompt", "problem"), "answer": ("answer", "gold", "final_answer")}


def check_task(task: str) -> None:
    """Refuse a task that is neither built in nor a file, without loading it."""
    if task in BUILT_IN or Path(task).expanduser().is_file():
        return
    if Path(task).suffix or os.sep in task:
        raise WorkbenchError(f"The task file {task} does not exist (looked from {Path.cwd()}).")
    raise unknown("task", task, BUILT_IN)


def load_task(task: str) -> Task:
    check_task(task)
    if task in BUILT_IN:
        return _built_in(task)
    problems = load_problems(task)
    distinct = {problem.id: problem for problem in reversed(problems)}
    for problem in problems:
        if distinct[problem.id].answer != problem.answer:
            raise WorkbenchError(f"{task} gives two different answers to {problem.prompt[:60]!r}. Keep one.")
    if len(distinct) < len(problems):
        say(f"{task}: {len(problems) - len(distinct)} repeated questions are counted once.")
    if len(distinct) < 3:
        raise WorkbenchError(f"{task} needs at least 3 distinct questions: to train, validate and test on.")
    held_out = min(max(len(distinct) // 10, 1), _MOST_HELD_OUT)
    return Task(Path(task).stem, **split(distinct.values(), held_out), instruction=FILE_INSTRUCTION)


@functools.cache
def _built_in(name: str) -> Task:
    return BUILT_IN[name][1](name)


def load_problems(path: str | os.PathLike[str]) -> list[Problem]:
    """The problems of a JSONL file, in file order."""
    try:
        raw = Path(path).expanduser().read_bytes()
        text = raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line_number = raw.count(b"\n", 0, error.start) + 1
        raise WorkbenchError(f"{path}, line {line_number}: not UTF-8. Save the file as UTF-8.") from None
    # Not splitlines(): it also breaks at separators that JSON allows inside a string.
    lines = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1)
    problems = [_problem(line, f"{path}, line {number}") for number, line in lines if line.strip()]
    if not problems:
        raise WorkbenchError(f"{path} holds no problems.")
    return problems


def _problem(line: str, where: str) -> Problem:
    try:
        # Numbers stay as written, so that 1.10 is not retyped as 1.1.
        row = json.loads(line, parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "nested too deeply")
        raise WorkbenchError(f"{where}: not JSON ({cause}). Each line must hold one JSON object.") from None
    if not isinstance(row, dict):
        raise WorkbenchError(f"{where}: each line must hold one JSON object, with a question and an answer.")
    row = {key.strip().lower(): value for key, value in row.items()}
    question, answer = (_text(row, role, where) for role in _COLUMNS)
    solution = str(row.get("solution") or "")
    # GSM8K keeps its worked solution in the answer, which ends in "#### 18".
    if (final := marked_answer(answer)) is not None:
        if not final:
            raise WorkbenchError(f"{where}: the answer is marked, but nothing follows the marker.")
        answer, solution = final, solution or answer
    category = str(row.get("category") or "")
    return Problem(stable_id(" ".join(question.split())), question, answer, category, solution)


def _text(row: dict[str, Any], role: str, where: str) -> str:
    names = _COLUMNS[role]
    name = next((name for name in names if name in row), None)
    if name is None:
        raise WorkbenchError(f"{where}: no {role}. Name it {' or '.join(names)}; found {list(row)}.")
    if not isinstance(row[name], str) or not row[name].strip():
        raise WorkbenchError(f"{where}: {name!r} must be text or a number, not {row[name]!r:.60}.")
    return str(row[name]).strip()
