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


SLOW_TO_ANSWER = """
import atexit, pathlib, time
import workbench as wb

wb.experiment().train(wb.method("grpo"))
kernel, answered = get_ipython().kernel, []
shut_down = kernel.control_handlers["shutdown_request"]

async def slowly(*request):
    await shut_down(*request)
    time.sleep(0.2)
    answered.append(True)

kernel.control_handlers["shutdown_request"] = slowly
atexit.register(lambda: pathlib.Path("at_exit.txt").write_text(str(answered)))
"""


def test_a_kernel_has_answered_the_request_to_shut_down_before_it_closes_its_sockets(tmp_path):
    slow = notebook(tmp_path / "slow.ipynb", "# Parameters.\nseed = 0", SLOW_TO_ANSWER)
    done = workbench("run", slow, "-p", "preset", "smoke", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "at_exit.txt").read_text() == "[True]"
