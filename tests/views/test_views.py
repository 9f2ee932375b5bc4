import math
import shutil
from itertools import combinations

import ipywidgets
import pandas as pd
import plotly.graph_objects as go
import pytest

import workbench as wb
from benchmarks.long_runs import Shape, write_run
from tests.helpers import edit_json
from tests.views.odd import (
    HOSTILE,
    answer,
    cells,
    control_of,
    drawn,
    embedded,
    moved,
    opening,
)
from workbench.views import text, theme
from workbench.views.theme import colour, styles
from workbench.views.view import NOTEBOOK_BYTES


def near(values):
    return pytest.approx(list(values), rel=1e-3, abs=1e-9)


def test_entropy_is_the_mean_over_seeds_within_their_range(six_runs):
    line = drawn(wb.views.entropy(six_runs).figures["Entropy"])["grpo"]
    seeds = pd.concat([run.metrics.entropy for run in six_runs[:3]], axis=1)
    assert line["y"] == near(seeds.mean(axis=1))
    assert line["low"] == near(seeds.min(axis=1)) and line["high"] == near(seeds.max(axis=1))


def test_a_steps_entropy_is_broken_down_by_size_position_and_token(six_runs):
    view, tokens = wb.views.entropy(six_runs[0]), six_runs[0].tokens.query("step == 2")
    _, path, sizes, positions = (
        drawn(figure)["grpo"] for figure in moved(view, "Step", "2").figures.values()
    )
    assert sum(y for x, y in zip(sizes["x"], sizes["y"], strict=True) if x > 0.1) == pytest.approx(
        (tokens.entropy >= 0.1).mean(), abs=1e-3
    )
    assert sum(sizes["y"]) == pytest.approx(1, abs=1e-3)
    assert (
        positions["y"][:6] == near(tokens.groupby("position").entropy.mean()[:6]) and positions["x"][0] == 1
    )
    token, share = cells(view)[0][1].split()[:2]
    high = tokens[tokens.entropy >= tokens.entropy.quantile(0.8, interpolation="lower")]
    assert int(share[:-1]) / 100 == pytest.approx((high.token == token).mean(), abs=0.06)
    assert path["x"] == near(six_runs[0].metrics.entropy) and path["y"] == near(six_runs[0].metrics.accuracy)


def test_pass_at_k_agrees_with_the_comparison_and_splits_by_category(six_runs):
    view = wb.views.pass_at_k(six_runs)
    curves, votes, *_ = map(drawn, view.figures.values())
    table = wb.compare(six_runs).set_index(["method", "metric"])
    for name in ("untrained", "grpo", "nsr"):
        for index, metric in ((0, "pass@1"), (-1, "pass@4")):
            shown = [curves[name][key][index] for key in ("y", "low", "high")]
            assert shown == near(table.loc[name, metric][["mean", "low", "high"]])
        assert votes[name]["y"][0] == curves[name]["y"][0] and votes[name]["y"][-1] < curves[name]["y"][-1]
    last = (
        pd.concat(run.evaluations.query("step == 3") for run in six_runs[3:])
        .groupby("category")
        .correct.mean()
    )
    assert drawn(view.figures["Final pass@1"])["nsr"]["x"] == near(last)
    for category, share in last.items():
        curve = drawn(moved(view, "Category", category).figures["Any of k is right"])["nsr"]
        assert curve["y"][0] == pytest.approx(share)


