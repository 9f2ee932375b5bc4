import pytest

import workbench as wb
from tests.helpers import ROOT, workbench
from workbench.core import project
from workbench.methods.catalog import catalog


def test_init_copies_every_notebook_and_overwrites_nothing(tmp_path):
    folder = tmp_path / "my work"
    assert f"cd '{folder}'" in workbench("init", folder).stdout
    assert all((folder / entry.notebook).is_file() for entry in catalog().values())
    assert wb.load_run(folder / "data/recorded/grpo").status == "finished"
    (folder / project.TOUR).write_text("mine")
    (folder / "reports/demo.yaml").unlink()
    kept, copied = workbench("init", folder).stdout.splitlines()
    assert project.TOUR in kept and copied.startswith("Copied 1 file")
    assert (folder / project.TOUR).read_text() == "mine"


def test_what_using_a_clone_leaves_behind_is_not_copied(tmp_path, monkeypatch):
    wanted = ["data/rules.py", "docs/api.md", "notebooks/a.ipynb", "reports/a.yaml"]
    litter = ["docs/pictures.py", "notebooks/runs/a/run.json", "notebooks/.ipynb_checkpoints/a.ipynb"]
    for name in (*wanted, *litter, "reports/a.html", "data/__pycache__/rules.pyc"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(project, "SHIPPED", tmp_path)
    assert list(map(str, project.shipped_files())) == wanted


def test_a_file_in_a_folders_place_is_named_before_anything_is_copied(tmp_path):
    (tmp_path / "reports").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="reports is a file"):
        project.copy_project(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["reports"]


def test_lab_opens_the_project_around_it_and_never_an_installed_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert project.editable_project() == ROOT
    monkeypatch.setattr(project, "IS_CLONE", False)
    with pytest.raises(wb.WorkbenchError, match="workbench init DIR"):
        project.editable_project()
    project.copy_project(tmp_path)
    monkeypatch.chdir(tmp_path / "notebooks")
    assert project.editable_project() == tmp_path


def test_in_a_project_an_examples_name_means_the_projects_own_copy(tmp_path, monkeypatch):
    assert workbench("init", tmp_path).returncode == 0
    (tmp_path / "data/word_problems.jsonl").write_text('{"question": "Mine?", "answer": 1}')
    monkeypatch.chdir(tmp_path / "notebooks")
    assert [problem.prompt for problem in wb.load_problems("data/word_problems.jsonl")] == ["Mine?"]
