import html
import json
import shutil

import pandas as pd
import pytest

import workbench as wb

HOSTILE = '</script><img src=x onerror="window.hacked=1"> $a$ {{ 7 * 7 }}'


def lines_of(figure):
    return {trace.name: list(trace.y) for trace in figure.data if trace.name}


def test_entropy_is_the_mean_over_seeds_within_their_range(six_runs):
    figure = wb.views.entropy(six_runs)
    seeds = pd.concat([run.metrics.entropy for run in six_runs[:3]], axis=1)
    assert lines_of(figure)["grpo"] == pytest.approx(list(seeds.mean(axis=1)))
    assert list(figure.data[0].y) == pytest.approx([*seeds.max(axis=1), *seeds.min(axis=1)[::-1]])


def test_pass_at_k_stands_beside_the_untrained_model(six_runs):
    curves = lines_of(wb.views.pass_at_k(six_runs[0]))
    solved = six_runs[0].evaluations.groupby(["step", "problem_id"]).correct.any().groupby("step").mean()
    assert {name: curve[-1] for name, curve in curves.items()} == {"untrained": solved[0], "grpo": solved[3]}


def test_the_browser_holds_the_logged_numbers(six_runs):
    run = six_runs[0]
    (step,) = wb.views.credit(run, step=2).data["runs"][0]["steps"]
    rollouts = [rollout for group in step["groups"] for rollout in group["rollouts"]]
    logged = run.tokens.query("step == 2")
    assert [token for rollout in rollouts for token in rollout["tokens"]] == list(logged.token)
    for column in ("credit", "entropy", "logprob", "push"):
        assert [x for rollout in rollouts for x in rollout[column]] == pytest.approx(
            list(logged[column]), rel=0.01
        )
    with pytest.raises(wb.WorkbenchError, match=r"It has steps \[1, 2, 3\]"):
        wb.views.credit(run, step=9)


def test_the_browser_embeds_a_bounded_sample():
    assert len(wb.views.credit(wb.recorded_run())._repr_mimebundle_()["text/html"]) < 1_000_000


def test_a_slider_holds_every_position():
    figure = wb.views.slider(
        lambda a: {"y": [a, 2 * a]}, [1, 2, 3], start=2, name="a", x=["p", "q"], title="t"
    )
    assert lines_of(figure) == {"y": [2, 4]}
    assert [step.args[0]["y"] for step in figure.layout.sliders[0].steps] == [[[1, 2]], [[2, 4]], [[3, 6]]]


def test_source_shows_a_methods_own_changes():
    shown = repr(wb.views.source(wb.method("dr_grpo")))
    assert "def centred" in shown and "def constant_length" in shown and "ClippedRatio" not in shown


def test_pitfall_20_the_report_shows_gradient_norm_and_tied_groups(six_runs, tmp_path):
    page = wb.views.report(six_runs, tmp_path / "report.html").read_text()
    assert "gradient norm" in page and "share of groups with equal rewards" in page
    assert "Differences from grpo" in page and "no evidence about large models" in page


def test_the_report_keeps_experiments_apart_and_says_how_runs_differ(train, tmp_path):
    runs = [train(), train("nsr", steps=3), train(eval_samples=1)]
    page = wb.views.report(runs, tmp_path / "report.html", baseline="grpo").read_text()
    assert page.count("<section id=") == 2 and "These runs differ in steps: grpo 2; nsr 3." in page
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'grpo'"):
        wb.views.report(runs, tmp_path / "report.html", baseline="gpro")
    with pytest.raises(wb.WorkbenchError, match=r"must be an \.html file"):
        wb.views.report(runs, runs[0].path / "run.json")


def test_names_stay_text(train, tmp_path):
    run = train(wb.method("grpo").replace(name=HOSTILE))
    page = wb.views.report(run, tmp_path / "report.html", title=HOSTILE, notes=[HOSTILE]).read_text()
    frame = wb.views.credit(run)._repr_mimebundle_()["text/html"]
    for markup in (
        page,
        frame,
        html.unescape(frame.partition("<small>")[0]),
        wb.views.claim(run)._repr_html_(),
    ):
        assert "<img src=x" not in markup
    assert "<img" not in json.dumps(list(lines_of(wb.views.entropy(run))))


def test_runs_with_no_steps_or_no_tables_still_give_a_report(train, tmp_path):
    evaluated, blank = train(steps=0), train(seed=1)
    for table in ("metrics", "episodes", "tokens", "evaluations"):
        shutil.rmtree(blank.path / table)
    (blank.path / "run.json").write_text(json.dumps(blank.info | {"status": "running"}))
    for runs in (evaluated, blank, [evaluated, blank]):
        assert "No step has been logged yet" in wb.views.report(runs, tmp_path / "report.html").read_text()


def test_the_report_states_changed_hyperparameters_and_survives_an_ambiguous_baseline(train, tmp_path):
    page = wb.views.report(
        [train(), train(kl_weight=0)], tmp_path / "report.html", baseline="grpo"
    ).read_text()
    assert (
        "ran with kl_weight = 0.0, where its default is 0.04" in page and "grpo is not the baseline" in page
    )