def test_the_map_sorts_problems_by_fate_and_opens_their_rollouts():
    run = wb.recorded_run()
    view, solved = wb.views.pass_at_k(run), run.evaluations.groupby(["step", "problem_id"]).correct.sum()
    blocks = {
        block["name"]: [cell[0] for cell in block["cells"]] for block in answer(view, "map", 0, 120)["blocks"]
    }
    assert set(blocks["lost"]) == set(solved[0].index[(solved[0] > 0) & (solved[120] == 0)]) != set()
    assert set(blocks["gained"]) == set(solved[0].index[(solved[0] == 0) & (solved[120] > 0)])
    assert sum(map(len, blocks.values())) == 128
    before, after = embedded(view)[("rollouts", 0, 120, blocks["lost"][0])]["sides"]
    assert before["responses"][0]["correct"] and not any(one["correct"] for one in after["responses"])
    (rule,) = view.figures["Any of k is right"].layout.shapes
    lead = [
        (
            solved[120].map(lambda c, k=k: wb.pass_at_k(32, c, k))
            - solved[0].map(lambda c, k=k: wb.pass_at_k(32, c, k))
        ).mean()
        for k in (rule.x0 - 1, rule.x0)
    ]
    assert lead[0] >= 0 > lead[1] and "one seed cannot establish that" in repr(view)


def test_seeds_that_are_missing_from_a_curve_are_named(six_runs, tmp_path):
    runs = [shutil.copytree(run.path, tmp_path / run.path.name) for run in six_runs[:3]]
    edit_json(runs[1] / "run.json", status="failed")
    for view in (wb.views.entropy, wb.views.pass_at_k):
        assert "Left out: grpo, seed 1 (failed)." in repr(view(runs))
    part = max(runs[2].glob("evaluations/*"))
    pd.read_parquet(part).replace({"step": {3: 2}}).to_parquet(part)
    part.rename(part.with_name(part.name.replace("3", "2")))
    assert "(step 2, 1 of 2 seeds)" in repr(moved(wb.views.pass_at_k(runs), "Checkpoint", "step 2"))


def test_each_of_forty_names_has_a_colour_of_its_own_whatever_stands_beside_it(monkeypatch):
    monkeypatch.setattr(theme, "_places", {"grpo": 0})
    names = ["mine", "untrained", "grpo", *(f"rule_{index}" for index in range(37))]
    together = {name: style["colour"] for name, style in styles(names).items()}
    assert all(styles([name])[name]["colour"] == together[name] for name in reversed(names))
    channels = [bytes.fromhex(one[1:]) for one in together.values()]
    assert min(math.dist(*pair) for pair in combinations(channels, 2)) > 30


def test_a_tables_column_has_its_methods_colour_or_else_one_of_its_own():
    names = ["grpo, right", "grpo, wrong", *(f"rule {index}" for index in range(12))]
    traces = wb.views.lines(pd.DataFrame(1, range(2), names), title="t").figures["t"].data
    colours = [trace.line.color for trace in traces]
    assert colours[0] == colours[1] == colour("grpo") and len(set(colours)) == 13
    assert traces[0].line.dash != traces[1].line.dash


def test_a_slider_keeps_the_zoom_and_is_not_upset_by_later_cells():
    scale = 2
    view = wb.views.slider(
        lambda a: {"y": [a, scale * a]}, [1, 2, 3], start=2, name="a", x=["p", "q"], title="t"
    )
    assert drawn(view.figures["t"])["y"]["y"] == [2, 4] and "from 2 to 4" in repr(view)
    controls, figure = view.widget.children[1].children
    figure.layout.xaxis.range, scale = (0, 1), 10
    controls.children[0].value = 2
    assert (figure.data[0].y, figure.layout.title.text, figure.layout.xaxis.range) == (
        (3, 6),
        "a: 3",
        (0, 1),
    )
    assert drawn(view.figures["t"])["y"]["y"] == [3, 6]


def test_a_spike_is_drawn_as_logged_however_long_the_run(tmp_path):
    shape = Shape(steps=1500, logged=1, groups=1, longest=4, steps_per_part=1500, problems=2, samples=2)
    (part,) = (folder := write_run(tmp_path / "run", shape)).glob("metrics/*")
    metrics = pd.read_parquet(part).assign(grad_norm=0.575)
    metrics.loc[metrics.step == 777, "grad_norm"], metrics.loc[metrics.step == 778, "grad_norm"] = 1e6, 0.5
    metrics.to_parquet(part)
    view = wb.views.metric(folder, "grad_norm")
    (line,) = view.figures["Gradient norm"].data
    logged = metrics.set_index("step").grad_norm[line.x.astype(int)].tolist()
    assert list(line.y) == logged and {777, 778} < set(line.x) and len(line.x) < 500
    (line,) = moved(view, "Curves", "mean of 75 steps").figures["Gradient norm"].data
    assert list(line.customdata[:, 0]) == logged and max(line.y) == pytest.approx(1e6 / 75, rel=1e-3)


