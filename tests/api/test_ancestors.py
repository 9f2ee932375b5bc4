"""Nothing that happens to the runs before it changes or breaks a run."""

import os
import shutil
from pathlib import Path

import pytest

import workbench as wb
from tests.bytewise import built, saved, sums, train, variety
from tests.helpers import assert_same_weights
from workbench.interop.export import export
from workbench.launch.restore import training_turn

pytestmark = pytest.mark.usefixtures("project")
LORA = {"rewards": variety, "lora_rank": 4, "learning_rate": 0.01}


def samples_of(run):
    with training_turn():  # Forgets the model of the last probe.
        return wb.sample(run)[["response", "ref_logprob"]].to_dict("list")


def lengthen(parent):
    for steps in (4, 6):  # By the second time, the checkpoint that served is no longer kept.
        wb.resume(parent, steps=steps)


@pytest.mark.parametrize("role", ["model", "reference"])
@pytest.mark.parametrize("mishap", [lengthen, lambda parent: shutil.rmtree(parent.path)])
def test_a_parent_may_be_lengthened_or_deleted(mishap, role):
    parent = train(**LORA)
    child, unbroken = (train(**LORA, **{role: parent}, steps=steps) for steps in (2, 3))
    before = samples_of(child)
    mishap(parent)
    assert samples_of(child) == before
    assert_same_weights(wb.resume(child, steps=3), unbroken)


def test_the_last_run_of_a_chain_may_be_copied_alone(project):
    run = "base"
    for _ in range(3):
        run = train(**LORA, model=run, task=[{"question": f"{n} + 1?", "answer": n + 1} for n in range(30)])
    before, copy = samples_of(run), shutil.copytree(run.path, "archive/renamed")
    shutil.rmtree("runs")
    assert samples_of(copy) == before
    assert wb.resume(copy, steps=3).last_step == 3
    assert (export(wb.load_run(copy), project / "whole") / "model.safetensors").exists()


def test_a_resume_on_other_starting_weights_is_refused_and_writes_nothing():
    run = train(**LORA)
    written = (run.path / "run.json").read_text()
    shutil.copytree("base", "moved")
    saved(built(seed=1))
    for changes in ({}, {"model": saved(built(seed=2), "other")}):
        with pytest.raises(wb.WorkbenchError, match="weights"):
            wb.resume(run, steps=3, **changes)
    assert (run.path / "run.json").read_text() == written
    assert wb.resume(run, steps=3, model="moved").last_step == 3


def test_a_run_keeps_its_built_in_model_whatever_a_later_release_would_build(project, monkeypatch):
    run = train(model="micro")
    before = samples_of(run)
    monkeypatch.setenv("WORKBENCH_CACHE", str(project / "new cache"))
    assert samples_of(run) == before and wb.resume(run, steps=3).last_step == 3
    assert not list(project.glob("new cache/micro*"))


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_files_follow_the_umask(project, umask):
    before = os.umask(umask)
    try:
        run = train(model=train(**LORA, task=sums()), **LORA)
        made = [
            export(run, project / "whole"),
            wb.views.report(run, "pages/report.html").parent,
            Path("runs"),
        ]
    finally:
        os.umask(before)
    paths = [path for folder in made for path in folder.rglob("[!.]*")]
    assert any(path.suffix == ".safetensors" for path in paths)
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in paths} == {
        (True, 0o777 & ~umask),
        (False, 0o666 & ~umask),
    }
