import json
from pathlib import Path

import nbformat
import pytest

import workbench as wb
from tests.helpers import ROOT, python, workbench


def test_list_names_each_methods_notebook_without_importing_torch():
    done = python("-X", "importtime", "-m", "workbench", "list", "--json")
    methods = json.loads(done.stdout)
    assert "torch" not in done.stderr and "pandas" not in done.stderr
    assert {"grpo", "nsr", "forking_tokens"} <= {method["name"] for method in methods}
    assert all(
        (ROOT / method["notebook"]).is_file() and method["family"] and method["fidelity"]
        for method in methods
    )
    assert "countdown" in workbench("list").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "grpo", "-p", "learning_rat", "1"], "Did you mean 'learning_rate'"),
        (["run", "grpo", "-p", "seed", "-1"], "seed cannot be '-1'"),
        (["run", "grpo", "-p", "steps"], "-p takes a name and a value"),
        (["run", "nothing.ipynb"], "does not exist"),
        (["sweep", "nothing.yaml"], "Cannot read nothing.yaml"),
        (["report", "nothing"], "is not a run"),
    ],
)
def test_a_mistake_prints_one_line_and_loads_no_model(arguments, message, tmp_path):
    done = workbench(*arguments, cwd=tmp_path, WORKBENCH_CACHE=str(tmp_path / "cache"))
    assert done.returncode == 1 and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_run_executes_the_notebook_and_ends_with_the_run_folder(train, tmp_path):
    parameters = ["-p", "preset", "smoke", "-p", "runs_dir", "runs", "-p", "nsr.positive_weight", "0.3"]
    done = workbench("run", "nsr", *parameters, cold=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    run = wb.load_run(done.stdout.splitlines()[-1])
    assert (run.name, run.status) == ("nsr", "finished") and "nsr, seed 0" in done.stderr
    assert run.path == train("nsr", positive_weight=0.3).path
    cells = nbformat.read(run.path / "notebook.ipynb", as_version=4).cells
    assert any(
        "Credit explorer" in output.get("data", {}).get("text/html", "")
        for c in cells
        for output in c.get("outputs", ())
    )


@pytest.mark.slow
def test_report_takes_a_folder_of_runs(six_runs, tmp_path):
    done = workbench("report", six_runs[0].path.parent, "-o", tmp_path / "out.html", "--baseline", "nsr")
    assert "Differences from nsr" in Path(done.stdout.strip()).read_text()
