"""Verdicts and claims on copies of real runs, whose held-out results are planted."""

import shutil

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.helpers import edit_json
from workbench.analysis.arms import Arm, evaluated_arms
from workbench.analysis.claims import claim_in_words, judge_claim
from workbench.analysis.findings import findings
from workbench.analysis.scaling import scaling_points
from workbench.launch.notebook import Experiment
from workbench.runs.run import Run
from workbench.views.paper import _differences
from workbench.views.section import Section

PROBLEMS, SAMPLES = 200, 4


@pytest.fixture
def plant(six_runs, tmp_path):
    """Make runs that solve each of `shares` of their samples, with one for each seed."""
    template = six_runs[0]
    blank = template.at("evaluations", 0).iloc[[0] * PROBLEMS * SAMPLES]
    blank = blank.assign(problem_id=np.repeat(range(PROBLEMS), SAMPLES).astype(str))

    def plant(name, shares, *, claim=None, builds=False, end=3, early=None, hyperparameters=(), **metrics):
        runs = []
        for seed, share in enumerate(shares):
            folder = shutil.copytree(template.path, tmp_path / f"{name}-{len(list(tmp_path.iterdir()))}")
            method = template.info["method"] | {"name": name.partition(" ")[0], "defaults": {}}
            method["hyperparameters"] = method["hyperparameters"] | dict(hyperparameters)
            method["card"] = claim and {"claim": {"metric": "pass@1", "direction": "higher"} | claim}
            changes = {"method": method, "settings": template.info["settings"] | {"seed": seed}}
            if builds:
                build = f"build {seed if builds is True else seed % builds}"
                changes["lineage"] = {"root": {"name": "micro", "identity": build, "recipe": "one"}}
                changes["lineage"]["determinants"] = {"model": "one"}
                changes["determinants"] = template.info["determinants"] | {"model": build}
            edit_json(folder / "run.json", **changes)
            shutil.rmtree(folder / "evaluations")
            (folder / "evaluations").mkdir()
            for step, solved in ({0: 0.1} | ({1: early} if early else {}) | {end: share}).items():
                rng = np.random.default_rng([seed, step, *name.encode()])
                # Runs agree, but for a little noise, on which problems are the easier.
                rank = (np.arange(len(blank)) + rng.normal(0, 10, len(blank))).argsort().argsort()
                rows = blank.assign(step=step, correct=rank < round(solved * len(blank)))
                rows.to_parquet(folder / f"evaluations/{step:06}-{step:06}.parquet")
            for part in folder.glob("metrics/*"):
                pd.read_parquet(part).assign(**metrics).to_parquet(part)
            runs.append(Run(folder, name))
        return runs

    return plant


def result(runs, method="idea", **options):
    return wb.compare(runs, "grpo", **options).set_index(["method", "metric"]).loc[method, "pass@1"]


def judgement(runs, method="idea"):
    found = evaluated_arms(runs)
    return judge_claim(next(arm for arm in found if arm.label == method), found)


def test_a_difference_within_the_margin_is_equivalent_and_the_margin_is_the_users(plant):
    runs = plant("grpo", [0.5] * 3) + plant("idea", [0.496, 0.508, 0.502])
    assert (result(runs).verdict, result(runs).margin) == ("equivalent", 0.02)
    assert "idea (+0.2 points) is equivalent to grpo, within 2.0 points" in repr(wb.views.verdicts(runs))
    narrow = result(runs, margin=0.012)
    assert narrow.verdict == "inconclusive" and narrow.seeds_needed > 3
    with pytest.raises(wb.WorkbenchError, match=r"0\.02 for two points"):
        result(runs, margin=2)


def test_an_open_case_says_how_many_more_seeds_would_settle_it(plant):
    runs = plant("grpo", [0.47, 0.5, 0.53]) + plant("idea", [0.52, 0.55, 0.58], claim={"baseline": "grpo"})
    more = int(result(runs).seeds_needed) - 3
    assert f"about {more} more seeds for idea" in repr(wb.views.verdicts(runs))
    assert f"About {more} more seeds would settle it." in judgement(runs).sentence


