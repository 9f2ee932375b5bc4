"""RL workbench. Names load on first use, so reading and viewing runs never imports torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench import views
    from workbench.analysis.comparison import compare
    from workbench.analysis.estimators import pass_at_k
    from workbench.api.notebook import experiment
    from workbench.api.train import resume, train
    from workbench.errors import WorkbenchError
    from workbench.methods.catalog import method
    from workbench.runs.run import load_run, recorded_run
    from workbench.tasks.answers import check_answer
    from workbench.tasks.loading import load_problems
    from workbench.tasks.task import Problem
    from workbench.training.batch import Batch
    from workbench.training.stages import stage

_HOMES = {
    "Batch": "training.batch",
    "Problem": "tasks.task",
    "WorkbenchError": "errors",
    "check_answer": "tasks.answers",
    "compare": "analysis.comparison",
    "experiment": "api.notebook",
    "load_problems": "tasks.loading",
    "load_run": "runs.run",
    "method": "methods.catalog",
    "pass_at_k": "analysis.estimators",
    "recorded_run": "runs.run",
    "resume": "api.train",
    "stage": "training.stages",
    "train": "api.train",
}

__all__ = [
    "Batch",
    "Problem",
    "WorkbenchError",
    "check_answer",
    "compare",
    "experiment",
    "load_problems",
    "load_run",
    "method",
    "pass_at_k",
    "recorded_run",
    "resume",
    "stage",
    "train",
    "views",
]


def __getattr__(name: str) -> Any:
    if name == "views":
        return importlib.import_module("workbench.views")
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