def test_a_result_is_drawn_against_a_swept_value_with_each_seed(train, tmp_path):
    runs = [train(learning_rate=rate, seed=seed) for rate in (1e-2, 1e-4) for seed in (0, 1)]
    figure = wb.views.against([*runs, train(kl_weight=0)], "learning_rate").figures[
        "pass@1 against learning_rate"
    ]
    means, seeds, other, _ = figure.data
    results = [run.at("evaluations", 2).correct.mean() for run in (*runs[2:], *runs[:2])]
    assert list(seeds.y) == near(results) and list(means.y) == near(
        [sum(results[:2]) / 2, sum(results[2:]) / 2]
    )
    assert list(means.x) == [1e-4, 1e-2] and figure.layout.xaxis.type == "log"
    assert (means.name, other.name) == ("grpo (kl_weight=0.04)", "grpo (kl_weight=0.0)")
    (figure,) = wb.views.against(runs, "learning_rate", "grad_norm").figures.values()
    assert figure.data[1].y[-1] == pytest.approx(runs[1].metrics.grad_norm.iloc[-1])
    assert "The effect of learning_rate" in wb.views.report(runs, tmp_path / "report.html").read_text()
    for arguments in (["learning_rat"], ["steps", "entorpy"]):
        with pytest.raises(wb.WorkbenchError, match="Did you mean"):
            wb.views.against(runs, *arguments)


def test_every_view_gives_its_figures_and_a_widget(six_runs):
    arguments = {"against": (six_runs, "steps"), "metric": (six_runs, "kl"), "source": (wb.method("grpo"),)}
    names = set(wb.views.__all__) - {"report", "lines", "slider", "pareto"}
    views = {name: getattr(wb.views, name)(*arguments.get(name, [six_runs])) for name in names}
    assert len(ipywidgets.Tab([view.widget for view in views.values()]).children) == len(names)
    assert all(isinstance(figure, go.Figure) for view in views.values() for figure in view.figures.values())
    assert list(views["forest"].figures) == ["pass@1", "pass@4"] and views["credit"].figures == {}
    views["forest"].figures["pass@1"].update_layout(width=300)
    assert views["forest"].figures["pass@1"].layout.width == 300


def stored_views(runs):
    return [
        *(view(runs) for view in (wb.views.credit, wb.views.entropy, wb.views.pass_at_k, wb.diagnose)),
        wb.views.metric(runs, "accuracy", "grad_norm"),
        wb.what_if(runs),
        wb.fork(runs),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        Shape(steps=600, logged=600, groups=1, longest=4, steps_per_part=200, problems=8, samples=2),
        Shape(steps=2, logged=2, groups=1, longest=9000, steps_per_part=1, problems=3, samples=8),
    ],
    ids=["many steps", "long responses"],
)
def test_a_view_stays_small_whatever_the_run(shape, tmp_path):
    views = stored_views(write_run(tmp_path / "run", shape))
    assert max(len(view.html(NOTEBOOK_BYTES)) for view in views) < 400_000
    held = embedded(views[0])
    (first, *_), steps = (one for question, one in held.items() if question[0] == "step"), held["steps", 0]
    assert steps["count"] == shape.logged >= len(steps["steps"]) and first["groups"]
    assert any(one.get("tokens") or one.get("rollouts", [{}])[0].get("tokens") for one in held.values())


def test_source_shows_a_methods_own_changes():
    shown = repr(wb.views.source(wb.method("dr_grpo")))
    assert "def centred" in shown and "def constant_length" in shown and "ClippedRatio" not in shown


