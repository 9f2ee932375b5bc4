"""reasoning-gym's generated tasks, as `gym:NAME` or `gym:NAME:setting=value,…`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from types import CodeType, FunctionType
from typing import Any

from workbench.core.errors import WorkbenchError, installing, unknown
from workbench.core.problem import Problem, stable_id
from workbench.tasks.checked import CheckedTask
from workbench.tasks.checking.commitments import after_thinking, between_tags, marked_answer

PREFIX = "gym:"
INSTRUCTION = "Solve the problem. Give your final answer inside <answer></answer> tags."
_SIZE = 2000
# SymPy reads text with `eval`.
_EXECUTES = {"eval", "exec", "sympy", "sp", "parse_expr", "sympify"}


@dataclass(frozen=True)
class Gym(CheckedTask):
    dataset: Any = field(default=None, repr=False)
    entries: tuple[dict[str, Any], ...] = field(default=(), repr=False)

    def check(self, problem: Problem, response: str) -> bool:
        """Only a full score counts: the usual scorer gives "15" half marks for containing "5"."""
        answer = self.answer(problem, response)
        return bool(answer) and self.dataset.score_answer(answer, self.entries[problem.data["item"]]) == 1

    def answer(self, problem: Problem, response: str) -> str:
        tagged = between_tags(after_thinking(response), "answer")
        return (marked_answer(response) if tagged is None else tagged) or ""

    def solutions(self, problem: Problem) -> list[str]:
        return [f"<answer>{problem.answer}</answer>"]

    @property
    def rules(self) -> Any:
        return [type(self.dataset).__name__, metadata.version("reasoning-gym")]


def generate(address: str) -> tuple[Gym, list[Problem]]:
    """One data set, to be split afterwards. Item i comes from seed + i, so two seeds share most problems."""
    try:
        from reasoning_gym import factory
    except ImportError:
        raise WorkbenchError(f"{address} needs reasoning-gym: {installing('gym')}") from None
    name, _, options = address.removeprefix(PREFIX).partition(":")
    if name not in factory.DATASETS:
        raise unknown("task of reasoning-gym", name, factory.DATASETS)
    kind = factory.DATASETS[name][0]
    if not _EXECUTES.isdisjoint(_names_used(kind.score_answer, kind, set())):
        raise WorkbenchError(f"{address} is refused: its scorer would evaluate the model's text as Python.")
    settings: dict[str, Any] = {"size": _SIZE, "seed": 0}
    for key, _, value in (option.partition("=") for option in options.split(",") if option):
        settings[key] = value
        with suppress(ValueError):
            settings[key] = json.loads(value.lower())
    try:
        entries = tuple(dataset := factory.create_dataset(name, **settings))
    except Exception as error:  # Each generator checks its settings in its own way.
        raise WorkbenchError(f"{address} cannot be generated: {error!s:.200}") from None
    task, problems = (
        Gym(name, (), (), (), INSTRUCTION, dataset=dataset, entries=entries),
        dict[str, Problem](),
    )
    for item, entry in enumerate(entries):
        answer = "" if entry["answer"] is None else str(entry["answer"])
        key = stable_id(" ".join(entry["question"].split()))
        problems.setdefault(key, Problem(key, entry["question"], answer, data={"item": item}))
    return task, list(problems.values())


def _names_used(function: Any, kind: type, seen: set[Any]) -> Iterator[str]:
    """By a function of reasoning-gym, and by those of its own that it calls."""
    function = getattr(function, "__func__", function)
    if (
        isinstance(function, FunctionType)
        and function.__module__.startswith("reasoning_gym")
        and function not in seen
    ):
        seen.add(function)
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
            for name in code.co_names:
                named = function.__globals__.get(name)
                yield name
                members = vars(named).values() if isinstance(named, type) else ()
                for called in (named, *members, *(vars(base).get(name) for base in kind.__mro__)):
                    yield from _names_used(called, kind, seen)