def test_where_seeds_share_builds_an_open_case_asks_for_builds(plant):
    runs = plant("grpo", [0.5] * 6, builds=3)
    runs += plant("idea", [0.51, 0.55, 0.59] * 2, builds=3, claim={"baseline": "grpo"})
    more = int(result(runs).seeds_needed) - 3
    assert more > 1 and f"About {more} more builds (raise model_builds) would" in judgement(runs).sentence


def test_builds_are_paired_and_a_build_that_only_the_baseline_has_does_not_count(plant):
    start = np.array([0.3, 0.5, 0.7, 0.4, 0.6])
    paired = result(plant("grpo", [*start, 0.9], builds=True) + plant("idea", start + 0.05, builds=True))
    assert (paired.verdict, paired.difference) == ("better", pytest.approx(0.05, abs=1e-3))
    assert result(plant("grpo", start) + plant("idea", start + 0.05)).verdict == "inconclusive"


def test_a_report_says_that_builds_are_paired_only_where_they_are(plant):
    def said(runs):
        seeds = Section(runs, "grpo", [], 0.02).trust["Seeds"]
        return "different builds" in seeds, "paired" in seeds

    grpo, idea = (plant(name, [0.3, 0.5, 0.7, 0.4], builds=True) for name in ("grpo", "idea"))
    assert said(grpo + idea[:3]) == (True, True)
    assert said(grpo[:2] + idea[2:]) == (True, False)
    assert said(grpo[:1] + idea[:1]) == (False, False)


def test_a_seed_is_drawn_against_its_own_build_or_else_against_the_mean(plant):
    def drawn(runs):
        table = _differences(Section(runs, "grpo", [], 0.02), "pass@1")
        return table.query("method == 'idea'").seed_difference.tolist()

    grpo = plant("grpo", [0.3, 0.5, 0.7, 0.4], builds=True)
    idea = plant("idea", [0.4, 0.7, 0.6, 0.8], builds=True)
    assert drawn(grpo[:2] + idea[2:]) == pytest.approx([0.2, 0.4])
    for run in idea:
        edit_json(run.path / "run.json", settings=run.info["settings"] | {"seed": run.settings.seed + 100})
    other_seeds = [Run(run.path, "idea") for run in idea]
    assert drawn(grpo[:3] + other_seeds) == pytest.approx([0.1, 0.2, -0.1, np.nan], nan_ok=True)


def test_runs_of_a_sweep_that_could_stop_early_get_wider_intervals(plant):
    runs = plant("grpo", [0.48, 0.5, 0.52]) + plant("idea", [0.54, 0.56, 0.58])
    assert result(runs).verdict == "better"
    (runs[-1].path / "looks.json").write_text("4")
    assert result(runs).verdict == "inconclusive"


def test_the_pass_at_k_view_pairs_builds_and_allows_for_looks_as_the_table_does(plant):
    runs = plant("idea", [0.3, 0.4, 0.35, 0.5], builds=True)
    (runs[0].path / "looks.json").write_text("4")
    row = wb.compare(runs).set_index(["method", "metric"]).loc["idea", "pass@1"]
    interval = f"({100 * row.difference_low:+.1f} to {100 * row.difference_high:+.1f})"
    assert f"points at k = 1 {interval}" in repr(wb.views.pass_at_k(runs))


def test_a_search_is_paired_with_its_own_runs_vote_and_allows_for_looks(plant):
    runs = plant("idea", [0.5] * 3, builds=True)
    searches = pd.concat(
        pd.DataFrame({"problem_id": range(50), "seed": seed, "vote": vote, "accuracy": vote + lead})
        for seed, (vote, lead) in enumerate([(0.2, 0.04), (0.5, 0.05), (0.8, 0.06)])
    ).assign(strategy="beam", size=4, own=True, spent_tokens=9, scorer_calls=1, ceiling=1)
    (point,) = scaling_points(Arm("idea", runs), searches).itertuples()
    # t(2) = 4.303, times 0.01 / √3.
    assert (point.verdict, point.difference_low) == ("better", pytest.approx(0.05 - 0.02484, abs=1e-4))
    (runs[0].path / "looks.json").write_text("8")
    assert scaling_points(Arm("idea", runs), searches).verdict.item() == "inconclusive"


