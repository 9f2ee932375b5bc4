import gc
import json
import os
import shutil
from pathlib import Path

import pytest

from workbench.sweeps import skip_unused_grammar

skip_unused_grammar()
# Read when the Hub client is imported. The one test that downloads a model does so in its own process.
os.environ["HF_HUB_OFFLINE"] = "1"
# The fixtures of tests that train whole runs.
_TRAINING = {"train", "project", "six_runs", "probed_run", "unfinished_runs", "odd_run"}


def pytest_addoption(parser):
    parser.addoption(
        "--vectors", default=Path(__file__).parent / "vectors", help="folder of reference vectors"
    )
    parser.addoption("--gpu", action="store_true", help="run tests/gpu, which needs a CUDA device")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        # The other tests hold runs equal bit for bit, which a GPU's sums are not.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported.


def pytest_ignore_collect(collection_path, config):
    if collection_path == Path(__file__).parent / "gpu" and not config.getoption("--gpu"):
        return True
    return None  # False would overrule --ignore.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _TRAINING.intersection(item.fixturenames) and not item.get_closest_marker("quick"):
            item.add_marker("trains")


def pytest_generate_tests(metafunc):
    """`@pytest.mark.vectors("grpo")` runs a test on every case of grpo.json, as `name` and `case`."""
    if marker := metafunc.definition.get_closest_marker("vectors"):
        files = [Path(metafunc.config.getoption("--vectors"), f"{name}.json") for name in marker.args]
        cases = [
            pytest.param(file.stem, case, id=f"{file.stem}-{index}")
            for file in filter(Path.exists, files)
            for index, case in enumerate(json.loads(file.read_text())["cases"])
        ]
        metafunc.parametrize(("name", "case"), cases)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory, pytestconfig):
    """Tests never touch the user's cache or runs."""
    import torch
    import transformers.models.llama.modeling_llama  # noqa: F401

    from tests.micro import fill_cache
    from workbench.models import hardware

    torch.set_num_threads(1)  # Micro models are faster so.
    with pytest.MonkeyPatch.context() as patch:
        # Or `auto` would be bf16 on some processors. Tests of bf16 ask for it.
        patch.setattr(hardware, "has_bf16", lambda kind: False)
        patch.setenv("WORKBENCH_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
        patch.setenv("WORKBENCH_RUNS_DIR", str(tmp_path_factory.mktemp("runs")))
        patch.setattr(os, "fsync", lambda file: None)  # No test cuts the power.
        fill_cache()
        gc.freeze()  # Or each full collection would walk all that torch and transformers define.
        # Compiled kernels are named by a hash of their source, so those of earlier test runs are sound.
        copy_kernels(kept := pytestconfig.cache.mkdir("kernels"), cache)
        yield
        copy_kernels(cache, kept)


def copy_kernels(source, target):
    from workbench.core.files import atomic

    for library in source.glob("kernels-*.so"):
        with atomic(target / library.name) as scratch:
            shutil.copy(library, scratch)


@pytest.fixture(scope="session")
def micro(own_folders):
    from workbench.launch.tiny import tiny_model
    from workbench.tasks.loading import load_task

    return tiny_model("micro", load_task("countdown_easy"), progress=False)


@pytest.fixture
def model_copy(micro, tmp_path):
    return Path(shutil.copytree(micro, tmp_path / "model"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder to work in, whose model `base` reads bytes. As most published weights are, it is in bf16."""
    from tests.bytewise import built, saved

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORKBENCH_RUNS_DIR", "runs")
    saved(built(initializer_range=0.1).bfloat16())
    return tmp_path


@pytest.fixture
def train(tmp_path):
    import workbench as wb

    def train(method="grpo", **parameters):
        return wb.train(
            method, **{"preset": "smoke", "runs_dir": tmp_path / "runs", "progress": False} | parameters
        )

    return train


@pytest.fixture(scope="session")
def six_runs(tmp_path_factory):
    import workbench as wb

    shared = {"preset": "smoke", "steps": 3, "runs_dir": tmp_path_factory.mktemp("six"), "progress": False}
    return [wb.train(method, seed=seed, **shared) for method in ("grpo", "nsr") for seed in range(3)]


@pytest.fixture(scope="session")
def probed_run(tmp_path_factory):
    """Its checkpoints differ widely, and its responses are short enough to enumerate."""
    import workbench as wb
    from tests.helpers import ENUMERABLE

    folder = tmp_path_factory.mktemp("probed")
    return wb.train("grpo", steps=4, checkpoint_every=2, learning_rate=2e-3, runs_dir=folder, **ENUMERABLE)


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    """A run with a hint, observations, a column of its own, and text that is hard to show."""
    from tests.views.odd import make_odd_run

    return make_odd_run(tmp_path_factory.mktemp("odd"))


@pytest.fixture(scope="session")
def unfinished_runs(tmp_path_factory):
    import workbench as wb
    from tests.helpers import edit_json

    shared = {"preset": "smoke", "runs_dir": tmp_path_factory.mktemp("unfinished"), "progress": False}
    steps = {"no steps": 0, "one step": 1, "blank": 2, "stopped": 2}
    runs = {name: wb.train(seed=seed, steps=steps[name], **shared) for seed, name in enumerate(steps)}
    for table in ("metrics", "episodes", "tokens", "evaluations", "checkpoints"):
        shutil.rmtree(runs["blank"].path / table)
    for name in ("blank", "stopped"):
        edit_json(runs[name].path / "run.json", status="running")
    return {name: wb.load_run(run.path) for name, run in runs.items()}
