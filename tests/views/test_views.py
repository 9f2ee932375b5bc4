import shutil

import pandas as pd
import pytest

import workbench as wb
from benchmarks.long_runs import Shape, write_run
from tests.helpers import edit_json
from tests.views.odd import HOSTILE, answer, embedded, opening
from workbench.views.theme import PALETTE, styles


def by_name(chart):
    return {series["name"]: series for series in chart["series"]}


def near(values):
    return pytest.approx(list(values), rel=1e-3, abs=1e-9)


def test_entropy_is_the_mean_over_seeds_within_their_range(six_runs):
    line = by_name(opening(wb.views.entropy(six_runs))["charts"][0])["grpo"]
    seeds = pd.concat([run.metrics.entropy for run in six_runs[:3]], axis=1)
    assert line["y"] == near(seeds.mean(axis=1))
    assert line["low"] == near(seeds.min(axis=1)) and line["high"] == near(seeds.max(axis=1))


def test_a_steps_entropy_is_broken_down_by_size_position_and_token(six_runs):
    view, tokens = wb.views.entropy(six_runs[0]), six_runs[0].tokens.query("step == 2")
    shown = answer(view, "tokens", 2)
    sizes, positions = (by_name(chart)["grpo"] for chart in shown["charts"])
    assert sum(y for x, y in zip(sizes["x"], sizes["y"], strict=True) if x > 0.1) == pytest.approx(
        (tokens.entropy >= 0.1).mean(), abs=1e-3
    )
    assert sum(sizes["y"]) == pytest.approx(1, abs=1e-3)
    assert (
        positions["y"][:6] == near(tokens.groupby("position").entropy.mean()[:6]) and positions["x"][0] == 1
    )
    token, share, mean = shown["forks"][0]["tokens"][0]
    high = tokens[tokens.entropy >= tokens.entropy.quantile(0.8, interpolation="lower")]
    assert share == pytest.approx((high.token == token).mean(), abs=0.06) and mean > tokens.entropy.quantile(
        0.75
    )
    path = by_name(opening(view)["charts"][1])["grpo"]
    assert path["x"] == near(six_runs[0].metrics.entropy) and path["y"] == near(six_runs[0].metrics.accuracy)


def test_pass_at_k_agrees_with_the_comparison_and_splits_by_category(six_runs):
    parts = answer(wb.views.pass_at_k(six_runs), "curves", 3)["parts"]
    curves, votes = map(by_name, parts[0]["charts"])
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
    assert {
        part["category"]: by_name(part["charts"][0])["nsr"]["y"][0] for part in parts[1:]
    } == pytest.approx(last.to_dict(), rel=1e-3)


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
    (rule,) = answer(view, "curves", 120)["parts"][0]["charts"][0]["rules"]
    lead = [
        (
            solved[120].map(lambda c, k=k: wb.pass_at_k(32, c, k))
            - solved[0].map(lambda c, k=k: wb.pass_at_k(32, c, k))
        ).mean()
        for k in (rule["x"] - 1, rule["x"])
    ]
    assert lead[0] >= 0 > lead[1] and "one seed cannot establish that" in repr(view)


def test_seeds_that_are_missing_from_a_curve_are_named(six_runs, tmp_path):
    runs = [shutil.copytree(run.path, tmp_path / run.path.name) for run in six_runs[:3]]
    edit_json(runs[1] / "run.json", status="failed")
    for view in (wb.views.entropy, wb.views.pass_at_k):
        assert opening(view(runs))["note"].endswith("Left out: grpo, seed 1 (failed).")
    part = max(runs[2].glob("evaluations/*"))
    pd.read_parquet(part).replace({"step": {3: 2}}).to_parquet(part)
    part.rename(part.with_name(part.name.replace("3", "2")))
    assert (
        "(step 2, 1 of 2 seeds)" in answer(wb.views.pass_at_k(runs), "curves", 2)["parts"][0]["findings"][0]
    )


def test_a_method_has_one_colour_whatever_stands_beside_it():
    names = ["grpo", "dapo", "mine", *(f"rule_{index}" for index in range(9))]
    together = styles(names)
    assert all(together[name]["colour"] == styles([name])[name]["colour"] in PALETTE for name in names)
    assert len({(one["colour"], one["dash"]) for one in together.values()}) == len(names)


def test_a_tables_column_has_its_methods_colour_or_else_one_of_its_own():
    names = ["grpo, right", "grpo, wrong", *(f"rule {index}" for index in range(7))]
    ((chart,),) = opening(wb.views.lines(pd.DataFrame(1, range(2), names), title="t"))["frames"]
    colours = [by_name(chart)[name]["colour"] for name in names]
    assert colours[0] == colours[1] == styles(["grpo"])["grpo"]["colour"] and len(set(colours)) == 8


def test_a_slider_holds_every_position():
    view = wb.views.slider(lambda a: {"y": [a, 2 * a]}, [1, 2, 3], start=2, name="a", x=["p", "q"], title="t")
    shown = opening(view)
    assert [by_name(chart)["y"]["y"] for (chart,) in shown["frames"]] == [[1, 2], [2, 4], [3, 6]]
    assert shown["control"]["start"] == 1 and "from 2 to 4" in repr(view)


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
    assert max(len(view._repr_html_()) for view in views) < 240_000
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
    assert "Gradient norm" in page and "Groups with equal rewards" in page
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
        "<img src=x" in markup for markup in (page.read_text(), *(view._repr_html_() for view in views))
    )
    with pytest.raises(wb.WorkbenchError, match="not a DataFrame"):
        wb.views.report(run, page, views=[run.metrics])


@pytest.mark.slow
def test_empty_one_step_and_unfinished_runs_give_views_that_say_so(unfinished_runs, tmp_path):
    # A finished run adds the forest plot, and one with steps its cost.
    for name, runs in (unfinished_runs | {"all": list(unfinished_runs.values())}).items():
        page = wb.views.report(runs, tmp_path / "report.html", views=stored_views(runs)).read_text()
        assert page.count("<script>mount(") == 12 + {"no steps": 1, "one step": 2, "all": 2}.get(name, 0)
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
    assert opening(entropy := wb.views.entropy(run))["steps"] == sampled and len(sampled) < 4
    assert answer(entropy, "tokens", sampled[-1])["forks"]
    assert opening(wb.views.credit(run, colour="implicit_reward"))["start"]["step"] == 4
