import json
import runpy
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers import ROOT, assert_same_run, isolated, workbench
from tests.sweeps.helpers import REMEMBERING, remembering_notebook, sweep_file
from workbench.core.files import digest_files, locked, source_digest
from workbench.runs.run import load_runs
from workbench.sweeps.node import PROBE, inspect_node


def test_a_node_must_share_code_files_folders_and_locks(tmp_path):
    (task := tmp_path / "task.jsonl").write_text("ours")
    source, files, probes = source_digest(""), {str(task): digest_files([task])}, [str(tmp_path)]
    assert "file locks" in inspect_node(source, files, probes)
    with locked(tmp_path / PROBE, ""):
        assert inspect_node(source, files, probes) is None
        assert "another version" in inspect_node("other", files, probes)
        assert "does not share" in inspect_node(source, files, [str(tmp_path / "unseen")])
        task.write_text("theirs")
        assert f"does not share {task}" in inspect_node(source, files, probes)


@pytest.mark.slow
def test_an_address_that_does_not_answer_is_refused_at_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = workbench("sweep", sweep_file(tmp_path, methods=["grpo"]), "--ray", address)
    assert done.returncode == 1 and done.stderr.startswith(f"Error: No Ray cluster answers at {address}")


@pytest.mark.slow
def test_a_sweep_on_two_nodes_survives_the_loss_of_one(tmp_path, train):
    settings = {"steps": 40, "checkpoint_every": 2}
    sweep_file(
        tmp_path, methods=[remembering_notebook(tmp_path, 1)], seeds=[0, 1], retries=0, settings=settings
    )
    # Short, for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file, the head asks the clouds' metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        script = [sys.executable, "-m", "tests.sweeps.two_nodes", tmp_path]
        pretend = {"CUDA_VISIBLE_DEVICES": "0"}  # Ray refuses a node more GPUs than are named here.
        done = isolated(*script, cwd=ROOT, timeout=900, HOME=home, RAY_TMPDIR=home, **quiet, **pretend)
    assert done.returncode == 0, done.stderr[-4000:]
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert f"does not share {tmp_path / 'runs'}" in seen["unshared"] and seen["stopped"] == [143, 0]
    assert len({node for node, _ in seen["kernels"]}) == 2 and {gpu for _, gpu in seen["kernels"]} == {"0"}
    assert (seen["code"], seen["left"]) == (0, 0) and "Ray lost its worker" in seen["printed"], seen[
        "printed"
    ]
    (tmp_path / "method.py").write_text(REMEMBERING)
    method = runpy.run_path(str(tmp_path / "method.py"))["remembering"]
    for seed, run in enumerate(load_runs(tmp_path / "runs")):
        assert_same_run(run, train(method, seed=seed, runs_dir=tmp_path / "local", **settings))
