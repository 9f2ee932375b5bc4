"""A sweep on two loopback Ray nodes with pretend GPUs, one of which is killed midway. Prints what it saw."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

from tests.sweeps.helpers import last_checkpoint, processes_in, wait_for

MEMORY = {"object_store_memory": 80_000_000}


def main(folder):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # As for nodes that were started in the background.
    cluster = Cluster(
        initialize_head=True,
        head_node_args={"num_cpus": 1, "num_gpus": 1, "include_dashboard": False} | MEMORY,
    )
    second = cluster.add_node(num_cpus=1, num_gpus=1, **MEMORY)
    cluster.wait_for_nodes()
    command = [sys.executable, "-m", "workbench", "sweep", "sweep.yaml", "--ray", cluster.address]
    seen = {}
    try:
        # The sweep gets a folder of runs of its own, which the nodes do not see.
        hidden = ["unshare", "-m", "sh", "-c", 'mkdir -p runs; mount -t tmpfs none runs && exec "$@"', "sh"]
        seen["unshared"] = subprocess.run(
            [*hidden, *command], cwd=folder, capture_output=True, text=True
        ).stderr

        stopped = subprocess.Popen(command, cwd=folder)
        wait_for(lambda: last_checkpoint(folder, "*"))
        stopped.terminate()
        seen["stopped"] = stopped.wait(120), len(processes_in(folder, "ipykernel"))

        sweep = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
        reached = [last_checkpoint(folder, f"*seed{seed}*") for seed in (0, 1)]
        wait_for(lambda: all(last_checkpoint(folder, f"*seed{seed}*") > reached[seed] for seed in (0, 1)))
        kernels = [process.environ() for process in processes_in(folder, "ipykernel")]
        seen["kernels"] = [
            [one.get(name) for name in ("RAY_RAYLET_PID", "CUDA_VISIBLE_DEVICES")] for one in kernels
        ]
        cluster.remove_node(second, allow_graceful=False)
        (folder / "hurry").touch()
        seen["printed"], seen["code"] = sweep.communicate(timeout=400)[1], sweep.returncode
        seen["left"] = len(processes_in(folder, "ipykernel") + processes_in(folder, "sweeps.worker"))
    finally:
        cluster.shutdown()
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
