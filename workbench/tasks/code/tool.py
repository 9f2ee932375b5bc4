"""Python as a tool for agents, in the sandbox that runs code against tests."""

from collections.abc import Callable

from workbench.tasks.code.running import code_in
from workbench.tasks.code.sandbox import NoAnswerError, Sandbox

_LONGEST_RESULT = 4000


def python_in(sandbox: Sandbox) -> Callable[[str], str]:
    sandbox.check()

    def python(code: str) -> str:
        """Runs a Python program, and returns what it prints. Nothing is kept between calls."""
        request = {"do": "script", "source": code_in(code, []), "input": ""}
        with sandbox.started() as process:
            try:
                ran = process.ask(request, sandbox.deadline())
            except NoAnswerError:
                ran = {"late": True}
        if ran.get("late"):
            return "Stopped: the program ran for too long, or printed too much."
        last_line = str(ran.get("errors")).strip().rpartition("\n")[2]
        error = (last_line or "It failed.") if ran.get("failed") else ""
        printed = str(ran.get("output")).strip()[:_LONGEST_RESULT]
        return "\n".join(filter(None, [printed, error])) or "It printed nothing."

    return python
