"""The names that the manual shows, one fact a line. Run as a module, it pins the new ones."""

import ast
import inspect
from pathlib import Path

import nbformat
import typer

import workbench as wb
from tests.helpers import NOTEBOOKS
from workbench.cli.commands import app
from workbench.core.method import ROLES, Method
from workbench.core.settings import Settings
from workbench.core.stages import NEEDS, PERMITS
from workbench.core.turns import Turns
from workbench.launch.notebook import Experiment, NotebookParameters
from workbench.methods.catalog import catalog
from workbench.runs.run import Run
from workbench.sweeps import file
from workbench.tasks.data.hub import NAMED
from workbench.tasks.names import BUILT_IN
from workbench.tasks.presets import PRESETS
from workbench.training.context import Context

PINNED = Path(__file__).with_suffix(".txt")
# The functions and properties that the manual lists, of classes that have others too.
MEMBERS = {
    Run: "status best_step checkpoint_steps incidents metrics episodes turns tokens evaluations parts results"
    " read",
    Method: "hyperparameters replace configure stage stages procedure __add__",
    Experiment: "train use",
    wb.Batch: "of group_mean group_std group_size groups replace per_token marked mark log turns context"
    " __add__",
    Turns: "info mean per_token at_ends following returns",
    Context: "collect sample reward new_group per_problem",
    wb.Environment: " ".join(name for name in vars(wb.Environment) if not name.startswith("_")),
}


def arguments(name, function):
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    needed = [one for one in parameters if one.default is one.empty and "VAR" not in one.kind.name]
    yield f"{name} requires ({', '.join(one.name for one in needed)})"
    for place, one in enumerate(parameters):
        where = f" at {place}" * ("POSITIONAL" in one.kind.name)
        default = ... if inspect.isfunction(one.default) else one.default
        yield f"{name} takes {one.replace(annotation=one.empty, default=default)}{where}"


def in_python():
    public = {f"wb.{name}": getattr(wb, name) for name in wb.__all__}
    public |= {f"wb.views.{name}": getattr(wb.views, name) for name in wb.views.__all__}
    public |= {f"wb.rules.{name}": getattr(wb.rules, name) for name in wb.rules.__all__}
    public |= {f"wb.rewards.{name}": getattr(wb.rewards, name) for name in wb.rewards.__all__}
    for kind, names in MEMBERS.items():
        public |= {f"{kind.__name__}.{name}": getattr(kind, name) for name in names.split()}
    for name, value in public.items():
        is_called = inspect.isfunction(value) or inspect.ismethod(value) or value is wb.Problem
        yield from arguments(name, value) if is_called else [name]


def in_commands():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"workbench {name}"
        for one in command.params:
            for flag in one.opts:
                yield f"workbench {name} {'requires' if one.required else 'takes'} {flag}"


def in_settings():
    for kind in (Settings, NotebookParameters, file.Sweep, file.Entry, file.Tune):
        for name, field in kind.model_fields.items():
            has_default = not field.is_required() and field.default_factory is None
            yield f"{kind.__name__} has {name}" + f"={field.default!r}" * has_default
    named = {
        "preset": PRESETS,
        "task": [*BUILT_IN, *NAMED],
        "stage": ROLES,
        "needs": NEEDS,
        "permits": PERMITS,
    }
    yield from (f"{kind} {name}" for kind, names in named.items() for name in names)


def in_methods():
    for name in catalog():
        method = wb.method(name)
        yield f"method {name}"
        yield from (f"method {name} takes {key}={value!r}" for key, value in method.hyperparameters.items())


def in_rules():
    """A person's copy of a notebook names these to `experiment.use`."""
    for path in NOTEBOOKS:
        for cell in nbformat.read(path, 4).cells:
            if "rule" in cell.metadata.get("tags", ()):
                name, *definitions = ast.parse(cell.source).body[-1].value.args
                yield from (f"{name.value} lets a notebook define {one.id}" for one in definitions)


def current():
    return {*in_python(), *in_commands(), *in_settings(), *in_methods(), *in_rules()}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())), encoding="utf-8")