def test_a_rule_that_never_acted_is_not_testable_but_a_real_difference_still_shows(plant):
    claim, base = {"baseline": "grpo", "acts_if": {"used": 0.01, "never_logged": 0}}, plant("grpo", [0.5] * 3)
    idle, active = (base + plant("idea", [0.5] * 3, claim=claim, used=used) for used in (0.005, 0.02))
    assert [result(runs).verdict for runs in (idle, active)] == ["not testable", "equivalent"]
    assert "idea (0.0 points) is not testable here" in repr(wb.views.verdicts(idle))
    ahead = base + plant("idea", [0.7] * 3, claim=claim, used=0.0)
    assert (result(ahead).verdict, judgement(ahead).outcome) == ("better", "not testable")


def test_a_control_whose_rule_is_off_on_purpose_still_gets_a_verdict(plant):
    claim = {"baseline": "idea", "baseline_with": {"weight": 0}, "acts_if": {"used": 0.01}}
    control = plant("idea", [0.5] * 3, claim=claim, hyperparameters={"weight": 0}, used=0.0)
    assert result(plant("grpo", [0.5] * 3) + control).verdict == "equivalent"


@pytest.mark.filterwarnings("ignore:.*cannot act as designed")
def test_a_change_that_left_every_sample_as_it_was_is_not_testable(train):
    runs = [train(clip_high=clip, updates_per_batch=1) for clip in (0.2, 0.9)]
    verdicts = wb.compare(runs, baseline="grpo (clip_high=0.2)").query("metric == 'pass@1'").verdict
    assert verdicts.dropna().tolist() == ["not testable"]


@pytest.mark.parametrize(
    ("direction", "share", "outcome"),
    [
        ("higher", 0.6, "seen"),
        ("higher", 0.5, "no effect worth having"),
        ("higher", 0.4, "the opposite was seen"),
        ("lower", 0.4, "seen"),
        ("no lower", 0.5, "seen"),
        ("no lower", 0.6, "seen"),
        ("no lower", 0.4, "the opposite was seen"),
    ],
)
def test_a_claim_is_judged_in_its_own_direction(plant, direction, share, outcome):
    runs = plant("grpo", [0.5] * 3) + plant(
        "idea", [share] * 3, claim={"baseline": "grpo", "direction": direction}
    )
    assert judgement(runs).outcome == f"{outcome} at this scale"


def test_a_claim_about_greedy_accuracy_is_not_tested_without_gold_answers(plant, monkeypatch):
    monkeypatch.setattr("workbench.analysis.arms.has_gold", lambda *_: False)
    runs = plant("idea", [0.0], claim={"metric": "greedy", "baseline": "untrained"})
    assert "Not tested, since these problems have no gold answers" in judgement(runs).sentence


def test_a_claim_meets_its_own_control_and_other_methods_do_not_widen_it(plant):
    claim = {"baseline": "idea", "baseline_with": {"kl_weight": 0}}
    runs = plant("idea", [0.6] * 3, claim=claim) + plant("grpo", [0.9] * 3)
    assert "idea with kl_weight=0 is not among these runs" in judgement(runs).sentence
    runs += plant("idea off", [0.5] * 3, claim=claim, hyperparameters={"kl_weight": 0.0})
    assert (judgement(runs).base, judgement(runs).outcome) == ("idea off", "seen at this scale")
    assert judgement(runs, "idea off") is None
    assert judgement(runs + plant("third", [0.2] * 3)).result == judgement(runs).result


def test_a_method_that_ran_with_its_controls_settings_is_not_testable(plant):
    claim = {"baseline": "idea", "baseline_with": {"weight": 0}}
    runs = plant("idea", [0.6] * 3, claim=claim, hyperparameters={"weight": 0}) + plant("grpo", [0.5] * 3)
    assert judgement(runs).outcome == "not testable"
    assert judgement(runs).sentence.endswith("since it ran with that control's own settings.")


