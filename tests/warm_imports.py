"""What the process behind `warm.py` has imported."""

import gc
import importlib
import sys

gc.disable()
sys.modules["rfc3987_syntax"] = None  # As in a job's worker.

import workbench  # noqa: E402
from workbench.sweeps.warm import _LIBRARIES  # noqa: E402

_FURTHER = "ipykernel.debugger math_verify workbench.cli.commands workbench.sweeps.sweep"
for library in [*_LIBRARIES.split(), *_FURTHER.split()]:
    importlib.import_module(library)
for package in (workbench, workbench.views):
    for name in package.__all__:
        getattr(package, name)
gc.freeze()
gc.enable()
