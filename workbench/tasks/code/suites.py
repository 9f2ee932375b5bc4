"""Read a problem's tests from a row in the layout of MBPP, HumanEval, APPS or open-r1.

A suite is plain JSON, so that it counts in a task's hash and fits in a checkpoint. Its `kind` is `asserts`
(Python statements), `stdin` (a script's input and output) or `calls` (a function's arguments and result).
Each of its `tests` says whether the prompt has `shown` it.
"""

import ast
import builtins
import json
import re
import symtable
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.problem import Problem
from workbench.tasks.data.cells import RowError, UnusableRowError, is_blank, structure_of, verbatim
from workbench.tasks.data.layouts import Kind

Suite = dict[str, Any]
# The key of a problem's `data` that holds its suite.
SUITE = "test_suite_as_run"
# Between the values of one example in a prompt, in characters other than spaces.
_LONGEST_GAP = 40
_NAMES = {
    "question": "prompt messages text question problem problem_statement",
    "id": "task_id problem_id id",
    "solution": "canonical_solution code solution gold_standard_solution",
    "solutions": "solutions",
    "asserts": "test_list",
    "setup": "test_setup_code test_imports",
    "check": "test",
    "entry_point": "entry_point",
    "cases": "input_output verification_info",
    "starter": "starter_code",
}


def _holds_tests(columns: Collection[str]) -> bool:
    names = set(columns)
    return (
        bool(names & {"test_list", "input_output"})
        or {"test", "entry_point"} <= names
        or "verification_info.test_cases" in names
    )


def _from_row(problem: Problem, cells: Mapping[str, Any], folder: Path) -> Problem:
    if not is_blank(cells.get("cases")):
        problem, suite = _of_cases(problem, cells)
    elif not is_blank(cells.get("asserts")):
        problem, suite = _of_asserts(problem, cells)
    elif not is_blank(cells.get("check")):
        problem, suite = _of_a_check(problem, cells)
    else:
        raise UnusableRowError("it has no tests")
    if all(test["shown"] for test in suite["tests"]):
        raise UnusableRowError("it has no test that its prompt does not show")
    code = problem.solution.strip("\r\n").rstrip()
    solution = code if "```" in code or not code else f"```python\n{code}\n```"
    return replace(problem, solution=solution, data={**problem.data, SUITE: suite})


