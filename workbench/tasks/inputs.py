"""The task and the user's functions that a run's settings name."""

from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.settings import OF_THE_TASK, Settings
from workbench.core.task import Task
from workbench.tasks.calling import names_read_by
from workbench.tasks.code.sandbox import Sandbox
from workbench.tasks.code.task import UnitTests
from workbench.tasks.code.tool import python_in
from workbench.tasks.data.own import Checker
from workbench.tasks.environments.calculator import CALCULATOR
from workbench.tasks.environments.retrieval import search_in
from workbench.tasks.environments.seeded import seeded
from workbench.tasks.environments.tools import Tool
from workbench.tasks.functions import (
    file_of,
    forget_files,
    function_named,
    identity_of,
    is_at_hand,
    is_model,
    label_of,
)
from workbench.tasks.loading import load_task, task_around
from workbench.tasks.names import ARENA, ENVIRONMENTS, SEARCH, TOOLS, is_function, names_in, path_of
from workbench.tasks.rewards.reward import Reward


def task_of(settings: Settings, *, judges: bool = True, settled: bool = False) -> Task:
    """The user's files are read anew from here. A task that never `judges` needs no checker at hand.

    One that is `settled` is a stored run's, whose columns have been accepted.
    """
    forget_files()
    is_absent = not judges and is_function(settings.checker or "")
    return load_task(
        settings.task,
        settings.eval_task,
        columns=settings.task_columns,
        checker=Checker(lambda response: False, "", "") if is_absent else _checker(settings.checker),
        template=settings.prompt_template,
        seed=settings.split_seed,
        version=settings.split_version,
        judged=_columns_judged(settings) if judges and not settled else (),
        settled=settled or not judges,
        has_rewards=settings.has_own_rewards,
        tools=[_tool(name) for name in settings.tools or ()] if judges else (),
        attempts=settings.attempts,
        environments={name: _environment(name) for name in _task_names(settings) if is_function(name)},
        unit_tests=_unit_tests(settings),
    )


def task_of_one(problem: Problem, settings: Settings) -> Task:
    forget_files()
    return task_around(problem, _checker(settings.checker), _unit_tests(settings))


def task_key(settings: Settings) -> str:
    """Equal where `task_of` gives the same."""
    return repr([settings.rewards, *(getattr(settings, name) for name in OF_THE_TASK)])


def paths_named(settings: Settings) -> set[Path]:
    """The files and folders on this machine that a run reads."""
    tasks = [file_of(name) or path_of(name) for name in _task_names(settings)]
    tools = [name.removeprefix(SEARCH) for name in settings.tools or () if name not in TOOLS]
    others = filter(
        None,
        [
            settings.model,
            settings.reference,
            settings.teacher,
            *(settings.rewards or ()),
            *tools,
            settings.checker,
            settings.optimizer if is_function(settings.optimizer) else None,
        ],
    )
    paths = [file_of(name) or Path(name.partition("#")[0]).expanduser() for name in others]
    return {path for path in (*tasks, *paths) if path and path.exists()}


def judging_code(settings: Settings) -> list[str]:
    """The names of the user's code that has a say in verdicts."""
    return list(
        filter(is_function, [settings.checker or "", *(settings.tools or ()), *_task_names(settings)])
    )


def _task_names(settings: Settings) -> list[str]:
    return [name for task in (settings.task, settings.eval_task) for name in names_in(task)]


def _tool(name: str) -> Tool:
    if name.startswith(SEARCH):
        return search_in(Path(name.removeprefix(SEARCH)).expanduser())
    if name == "python":
        return Tool(python_in(Sandbox()), name)
    return Tool(function_named(name), label_of(name), _identity(name)) if is_function(name) else CALCULATOR


def _environment(name: str) -> Task:
    return seeded(label_of(name), function_named(name), _identity(name))


def _checker(name: str | None) -> str | Checker | None:
    if name is None or not is_function(name):
        return name
    if not callable(function := function_named(name)):
        raise WorkbenchError(f"The checker {label_of(name)} is not a function.")
    return Checker(function, label_of(name), _identity(name))


def _identity(name: str) -> str:
    return identity_of(function_named(name)).digest


def _own_judges(settings: Settings) -> list[Any]:
    names = (name for name in (settings.checker, *(settings.rewards or ())) if name and is_function(name))
    return [function_named(name) for name in names if is_at_hand(name)]


def _columns_judged(settings: Settings) -> set[str]:
    judges = _own_judges(settings)
    read = (names_read_by(judge) for judge in judges if callable(judge) and not is_model(judge))
    return set[str]().union(*read, *(judge.columns for judge in judges if isinstance(judge, Reward)))


def _unit_tests(settings: Settings) -> UnitTests | None:
    """Say how a table's tests are run, unless a checker judges it or it was split as format 1 did."""
    given = {judge for judge in _own_judges(settings) if isinstance(judge, UnitTests)}
    if len(given) > 1:
        raise WorkbenchError("rewards can hold only one unit_tests, since it also decides what is correct.")
    return None if settings.checker or settings.split_version == 1 else next(iter(given), UnitTests())


def may_take_turns(settings: Settings) -> bool:
    """Tell without loading the task. A user's code may be an environment."""
    names = _task_names(settings)
    played = any(name in ENVIRONMENTS or name.startswith(ARENA) or is_function(name) for name in names)
    return played or bool(settings.tools or settings.attempts)
