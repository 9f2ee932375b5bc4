"""Run a response's code against a suite. Verdicts are reached where the code cannot reach."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import takewhile
from textwrap import dedent
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.privacy import QUOTING
from workbench.tasks.checking.commitments import after_thinking
from workbench.tasks.code.inside import encode
from workbench.tasks.code.sandbox import NoAnswerError, Process, Sandbox, line_of, parsed
from workbench.tasks.code.suites import Suite

_BLOCK = re.compile(r"```[ \t]*(\w*)[^\n`]*\n(.*?)(?:```|\Z)", re.DOTALL)
# What LeetCode's starter code takes for granted.
_USUAL_IMPORTS = (
    "from typing import *\nimport bisect, collections, functools, heapq, itertools, math, re, string, sys"
)
_TOLERANCE = 1e-6


def code_in(response: str, names: list[str]) -> str:
    """Return the last fenced block that defines one of `names`, or else the last in Python, or else all."""
    text = after_thinking(response)
    blocks = [(language.lower(), code) for language, code in _BLOCK.findall(text)]
    python = [code for language, code in blocks if language in ("python", "python3", "py")]
    candidates = python or [code for language, code in blocks if not language and code.strip()]
    defining = [code for code in candidates if any(_defines(code, name, " *") for name in names)]
    return str((defining or candidates or [text.partition("```")[0]])[-1])


def _defines(code: str, name: str, indent: str = "") -> bool:
    return bool(re.search(rf"^{indent}(?:def|class) {re.escape(name)}\b", code, re.MULTILINE))


class Runner:
    """It serves one thread. Each program gets a new sandbox, while the tests' own is kept until `close`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._held = sandbox, ExitStack()
        self._tester: Process | None = None

    def close(self) -> None:
        self._tester = None
        self._held.close()

    def passes(self, suite: Suite, code: str, *, every_test: bool) -> list[bool]:
        """Tell which tests the code passes. Once it dies or runs out of time, it fails all that remain.

        Unless `every_test` is wanted, the same follows any failure.
        """
        passed, run = (
            list[bool](),
            {"asserts": self._asserts, "stdin": _stdin, "calls": _calls}[suite["kind"]],
        )
        if code.strip():
            with self._sandbox.started() as solution, suppress(NoAnswerError):
                verdicts = run(self._sandbox, solution, suite, code)
                for verdict in verdicts if every_test else takewhile(bool, verdicts):
                    passed.append(verdict)
        return passed + [False] * (len(suite["tests"]) - len(passed))

    def _asserts(self, sandbox: Sandbox, solution: Process, suite: Suite, code: str) -> Iterator[bool]:
        given, names = suite["given"], suite["names"]
        # A base model goes on from the prompt, where a chat model writes the whole function.
        goes_on = given and not _defines(dedent(code), names[0])
        _load(sandbox, solution, *([f"{given.rstrip()}\n{code}"] if goes_on else [given, dedent(code)]))
        if self._holds(solution, suite["trusted"], is_first=True) and self._holds(
            solution, suite["setup"], names
        ):
            yield from (self._holds(solution, test["source"]) for test in suite["tests"])

    def _holds(
        self, solution: Process, source: str, names: Sequence[str] = (), *, is_first: bool = False
    ) -> bool:
        """Run some of the tests' text, and pass on whatever it asks of the code, which provides `names`."""
        tester = self._tester = self._tester or self._held.enter_context(self._sandbox.started())
        deadline = self._sandbox.deadline()
        try:
            message = tester.ask(
                {"do": "test", "source": source, "names": names, "is_first": is_first}, deadline
            )
            while "ask" in message:
                reply = solution.exchange(line_of(message["ask"]), deadline)
                message = parsed(tester.exchange(reply, deadline))
        except BaseException:
            self.close()  # It is in the middle of this test.
            raise
        if "broken" in message:
            raise WorkbenchError(f"A problem's own tests do not run.{QUOTING}{message['broken']}")
        return message["passed"] is True


def _load(sandbox: Sandbox, solution: Process, *sources: str) -> None:
    if "error" in solution.ask({"do": "load", "arguments": sources}, sandbox.deadline()):
        raise NoAnswerError


def _stdin(sandbox: Sandbox, solution: Process, suite: Suite, code: str) -> Iterator[bool]:
    for test in suite["tests"]:
        ran = solution.ask(
            {"do": "script", "source": dedent(code), "input": test["input"]}, sandbox.deadline()
        )
        if ran.get("late"):
            return
        yield not ran.get("failed") and is_same_output(str(ran.get("output")), test["output"])


def is_same_output(printed: str, expected: str) -> bool:
    """Compare every line word by word. Spacing and blank lines do not count, and decimals may be rounded."""

    def is_same_word(ours: str, theirs: str) -> bool:
        try:
            return ours == theirs or ("." in theirs and _is_close(float(ours), float(theirs)))
        except ValueError:
            return False

    ours, theirs = (
        [line.split() for line in text.splitlines() if line.strip()] for text in (printed, expected)
    )
    return _pairwise(lambda one, other: _pairwise(is_same_word, one, other), ours, theirs)


def _calls(sandbox: Sandbox, solution: Process, suite: Suite, code: str) -> Iterator[bool]:
    (name,), code = suite["names"], dedent(code)
    method = f"def {name}(*arguments):\n    return Solution().{name}(*arguments)" * _defines(code, "Solution")
    _load(sandbox, solution, _USUAL_IMPORTS, code, method)
    for test in suite["tests"]:
        arguments = [encode(_with_number_keys(argument), None) for argument in test["input"]]
        reply = solution.ask(
            {"do": "call", "arguments": [["name", name], ["dict", []], *arguments]}, sandbox.deadline()
        )
        expected = test["output"]
        # Many of APPS's results are wrapped in a list.
        accepted = [expected, *expected] if isinstance(expected, list) and len(expected) == 1 else [expected]
        yield "value" in reply and any(_is_same_value(reply["value"], own) for own in accepted)


def _with_number_keys(value: Any) -> Any:
    """JSON has turned a mapping's numbers into text."""
    is_numbered = isinstance(value, dict) and all(re.fullmatch(r"-?\d+", key) for key in value)
    return {int(key): item for key, item in value.items()} if is_numbered else value


def _is_same_value(spelt: Any, expected: Any) -> bool:
    """Compare a result, as the sandbox spelt it, with one in JSON, which has no tuples or number keys."""
    match spelt, expected:
        case ["list" | "tuple", list() as items, *_], list():
            return _pairwise(_is_same_value, items, expected)
        case ["dict" | "Counter", list() as pairs], dict():
            ours = {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, list) and len(pair) == 2}
            return ours.keys() == expected.keys() and all(
                _is_same_value(ours[key], expected[key]) for key in ours
            )
        case ["int", _], int():
            return bool(spelt[1] == hex(expected))
        case int() | float(), float():
            return abs(spelt) < 1e308 and _is_close(spelt, expected)
    return not isinstance(spelt, list | dict) and bool(spelt == expected)


def _is_close(ours: float, theirs: float) -> bool:
    return math.isclose(ours, theirs, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _pairwise(is_same: Callable[[Any, Any], bool], ours: list[Any], theirs: list[Any]) -> bool:
    return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