def _of_asserts(problem: Problem, cells: Mapping[str, Any]) -> tuple[Problem, Suite]:
    """MBPP. Nothing else names the function, so the prompt shows the first assert."""
    asserts = structure_of(cells["asserts"])
    if not isinstance(asserts, list) or not all(isinstance(test, str) for test in asserts):
        raise RowError("the tests must be a list of assert statements")
    setup, prompt = _lines(structure_of(cells.get("setup"))), problem.prompt
    if not any(test.strip() in prompt for test in asserts):
        prompt = f"{prompt.rstrip()}\nIt must pass this test:\n{asserts[0].strip()}"
    tests = [{"source": test.strip(), "shown": test.strip() in prompt} for test in asserts]
    reference = _top_level(problem.solution)
    defined = {node.name for node in reference if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    # The tests may lean on the reference's imports. Its others may be of packages that are not there.
    source = "\n".join([setup, *(test.strip() for test in asserts)])
    used = _free_names(source)
    imports = [
        ast.unparse(node)
        for node in reference
        if isinstance(node, ast.Import | ast.ImportFrom)
        and any((alias.asname or alias.name.partition(".")[0]) in used for alias in node.names)
    ]
    # Built-ins and modules are the tests' own. Taken from the code, they could pass any test.
    free = _free_names("\n".join([*imports, source]))
    modules = (free & sys.stdlib_module_names) - defined
    names = sorted(free - modules - (vars(builtins).keys() - defined))
    if not names:
        raise RowError("the tests use nothing that the code would define")
    trusted = "\n".join(
        [
            *imports,
            *(f"import {name}" for name in sorted(modules)),
        ]
    )
    suite = {
        "kind": "asserts",
        "given": "",
        "trusted": trusted,
        "setup": setup,
        "names": names,
        "tests": tests,
    }
    return replace(problem, prompt=prompt), suite


def _of_a_check(problem: Problem, cells: Mapping[str, Any]) -> tuple[Problem, Suite]:
    """HumanEval. Its tests may call the prompt's helpers, and get the prompt's own, not the code's."""
    name, check = verbatim(cells.get("entry_point"), "entry point").strip(), verbatim(cells["check"], "test")
    if not name.isidentifier() or not any(getattr(node, "name", "") == "check" for node in _top_level(check)):
        raise RowError("the test must define check(candidate), and entry_point must name a function")
    given = problem.prompt if _top_level(problem.prompt) else ""
    tests = [{"source": f"{check.strip()}\ncheck({name})", "shown": False}]
    suite = {
        "kind": "asserts",
        "given": given,
        "trusted": given,
        "setup": "",
        "names": [name],
        "tests": tests,
    }
    is_a_body = problem.solution.lstrip("\r\n")[:1].isspace()
    return replace(problem, solution=given * is_a_body + problem.solution), suite


def _of_cases(problem: Problem, cells: Mapping[str, Any]) -> tuple[Problem, Suite]:
    """APPS and TACO, and open-r1's sets."""
    cases = structure_of(cells["cases"])
    if not isinstance(cases, dict):
        raise UnusableRowError("its tests cannot be read as JSON")
    if cases.get("language", "python") not in ("python", "python3"):
        raise UnusableRowError("it is for another language than Python")
    listed = cases.get("test_cases") or []
    inputs, outputs = (
        cases.get(f"{side}s") or [case.get(side) for case in listed] for side in ("input", "output")
    )
    if not inputs or len(inputs) != len(outputs):
        raise UnusableRowError("it has no tests" if not inputs else "its inputs and outputs differ in number")
    name = cases.get("fn_name") or next((case.get("fn_name") for case in listed), None)
    prompt, starter = problem.prompt.rstrip(), _lines(cells.get("starter")).strip("\r\n").rstrip()
    if name:
        if not all(isinstance(arguments, list) for arguments in inputs):
            raise UnusableRowError("a function's input is not a list of arguments")
        prompt += f"\n\nComplete this code:\n{starter}" if starter else f"\n\nName the function {name}."
        squeezed = _without_spacing(prompt)
        shown = [_shows_call(squeezed, *test) for test in zip(inputs, outputs, strict=True)]
    else:
        inputs, outputs = list(map(_lines, inputs)), list(map(_lines, outputs))
        prompt += "\n\nRead from standard input, and print to standard output." * (problem.history is None)
        words = f" {' '.join(prompt.split())} "
        shown = [
            f" {' '.join(text.split())} " in words and f" {' '.join(wanted.split())} " in words
            for text, wanted in zip(inputs, outputs, strict=True)
        ]
    tests = [
        dict(zip(("input", "output", "shown"), test, strict=True))
        for test in zip(inputs, outputs, shown, strict=True)
    ]
    solutions = structure_of(cells.get("solutions"))
    solution = problem.solution or (solutions[0] if isinstance(solutions, list) and solutions else "")
    suite = {"kind": "calls" if name else "stdin", "names": [name] * bool(name), "tests": tests}
    return replace(problem, prompt=prompt, solution=str(solution)), suite


def _shows_call(prompt: str, arguments: list[Any], result: Any) -> bool:
    """Tell whether each argument and then the result stand close together, as in `n = 2, Output: 4`."""

    def places(value: Any) -> list[tuple[int, int]]:
        text = _without_spacing(json.dumps(value, ensure_ascii=False))
        found = re.finditer(rf"(?<!\d){re.escape(text)}(?!\d)", prompt) if text in prompt else ()
        return [match.span() for match in found]

    unwrapped = result[0] if isinstance(result, list) and len(result) == 1 else result
    first, *others = [*map(places, arguments), places(unwrapped)]
    ends = {end for _, end in first}
    for spans in others:
        ends = {end for start, end in spans if not ends.isdisjoint(range(start - _LONGEST_GAP, start + 1))}
    return bool(ends)


def _lines(cell: Any) -> str:
    return (
        "\n".join(map(_lines, cell))
        if isinstance(cell, list)
        else ""
        if cell is None
        else verbatim(cell, "test")
    )


def _without_spacing(text: str) -> str:
    return re.sub(r"\s+(?!\d)|(?<!\d)\s+|['\"]", "", text).lower().replace("none", "null")


def _top_level(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _free_names(source: str) -> set[str]:
    def tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
        yield table
        for child in table.get_children():
            yield from tables(child)

    try:
        with warnings.catch_warnings(action="ignore"):
            module = symtable.symtable(source, "tests", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise RowError(f"the tests are not valid Python ({error})") from None
    bound = {name.get_name() for name in module.get_symbols() if name.is_assigned() or name.is_imported()}
    return {
        name.get_name() for table in tables(module) for name in table.get_symbols() if name.is_global()
    } - bound


CODE = Kind(_NAMES, ("question",), _from_row, _holds_tests)