def test_at_equal_steps_both_are_taken_at_the_last_step_that_they_share(plant):
    claim = {"baseline": "grpo", "at_equal": "steps"}
    idea = plant("idea", [0.5] * 3, claim=claim, end=2, early=0.4)
    runs = plant("grpo", [0.8] * 3, early=0.3) + idea
    by_steps = result(runs, at="equal steps")
    assert (result(runs).verdict, by_steps.verdict, by_steps.step) == ("worse", "better", 1)
    assert judgement(runs).result["difference"] == pytest.approx(by_steps.difference) == pytest.approx(0.1)
    apart = plant("grpo", [0.8] * 3) + idea
    assert "no step at which both were evaluated" in judgement(apart).sentence
    with pytest.raises(wb.WorkbenchError, match="Set eval_every"):
        result(apart, at="equal steps")


def test_there_is_no_verdict_on_a_metric_that_a_method_lacks(plant):
    grpo, idea, search = (plant(name, [0.5, 0.5, 0.5]) for name in ("grpo", "idea", "search"))
    for run in (*grpo, *idea):
        for part in run.path.glob("evaluations/*"):
            pd.read_parquet(part).assign(greedy=0.5).to_parquet(part)

    def on_greedy(runs):
        found = evaluated_arms(runs)
        base = next(arm for arm in found if arm.label == "grpo")
        return [sentence for sentence in findings(found, base) if "greedy" in sentence]

    assert on_greedy([*grpo, *search]) == []
    (sentence,) = on_greedy([*grpo, *idea, *search])
    assert "idea (0.0 points)" in sentence and "search" not in sentence
    verdicts = wb.compare([*grpo, *idea, *search]).query("metric == 'greedy'").set_index("method").verdict
    assert verdicts.dropna().index.tolist() == ["idea"]


def test_a_claim_within_a_search_is_not_worded_as_one_against_the_untrained_model():
    assert claim_in_words("search_gain", "higher", "untrained") == "a gain over its own first answer"
    assert claim_in_words("search_gain", "higher", "dpo") == "higher gain over its own first answer than dpo"


def test_greedy_accuracy_is_what_temperature_0_gives_and_changes_nothing_else(train):
    plain, both = train(eval_problems=16), train(eval_problems=16, eval_greedy=True)
    cold = train(eval_problems=16, eval_temperature=0)
    pd.testing.assert_frame_equal(both.evaluations.drop(columns="greedy"), plain.evaluations)
    assert both.evaluations.greedy.tolist() == cold.evaluations.correct.tolist()
    assert wb.compare(both).metric.unique().tolist()[:2] == ["pass@1", "greedy"]


@pytest.mark.slow
def test_seeds_on_different_builds_are_one_arm_and_so_are_the_runs_that_start_from_them(train):
    runs = [train(model_builds=2, seed=seed) for seed in range(3)]
    starts = [run.info["determinants"]["model"] for run in runs]
    assert starts[0] == starts[2] == train().info["determinants"]["model"] != starts[1]
    children = [train("rloo", model=run, model_builds=2, seed=run.settings.seed) for run in runs]
    found = evaluated_arms(runs + children)
    assert [(len(arm.runs), len(arm.replicates("pass@1"))) for arm in found] == [(3, 2)] * 3
    with pytest.raises(wb.WorkbenchError, match="model_builds has no effect without a built-in model"):
        train(model="HuggingFaceTB/SmolLM2-135M", model_builds=2)


def test_a_notebook_trains_the_control_that_the_claim_names(tmp_path):
    given = {"method": "dr_grpo", "preset": "smoke", "runs_dir": tmp_path, "progress": False}
    runs = Experiment.from_parameters(given | {"baseline": "grpo"}).train()
    assert (runs[1].name, runs[1].info["method"]["hyperparameters"]["kl_weight"]) == ("grpo_control", 0)
    assert judgement(runs, "dr_grpo").base == "grpo_control"
