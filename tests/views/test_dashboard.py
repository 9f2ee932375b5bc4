import pytest

import workbench as wb
from tests.helpers import edit_json
from tests.views.odd import answer

FORM = {"method": "grpo", "preset": "smoke", "task": "", "steps": "", "seed": "0", "more": ""}


def test_it_lists_runs_as_they_change_and_names_those_that_do_not_open(train, tmp_path):
    view = wb.explore(tmp_path / "runs")
    assert answer(view, "listing")["note"].startswith("No runs in")
    run, broken = train(), train("nsr")
    (broken.path / "run.json").write_text("{")
    listing, ends = answer(view, "listing"), run.evaluations.groupby("step").correct.mean()
    (row,) = listing["rows"]
    assert (row["status"], row["steps"]) == ("finished", 2) and broken.path.name in listing["note"]
    assert [row["pass"], row["gain"]] == pytest.approx([ends[2], ends[2] - ends[0]], abs=1e-3)
    last = run.evaluations.query("step == 2")
    assert row["entropy"] == pytest.approx((last.entropy * last.length).sum() / last.length.sum(), rel=1e-3)
    wb.resume(run, steps=3, method=wb.method("rloo"))
    assert answer(view, "listing")["rows"][0].items() >= {"steps": 3, "method": "rloo"}.items()
    assert "Step 3 of 3" in answer(view, "watch", run.path.name)["note"]
    edit_json(run.path / "run.json", status="running")
    assert answer(view, "listing")["rows"][0]["status"] == "interrupted"
    with pytest.raises(wb.WorkbenchError, match="Unknown run"):
        view.ask("watch", "../elsewhere")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "gpro"}, "Did you mean 'grpo'"),
        ({"method": "mine.ipynb"}, "Unknown method"),
        ({"steps": "many"}, "steps cannot be 'many'"),
        ({"more": "learning_rat=1"}, "Did you mean 'learning_rate'"),
        ({"more": "kl_weight 0"}, "NAME=VALUE"),
        ({"more": "system_prompt='open"}, "No closing quotation"),
    ],
)
def test_a_faulty_form_starts_nothing(tmp_path, changes, message):
    view = wb.explore(tmp_path)
    with pytest.raises(wb.WorkbenchError, match=message):
        view.ask("start", FORM | changes)
    assert not list(tmp_path.iterdir()) and answer(view, "listing")["launches"] == []
