import math
import re

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import HOME, ON_THE_CLIFF
from tests.views.odd import cells, drawn, words
from tests.views.test_views import near
from workbench.analysis.seeds import tokens_to_reach
from workbench.analysis.visits import visits
from workbench.tasks.loading import load_task


@pytest.fixture(scope="module")
def hinted(tmp_path_factory):
    """So few problems that they recur."""
    few = {"task": load_task("cliff").train[:12], "eval_task": "cliff", "prompts_per_step": 12, "steps": 3}
    shared = {"preset": "smoke", "runs_dir": tmp_path_factory.mktemp("hinted"), "progress": False}
    return wb.train("scaf_grpo", **HOME["scaf_grpo"] | few | shared, max_new_tokens=28, checker=is_solved)


def is_solved(prompt, response):
    task = load_task("cliff")
    return task.check(next(one for one in task.train if one.prompt == prompt), response)


@pytest.mark.slow
def test_a_visit_holds_its_help_and_the_success_of_the_next(hinted):
    table, fresh = visits(hinted), hinted.episodes.query("origin == 'fresh'")
    success = fresh.groupby(["problem_id", "step"]).correct.mean()
    for one in table.itertuples():
        assert one.success == fresh[(fresh.step == one.step) & (fresh.group == one.group)].correct.mean()
        following = [*success[one.problem_id].loc[one.step + 1 :], math.nan][0]
        assert one.next_success == pytest.approx(following, nan_ok=True)
        assert pd.isna(one.help) == (one.success > 0)
    assert table.groupby("step").rescued.sum().tolist() == hinted.metrics.rescued_groups.tolist()


def test_the_guidance_view_counts_every_failed_group_and_lists_real_rescues(hinted):
    view = wb.views.guidance(hinted)
    bars = drawn(view.figures["The help that gave a first success"])
    counts = {name: pd.Series(one["y"]).sum() for name, one in bars.items()}
    assert sum(counts.values()) == hinted.metrics.failed_groups.sum()
    assert sum(counts.values()) - counts.get("none worked", 0) == hinted.metrics.rescued_groups.sum()
    assert cells(view) and all(is_solved(row[0], row[2]) for row in cells(view))


def test_the_curriculum_view_draws_the_shares_that_were_sampled_and_the_predictions(train):
    run = train("sec", steps=4)
    sampled, predicted, *_ = wb.views.curriculum(run).figures.values()
    shares = pd.crosstab(run.episodes.step, run.episodes.category, normalize="index")
    assert all(drawn(sampled)[name]["y"] == near(shares[name]) for name in shares)
    dots, first = predicted.data[1], run.episodes.query("predicted_credit == 0")
    assert dots["x"][0] == 0 and dots["y"][0] == pytest.approx(first.observed_credit.mean(), abs=0.1)


def test_a_tree_lists_each_variant_under_its_parent(train):
    prompts = [row[0] for row in cells(wb.views.variants(train("ladder", **ON_THE_CLIFF, steps=6)))]
    depths = [prompt.find("└") // 3 + 1 for prompt in prompts]
    sizes = [prompt.count(",") + depth for prompt, depth in zip(prompts, depths, strict=True)]
    assert max(depths) >= 2 and len(set(sizes)) <= 2


@pytest.mark.parametrize("view", ["curriculum", "guidance", "variants"])
def test_any_run_can_be_shown(unfinished_runs, odd_run, view):
    for run in (*unfinished_runs.values(), odd_run):
        assert re.search("with the micro model|No step has been", words(getattr(wb.views, view)(run)))


def test_tokens_to_reach_are_read_between_evaluations():
    rows = [("a", 0, [0.2, 0.6, 0.3]), ("a", 1, [0.2, 0.2, 0.3]), ("b", 0, [0.2, 0.25, 0.3])]
    curves = pd.DataFrame(
        {"method": name, "seed": seed, "tokens": 100 * place, "pass@1": value}
        for name, seed, values in rows
        for place, value in enumerate(values)
    )
    reach = tokens_to_reach(curves, 0.35)
    assert reach.tokens.tolist() == pytest.approx([75, math.inf])
    assert reach.seeds["a"] == pytest.approx([37.5, math.inf])


@pytest.mark.slow
def test_a_report_gives_accuracy_by_level_and_tied_groups(six_runs, tmp_path):
    wb.views.report(six_runs, tmp_path / "report.html", tables=tmp_path)
    text, seeds = (
        (tmp_path / "results.md").read_text(),
        pd.read_csv(tmp_path / "seeds.csv").dropna(subset="steps"),
    )
    assert seeds.tied_share.tolist() == pytest.approx([run.metrics.tied_share.mean() for run in six_runs])
    last = pd.concat(run.evaluations.query("step == 3") for run in six_runs[3:])
    by_level, tied = (
        next(line for line in text.partition(title)[2].splitlines() if line.startswith("| nsr"))
        for title in ("by category", "Tied groups")
    )
    shown = [float(cell.split()[0]) for cell in by_level.split("|")[2:-1]]
    assert shown == pytest.approx((100 * last.groupby("category").correct.mean()).tolist(), abs=0.06)
    assert float(tied.split("|")[2].split()[0]) == pytest.approx(100 * seeds.tied_share[3:].mean(), abs=0.06)
