"""Programs that were written against a release keep working."""

import workbench as wb
from tests.promises.surface import current, pinned
from workbench.core.settings import Settings
from workbench.launch.notebook import NotebookParameters
from workbench.methods.catalog import catalog


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(pinned() - current()) == []


def test_whatever_is_public_is_pinned():
    assert sorted(current() - pinned()) == [], "To promise these, run python -m tests.promises.surface"


def test_no_setting_takes_a_hyperparameters_keyword():
    keywords = {key.rpartition(".")[2] for name in catalog() for key in wb.method(name).hyperparameters}
    assert keywords & {*Settings.model_fields, *NotebookParameters.model_fields} == {"temperature"}
