import json
import os
import time
from types import SimpleNamespace
from unittest.mock import patch

import nbformat
import psutil
import yaml

from workbench.launch.notebook import Experiment
from workbench.sweeps import schedule
from workbench.sweeps.earlier import Earlier
from workbench.sweeps.file import read_sweep
from workbench.sweeps.items import items_of
from workbench.sweeps.orders import Result

# A method whose result depends on every earlier step.
REMEMBERING = """
import dataclasses
import workbench as wb

@dataclasses.dataclass
class RunningBaseline:
    def start(self, context):
        self.means = [0.0]

    def __call__(self, batch):
        self.means.append(0.9 * self.means[-1] + 0.1 * float(batch.reward.mean()))
        return batch.reward - sum(self.means) / len(self.means)

remembering = wb.method("grpo").replace(name="remembering", credit=RunningBaseline())
"""


def notebook(path, parameters, *cells):
    first = nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})
    nbformat.write(nbformat.v4.new_notebook(cells=[first, *map(nbformat.v4.new_code_cell, cells)]), path)
    return str(path)


def remembering_notebook(folder, pause=0.0):
    """Each step pauses, to leave time to be killed in, until the folder holds a file `hurry`."""
    slowed = f"""
import os, time
from workbench.training import loop

def slowed(context, step=loop.train_step):
    time.sleep(0 if os.path.exists({str(folder / "hurry")!r}) else {pause})
    return step(context)

loop.train_step = slowed
"""
    train = "wb.experiment().train(remembering)"
    return notebook(folder / "remembering.ipynb", "# Parameters.", REMEMBERING, slowed, train)


def sweep_file(folder, text=None, **keys):
    settings = {"preset": "smoke", "runs_dir": str(folder / "runs")} | keys.pop("settings", {})
    (path := folder / "sweep.yaml").write_text(
        yaml.safe_dump(keys | {"settings": settings}) if text is None else text
    )
    return path


def items(path):
    return items_of(read_sweep(path), path)


class InProcess:
    """A pool that trains at once. `fate(order)` may give another result instead."""

    def __init__(self, fate=lambda order: None, edit=lambda run: None):
        self.fate, self.edit, self.orders = fate, edit, []

    def start(self, order, settings):
        self.orders.append(order)
        if (result := self.fate(order)) is None:
            (run,) = Experiment.from_parameters(order.parameters | {"progress": False}).train()
            self.edit(run)
            (run.path / "job.json").write_text(json.dumps(order._asdict() | {"seconds": 100}))
            result = Result("finished", str(run.path))
        return SimpleNamespace(poll=lambda: result, stop=lambda: None)


def run_sweep(path, pool):
    found = items(path)
    with patch.object(schedule, "_SECONDS_BETWEEN_POLLS", 0):
        schedule.Schedule(found, Earlier([one.job for one in found])).run(pool, lambda: None)
    return found


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


def processes_in(folder, word=""):
    """The living processes that work in a folder, other than this one."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(folder)
        and process.pid != os.getpid()
        and word in " ".join(process.info["cmdline"] or ())
    ]


def last_checkpoint(folder, pattern):
    return max((int(path.name) for path in folder.glob(f"runs/{pattern}/checkpoints/[0-9]*")), default=0)