@pytest.mark.slow
def test_the_report_shows_gradient_norm_and_tied_groups(six_runs, tmp_path):
    page = wb.views.report(six_runs, tmp_path / "report.html").read_text()
    assert "Gradient norm" in page and "Share of tied groups" in page
    assert "Differences from grpo" in page and "no evidence about large models" in page


@pytest.mark.slow
def test_the_report_keeps_experiments_apart_and_says_how_runs_differ(train, tmp_path):
    runs = [train(), train("nsr", steps=3), train(eval_samples=1)]
    page = wb.views.report(runs, tmp_path / "report.html", baseline="grpo").read_text()
    assert page.count("<section id=") == 2 and "These runs differ in steps: 2 for grpo; 3 for nsr." in page
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'grpo'"):
        wb.views.report(runs, tmp_path / "report.html", baseline="gpro")
    with pytest.raises(wb.WorkbenchError, match=r"must be an \.html file"):
        wb.views.report(runs, runs[0].path / "run.json")


def test_names_stay_text(train, tmp_path):
    run = train(wb.method("grpo").replace(name=HOSTILE))
    views = [*stored_views(run), wb.explore(run.path.parent), wb.views.claim(run)]
    page = wb.views.report(run, tmp_path / "report.html", title=HOSTILE, notes=[HOSTILE], views=views[:-1])
    assert not any(
        "<img src=x" in markup
        for markup in (page.read_text(), *(view.html(NOTEBOOK_BYTES) for view in views))
    )
    with pytest.raises(wb.WorkbenchError, match="not a DataFrame"):
        wb.views.report(run, page, views=[run.metrics])


@pytest.mark.slow
def test_empty_one_step_and_unfinished_runs_give_views_that_say_so(unfinished_runs, tmp_path):
    for name, runs in (unfinished_runs | {"all": list(unfinished_runs.values())}).items():
        page = wb.views.report(runs, tmp_path / "report.html", views=stored_views(runs)).read_text()
        assert ("No run has finished" in page) == (name in ("blank", "stopped"))
    assert "Nothing has been evaluated yet" in repr(wb.views.pass_at_k(unfinished_runs["blank"]))
    assert "It is interrupted after step 0. No step has been logged yet" in repr(
        wb.diagnose(unfinished_runs["blank"])
    )
    assert "(step 2, unfinished)" in repr(wb.views.pass_at_k(unfinished_runs["stopped"]))
    assert (
        "No tokens have been logged"
        in answer(wb.views.credit(unfinished_runs["no steps"]), "steps", 0)["reason"]
    )


def test_the_report_states_changed_hyperparameters_and_survives_an_ambiguous_baseline(train, tmp_path):
    page = wb.views.report(
        [train(), train(kl_weight=0)], tmp_path / "report.html", baseline="grpo"
    ).read_text()
    assert (
        "ran with kl_weight = 0.0, where its default is 0.04" in page and "grpo is not the baseline" in page
    )


def test_on_stored_responses_views_open_where_there_is_something_to_see(train):
    run = train("dpo", steps=4, watch_every=2, prompts_per_step=32)
    sampled = run.metrics.dropna(subset="entropy").step.tolist()
    entropy = wb.views.entropy(run)
    assert control_of(entropy, "Step")[2].labels == list(map(str, sampled)) and len(sampled) < 4
    assert cells(entropy)
    assert opening(wb.views.credit(run, colour="implicit_reward"))["start"]["step"] == 4


def test_words_that_an_interrupt_kept_from_the_page_are_sent_again(monkeypatch):
    def interrupt(bundle):
        raise KeyboardInterrupt

    status = text.paragraph("Step 1")
    widget = status.widget
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(status._outputs, "update", interrupt)
        status.become(text.paragraph("Step 2"))
    status.become(text.paragraph("Step 2"))
    assert widget.outputs[0]["data"]["text/plain"] == "Step 2"
