import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import workbench as wb
from tests.helpers import edit_json, python
from workbench.core.files import atomic
from workbench.runs import writer


def test_a_dead_process_does_not_show_as_running(train):
    run = train()
    edit_json(run.path / "run.json", status="running")
    assert run.status == "interrupted"


def test_a_live_run_shows_as_running(train, tmp_path):
    def look(batch):
        batch.log(alive=wb.load_run(next(tmp_path.glob("runs/grpo*"))).status == "running")
        return batch

    assert train(wb.method("grpo").replace(select=[look])).metrics.alive.all()


def test_a_folder_that_is_no_readable_run_is_refused(train, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="is not a run"):
        wb.load_run(tmp_path)
    run = train()
    next(run.path.glob("metrics/*")).write_text("cut")
    with pytest.raises(wb.WorkbenchError, match=r"parquet is damaged"):
        _ = run.metrics
    edit_json(run.path / "run.json", format_version=99)
    with pytest.raises(wb.WorkbenchError, match="format version 99"):
        wb.load_run(run.path)
    (run.path / "run.json").write_text("{")
    with pytest.raises(wb.WorkbenchError, match=r"run\.json is damaged"):
        wb.load_run(run.path)


def test_a_failed_write_leaves_the_old_file_and_no_scraps(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic(tmp_path / "file") as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.slow
def test_the_recorded_run_opens_and_reports_without_torch(tmp_path):
    script = f"""
import sys, workbench as wb
run = wb.recorded_run()
wb.views.report(run, views=[wb.explore(run.path.parent)], path={str(tmp_path / "report.html")!r})
print(run.status, len(run.metrics) == run.settings.steps, "torch" in sys.modules)
"""
    assert python("-c", script, cold=True).stdout.split() == ["finished", "True", "False"]


def test_an_empty_table_has_the_columns_of_a_full_one(train):
    empty, full = train(steps=0), train()
    assert empty.tokens.empty and set(empty.episodes) == set(full.episodes)
    assert {name for name in set(full.tokens) - set(empty.tokens) if "top" not in name} == {
        "clipped_low",
        "clipped_high",
    }
    shutil.rmtree(empty.path / "evaluations")
    assert set(empty.evaluations) == set(full.evaluations) - {"kl"}


def test_one_step_is_read_from_its_own_part_and_row_groups_alone(train, monkeypatch):
    monkeypatch.setattr(writer, "_ROWS_PER_GROUP", 50)
    run, read = train(steps=6, checkpoint_every=3), []
    tokens, real = run.tokens, pq.ParquetFile.read_row_groups
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_groups", lambda *given: read.append(real(*given)) or read[-1]
    )
    expected = tokens.query("step == 5 and 3 <= episode < 9").reset_index(drop=True)
    pd.testing.assert_frame_equal(run.at("tokens", 5, episode=range(3, 9)), expected)
    # Row groups that straddle two steps hold the last episodes and the first, and so cannot be ruled out.
    assert len(expected) <= sum(map(len, read)) <= len(expected) + 4 * 50 < len(tokens) / 4
    assert run.steps("tokens") == [1, 2, 3, 4, 5, 6] and run.at("tokens", 9, ["token"]).empty


def test_a_manifest_that_lacks_a_key_is_refused_by_name(tmp_path):
    manifest = {key: value for key, value in wb.recorded_run().info.items() if key != "incidents"}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(wb.WorkbenchError, match="it lacks incidents"):
        wb.load_run(tmp_path)
