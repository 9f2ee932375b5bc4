import pytest

from tests.golden import SEEDS, checker_cases, recorded, summary
from tests.helpers import method_cases
from workbench.core.behaviour import BEHAVIOUR
from workbench.methods.catalog import catalog

ADVICE = (
    "Results have changed. If a stage's own code did that, run `python -m tests.golden NAME`. Otherwise "
    "raise BEHAVIOUR in workbench/core/behaviour.py, and run `python -m tests.golden`."
)


def test_the_record_is_of_this_version_and_of_every_method():
    record = recorded()
    assert (record["behaviour"], record["checker"]) == (BEHAVIOUR, checker_cases()), ADVICE
    assert record["methods"].keys() == catalog().keys()


def agrees(name, runs_dir, **settings):
    pairs = zip(SEEDS, recorded()["methods"][name], strict=True)
    return any(
        summary(name, seed, runs_dir, **settings) == pytest.approx(golden, rel=2e-3, abs=1e-4)
        for seed, golden in pairs
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", method_cases(catalog()))
def test_a_method_gives_what_it_gave(name, tmp_path):
    assert agrees(name, tmp_path), ADVICE


def test_other_rounding_passes_and_a_small_change_does_not(tmp_path):
    assert agrees("grpo", tmp_path, fastest_path="plain")
    assert not agrees("grpo", tmp_path, learning_rate=1.1e-3)
