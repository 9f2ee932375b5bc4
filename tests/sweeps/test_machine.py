import pytest

import workbench as wb
from workbench.launch.settings import resolve_settings
from workbench.sweeps import machine
from workbench.sweeps.machine import Machine, check_sharing, threads_each, visible_gpus


@pytest.fixture(autouse=True)
def pretend_workers(monkeypatch):
    class Pretend:
        def __init__(self, order, environment):
            self.environment, self.result = environment, None

        def poll(self):
            return self.result

    monkeypatch.setattr(machine, "Attempt", Pretend)
    monkeypatch.setenv("OMP_NUM_THREADS", "16")


def start(pool, **settings):
    return pool.start(None, resolve_settings(settings))


def gpus_of(started):
    return started and started.environment.get("CUDA_VISIBLE_DEVICES")


def test_runs_spread_over_gpus_before_they_share_one():
    pool = Machine(None, 2, gpus=["4", "7"])
    started = [start(pool) for _ in range(5)]
    assert list(map(gpus_of, started)) == ["4", "7", "4", "7", None]
    assert started[0].environment["OMP_NUM_THREADS"] == "4"
    started[1].result = "ended"
    assert gpus_of(start(pool)) == "7"


def test_gpus_are_shared_only_if_asked_and_a_cpu_run_needs_none():
    pool = Machine(4, 1, gpus=["0"])
    assert [start(pool) is None, start(pool) is None, gpus_of(start(pool, device="cpu"))] == [
        False,
        True,
        None,
    ]
    assert "--runs-per-gpu" in pool.describe()


def test_a_run_on_several_gpus_has_them_to_itself():
    pool = Machine(8, 2, gpus=["0", "1", "2"])
    assert [gpus_of(start(pool, devices=count)) for count in (1, 2, 1, 1)] == ["0", "1,2", "0", None]


def test_a_named_gpu_is_reserved_and_keeps_its_number():
    pool = Machine(3, 1, gpus=["0", "1"])
    named = start(pool, device="cuda:0")
    assert named and gpus_of(named) is None and start(pool, device="cuda:0") is None
    assert gpus_of(start(pool)) == "1"


def test_what_can_never_fit_is_refused():
    with pytest.raises(wb.WorkbenchError, match="needs 2 GPUs on one machine, and has 1"):
        check_sharing(resolve_settings({"devices": 2}), 1, 1)
    with pytest.raises(wb.WorkbenchError, match="Lower vllm_memory_share"):
        check_sharing(resolve_settings({"sampler": "vllm"}), 1, 3)


def test_the_users_choice_of_gpus_is_kept(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert visible_gpus() == ["5", "GPU-ab"]


@pytest.mark.parametrize(
    ("cores", "slots", "threads"), [([16], 3, 5), ([2], 8, 1), ([8, 8], 3, 4), ([32, 4], 2, 16)]
)
def test_threads_are_shared_out(cores, slots, threads):
    assert threads_each(cores, slots) == threads
