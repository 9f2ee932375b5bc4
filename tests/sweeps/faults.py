"""Train one run through many faults, and one without. Prints how many struck. Forking spares the imports."""

import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import workbench as wb
from tests.sweeps.helpers import REMEMBERING
from workbench.runs import writer
from workbench.runs.run import runs_in

SETTINGS = {"preset": "smoke", "steps": 50, "checkpoint_every": 2, "eval_every": 5, "progress": False}


def attempt(method, runs_dir, strike):
    """The child says when it has begun to write, and `strike` is called then."""
    begun, tell = os.pipe()
    if (child := os.fork()) == 0:
        rewind = writer.RunWriter.rewind
        writer.RunWriter.rewind = lambda self: (os.write(tell, b"."), rewind(self))
        try:
            wb.train(method, runs_dir=runs_dir, **SETTINGS)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(tell)
    if os.read(begun, 1):
        strike(child)
    return os.waitpid(child, 0)[1] == 0


def main(fault, folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    (folder / "method.py").write_text(REMEMBERING)
    method = runpy.run_path(str(folder / "method.py"))["remembering"]
    # Every step is flushed by itself, so that most of the time goes on writing.
    writer._SECONDS_BETWEEN_FLUSHES = 0
    unbroken = wb.train(method, runs_dir=folder / "unbroken", **SETTINGS)
    pace = (time.time() - (unbroken.path / "metrics/000001-000001.parquet").stat().st_mtime) / SETTINGS[
        "steps"
    ]
    rng, runs_dir, struck = random.Random(0), folder / "disk", 0
    runs_dir.mkdir()
    if fault == "disk":
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "none", runs_dir], check=True)

    def strike(child):
        time.sleep(rng.uniform(0, 3 * pace))
        if fault == "disk":
            spare = rng.choice([0, rng.randrange(30_000), rng.randrange(200_000)])
            # Paused, or its writes would leave less room than was measured, and nothing would be filled.
            os.kill(child, signal.SIGSTOP)
            os.waitid(os.P_PID, child, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            size = shutil.disk_usage(runs_dir).free - spare
            filling = subprocess.run(["fallocate", "-l", str(size), runs_dir / "ballast"])
            os.kill(child, signal.SIGCONT)
            filling.check_returncode()
        else:
            os.kill(child, signal.SIGKILL if fault == "kill" else signal.SIGINT)

    while not attempt(method, runs_dir, strike if struck < 20 else lambda child: None):
        (runs_dir / "ballast").unlink(missing_ok=True)
        (run,) = map(wb.load_run, runs_in(runs_dir))
        assert run.status != "running" and run.metrics.step.is_unique and struck < 21
        assert run.status != "finished" or run.last_step == SETTINGS["steps"]
        struck += 1
    shutil.copytree(runs_dir, folder / "broken", ignore=shutil.ignore_patterns("ballast"))
    print(struck)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
