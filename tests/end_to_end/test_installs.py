"""The package as users get it: in a clean environment, with no checkout in reach."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests import environments
from tests.helpers import ROOT, python
from workbench.core.project import shipped_files

pytestmark = pytest.mark.slow


def wheel_with_the_pinned_versions(folder):
    built = python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cold=True)
    assert built.returncode == 0, built.stderr
    return [*folder.glob("*.whl"), "-c", ROOT / "constraints.txt"]


def last_commit_with_the_newest_versions(folder):
    # Another torch would be a download of gigabytes.
    (torch,) = (line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("torch=="))
    return ["--upgrade", "--upgrade-strategy", "eager", f"git+{ROOT.as_uri()}", torch]


@pytest.mark.parametrize("source", [wheel_with_the_pinned_versions, last_commit_with_the_newest_versions])
def test_init_run_and_report_work_after_a_plain_install(source, tmp_path):
    programs, project = tmp_path / "env/bin", tmp_path / "project"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables |= {"PATH": f"{programs}{os.pathsep}{os.defpath}", "WORKBENCH_RUNS_DIR": "runs"}

    def call(*command, cwd=project):
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=1500)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout.strip()

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    environments.create(programs.parent, declared)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    call(*pip, "install", "--quiet", "--no-compile", *source(tmp_path), cwd=tmp_path)
    where = call("python", "-c", "import workbench; print(workbench.__file__)", cwd=tmp_path)
    assert Path(where).is_relative_to(programs.parent)

    call("workbench", "init", project, cwd=tmp_path)
    # A notebook is found by its method's name in the package, or by its path in the project.
    notebook = "notebooks/policy_gradient/dr_grpo.ipynb"
    if source is wheel_with_the_pinned_versions:
        copied = (file.relative_to(project) for file in project.rglob("*") if file.is_file())
        assert sorted(copied) == shipped_files()
        notebook = "dr_grpo"
    run = call("workbench", "run", notebook, "-p", "preset", "smoke", "-p", "baseline", "grpo")
    assert (project / run.splitlines()[-1] / "notebook.ipynb").is_file()
    page = Path(call("workbench", "report", "runs", "-o", "report.html")).read_text()
    assert "Verdicts against grpo" in page and "dr_grpo" in page
