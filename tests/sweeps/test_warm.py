"""Kernels that are forked from one server."""

import json
import sys

import pytest

from tests.helpers import workbench
from tests.sweeps.helpers import notebook, processes_in, sweep_file, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks them.")]

MEDDLING = """
import json, os, random, sys
was_warm, had_ours = "peft" in sys.modules, "workbench.training" in sys.modules
import numpy, torch, workbench as wb

seen = {"was_warm": was_warm, "left": [had_ours, hasattr(torch, "mark"), "MARK" in os.environ]}
seen["draws"] = [random.random(), numpy.random.random(), torch.rand(()).item()]
with open(f"seen-{seed}.json", "w") as file:
    json.dump(seen, file)
torch.mark = os.environ["MARK"] = "left"
wb.experiment().train(wb.method("grpo"))
"""


def test_a_kernel_starts_with_the_libraries_and_nothing_of_the_last_run(tmp_path):
    meddling = notebook(tmp_path / "meddling.ipynb", "# Parameters.\nseed = 0", MEDDLING)
    done = workbench("sweep", sweep_file(tmp_path, methods=[meddling], seeds=[0, 1]), cold=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"seen-{seed}.json").read_text()) for seed in (0, 1))
    assert first["was_warm"] and second["was_warm"] and not any(second["left"])
    assert not set(first["draws"]) & set(second["draws"])
    wait_for(lambda: not processes_in(tmp_path), 10)
