import html

import pytest

import workbench as wb
from tests.helpers import edit_json
from tests.views.odd import cells, drawn


def test_it_lists_runs_as_they_change_and_names_those_that_do_not_open(train, tmp_path):
    view = wb.explore(tmp_path / "runs")
    assert "No runs in" in repr(view)
    run, broken = train(), train("nsr")
    (broken.path / "run.json").write_text("{")
    (table, note), ends = view.listing.read(), run.evaluations.groupby("step").correct.mean()
    (row,) = table.to_dict("records")
    assert (row["Status"], row["Steps"]) == ("finished", 2) and broken.path.name in note
    assert [row["Held-out pass@1"], row["Change"]] == pytest.approx([ends[2], ends[2] - ends[0]])
    last = run.evaluations.query("step == 2")
    assert row["Entropy"] == pytest.approx((last.entropy * last.length).sum() / last.length.sum())
    wb.resume(run, steps=3, method=wb.method("rloo"))
    view.refresh()
    assert cells(view)[0][0] == "rloo" and "Step 3 of 3" in repr(view)
    edit_json(run.path / "run.json", status="running")
    view.refresh()
    assert cells(view)[0][3] == "interrupted" and f"wb.resume({str(run.path)!r})" in repr(view)


def test_two_seeds_of_a_method_are_compared_in_two_colours(six_runs):
    view = wb.explore(six_runs[0].path.parent)
    view.follow.value, view.beside.value = six_runs[0].path.name, six_runs[1].path.name
    figure = view.figures["Entropy"]
    assert drawn(figure)["grpo, seed 1"]["y"] == list(six_runs[1].metrics.entropy)
    assert len({trace.line.color for trace in figure.data}) == 2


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
    for name, value in ({"preset": "smoke"} | changes).items():
        view.form[name].value = value
    view.start.click()
    assert message in html.unescape(view.refusal.value)
    assert not list(tmp_path.iterdir()) and not view.launches.children
