"""The thread count follows the free cores. Its cost in seconds is a benchmark's matter."""

import pytest
import torch

from workbench.models import threads


@pytest.fixture
def machine(monkeypatch):
    """Eight cores. Between two looks a second passes, in which others keep `busy` of them at work."""
    state = {"busy": 0, "clock": -100.0, "others": 0.0, "threads": 8}

    def look():
        state["clock"] += 1
        state["others"] += state["busy"]
        return threads._Look(state["clock"], state["others"], 8)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_look", look)
    monkeypatch.setattr(threads, "_quota", lambda: state.get("quota", 8))
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    return state


def test_a_run_gives_way_to_other_work_and_takes_the_cores_back(machine):
    own, counts = threads.Threads(adapts=True), []
    for machine["busy"], machine["quota"] in ((0.1, 8), (3, 8), (20, 8), (0, 2), (0, 8), (5, 8)):
        own.adapt()
        counts.append(machine["threads"])
    own.restore()
    assert counts == [8, 5, 1, 2, 8, 3] and machine["threads"] == 8


def test_a_count_that_the_user_has_fixed_stays(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    machine["busy"] = 7
    threads.Threads(adapts=True).adapt()
    assert machine["threads"] == 8
