import pytest
from IPython.core.interactiveshell import InteractiveShell

import workbench as wb


@pytest.fixture
def cell(tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    yield lambda source: shell.run_cell(source, store_history=True).raise_error()
    InteractiveShell.clear_instance()


def test_injected_parameters_join_the_notebooks_own(cell):
    cell("# Parameters, to edit\nmethod = 'dapo'\nsteps = None\nclip_high = 0.28")
    cell("# Parameters\nsteps = 3\ndapo__clip_low = '0.1'\nfresh = 'false'")
    experiment = wb.experiment()
    assert (experiment.method.name, experiment.settings, experiment.fresh) == ("dapo", {"steps": 3}, False)
    assert experiment.method.stage("objective").clip_low == 0.1


@pytest.mark.parametrize("first_line", ["# Parameters", "# Parameters, to edit"])
def test_a_typo_is_refused_until_its_line_is_gone_and_other_variables_never_matter(cell, first_line):
    cell(f"{first_line}\nstesp = 3\nquantile = 0.5")
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'steps'"):
        wb.experiment(own=["quantile"])
    cell("temperature = 99")
    cell(f"{first_line}\nsteps = 3\nquantile = 0.5")
    assert wb.experiment(own=["quantile"]).settings == {"steps": 3}


def test_the_baseline_shares_the_settings_but_not_the_hyperparameters(cell):
    cell(
        "# Parameters, to edit\nmethod = 'dr_grpo'\nbaseline = 'grpo'\n"
        "preset = 'smoke'\nclip_low = 0.5\nseed = 4"
    )
    primary, baseline = wb.experiment().train()
    assert primary.settings == baseline.settings and primary.settings.seed == 4
    assert [run.info["method"]["hyperparameters"]["clip_low"] for run in (primary, baseline)] == [0.5, 0.2]


def test_a_parameters_cell_without_the_comment_is_not_silently_ignored(cell):
    cell("method = 'dapo'\nsteps = 50")
    cell("# Parameters\nseed = 1")
    with pytest.raises(wb.WorkbenchError, match="must begin with the comment"):
        wb.experiment()


def test_a_cell_can_ask_for_a_fresh_run(cell):
    cell("# Parameters\nmethod = 'grpo'\npreset = 'smoke'\nsteps = 1")
    (first,), (again,), (fresh,) = (wb.experiment().train(**more) for more in ({}, {}, {"fresh": True}))
    assert first.path == again.path != fresh.path
