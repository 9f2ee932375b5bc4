"""What the process behind `warm.py` has imported."""

import gc
import importlib

import workbench
from workbench.sweeps import skip_unused_grammar
from workbench.sweeps.warm import _LIBRARIES

gc.disable()
skip_unused_grammar()
_FURTHER = "ipykernel.debugger math_verify workbench.cli.commands workbench.sweeps.sweep"
for library in [*_LIBRARIES.split(), *_FURTHER.split()]:
    importlib.import_module(library)
for package in (workbench, workbench.views):
    for name in package.__all__:
        getattr(package, name)
for entry in workbench.methods.catalog.catalog().values():
    entry.load()
for task in ("countdown_easy", "sums", "sums_confidence", "cliff", "grid", "search", "calculator"):
    workbench.tasks.loading.load_task(task)
gc.freeze()
workbench.training.loop._program_freezes_its_own()
gc.enable()
