import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import workbench as wb
from tests.helpers import python
from workbench.interop import mirror


def test_tensorboard_gets_each_step_once_across_a_resume(train):
    assert not (train(seed=1).path / "tensorboard").exists()
    run = wb.resume(train(mirror="tensorboard"), steps=4)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [one.step for one in events.Scalars("train/entropy")] == [1, 2, 3, 4]
    assert [one.value for one in events.Scalars("train/entropy")] == pytest.approx(
        run.metrics.entropy.tolist()
    )
    held_out = run.evaluations.groupby("step").correct.mean().to_dict()
    assert {one.step: one.value for one in events.Scalars("held_out/pass@1")} == pytest.approx(held_out)


@pytest.mark.slow
def test_weights_and_biases_gets_the_metrics_offline(tmp_path):
    from wandb.proto.wandb_internal_pb2 import Record

    script = "import workbench as wb; print(wb.train(preset='smoke', mirror='wandb', runs_dir='runs').path)"
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    done = python("-c", script, cwd=tmp_path, **offline)
    run, history = wb.load_run(done.stdout.split()[-1]), []
    for data in leveldb_records(next(run.path.glob("wandb/offline-*/*.wandb")).read_bytes()):
        items = Record.FromString(data).history.item
        history.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
    logged = {row["_step"]: row["train/entropy"] for row in history if "train/entropy" in row}
    assert (
        logged == pytest.approx(run.metrics.set_index("step").entropy.to_dict()) and not run.info["warnings"]
    )
    assert [row["_step"] for row in history if "held_out/pass@1" in row] == [0, 2]


def leveldb_records(log):
    """After the file's header, each has a checksum, a length and a kind. This log is under one block long."""
    place = 7
    while place + 7 <= min(len(log), 32768):
        length = int.from_bytes(log[place + 4 : place + 6], "little")
        if log[place + 6] == 1:
            yield log[place + 7 : place + 7 + length]
        place += 7 + length


def test_a_mirror_that_fails_does_not_end_the_run(train, monkeypatch):
    monkeypatch.setattr(mirror.TensorBoard, "add", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="Mirroring has stopped"):
        assert train(mirror="tensorboard").status == "finished"


def test_a_mirror_that_is_not_installed_is_refused_before_training(train, monkeypatch):
    monkeypatch.setattr(mirror, "find_spec", lambda name: None)
    with pytest.raises(wb.WorkbenchError, match=r"pip install 'rl-workbench\[wandb\]'"):
        train(mirror="wandb")
