import re

import nbformat
import pytest

import workbench as wb
from tests.helpers import NOTEBOOKS, ROOT
from tests.sweeps.helpers import notebook
from workbench.launch.notebook import OF_THE_DATA, Experiment
from workbench.methods.catalog import catalog
from workbench.sweeps.execution import execute
from workbench.sweeps.jobs import _read, prepare


def test_command_line_text_gets_its_declared_type():
    given = {
        "learning_rate": "1e-5",
        "progress": "false",
        "system_prompt": "007",
        "baseline": "None",
        "fresh": "false",
    }
    assert prepare("dapo", given | {"dapo.clip_high": "0.3", "token_budget": "50"}).parameters == {
        "learning_rate": 1e-5,
        "progress": False,
        "system_prompt": "007",
        "baseline": None,
        "fresh": False,
        "dapo__clip_high": 0.3,
        "token_budget": 50,
        "method": "dapo",
    }


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"stesp": "2"}, "Did you mean 'steps'"),
        ({"basline": "grpo"}, "Did you mean 'baseline'"),
        ({"baseline": "gpro"}, "Did you mean 'grpo'"),
        ({"clip_high": "high"}, "clip_high cannot be 'high'"),
        ({"method": "nsr"}, "given twice"),
    ],
)
def test_a_bad_parameter_never_reaches_papermill(given, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        prepare("grpo", given)


def test_a_plain_notebook_takes_only_what_it_declares(tmp_path):
    path = notebook(tmp_path / "mine.ipynb", "steps: int | None = None\nverbose = True\nsizes = [1]")
    given = {"steps": "3", "verbose": "false", "sizes": "[1, 2]"}
    assert prepare(path, given).parameters == {"steps": 3, "verbose": False, "sizes": [1, 2]}
    with pytest.raises(wb.WorkbenchError, match="'seed'"):
        prepare(path, {"seed": "1"})
    with pytest.raises(wb.WorkbenchError, match="plain literals"):
        prepare(notebook(tmp_path / "derived.ipynb", "a = 1\nb = a * 2"), {})


@pytest.mark.parametrize("name", catalog())
def test_a_notebooks_defaults_are_its_methods(name):
    job = prepare(name, {})
    experiment = Experiment.from_parameters(_read(job.notebook)[0] | job.parameters)
    usual = wb.method(name)
    data = {key: usual.hyperparameter(key) for key in OF_THE_DATA if usual.accepts(key)}
    assert experiment.method.configure(**data) == usual


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_stored_without_outputs_and_explain_each_parameter(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    (parameters,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    assert all("# " in line for line in parameters.splitlines())


@pytest.mark.parametrize("notebook", sorted({entry.notebook for entry in catalog().values()}))
def test_method_notebooks_have_the_same_parts_in_the_same_order(notebook):
    cells = nbformat.read(ROOT / notebook, as_version=4).cells
    text = "\n".join(cell.source for cell in cells)
    parts = [
        "**Claim",
        "# Parameters",
        "experiment.use(",
        "views.slider(",
        "experiment.train(",
        "views.claim(",
        "**Try next**",
    ]
    places = [text.find(part) for part in parts]
    assert -1 not in places and places == sorted(places)
    assert cells[0].source.startswith("# ") and re.findall(r"^\d", cells[-1].source, re.MULTILINE) == [
        "1",
        "2",
    ]


def test_your_method_defines_its_rule_in_at_most_10_lines():
    cells = nbformat.read(ROOT / "notebooks/your_method.ipynb", as_version=4).cells
    (rule,) = (cell.source for cell in cells if "credit=" in cell.source)
    assert len(rule.splitlines()) <= 10


@pytest.mark.slow
def test_a_kernel_that_the_system_kills_is_put_down_to_memory_and_its_outputs_are_kept(tmp_path):
    kill = "import os; os.kill(os.getpid(), 9)"
    killed = notebook(tmp_path / "killed.ipynb", "seed = 0", "print('so far')", kill)
    with pytest.raises(wb.WorkbenchError, match=r"memory ran out\. Lower micro_batch_tokens") as error:
        execute(prepare(killed, {}))
    kept = nbformat.read(str(error.value).rpartition(" See ")[2], as_version=4)
    assert [output.text for output in kept.cells[-2].outputs] == ["so far\n"]
