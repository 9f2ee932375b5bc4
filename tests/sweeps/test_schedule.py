import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import workbench as wb
from tests.helpers import edit_json, write_jsonl
from tests.sweeps.helpers import InProcess, items, remembering_notebook, run_sweep, sweep_file
from workbench.sweeps.earlier import Earlier
from workbench.sweeps.orders import Result
from workbench.sweeps.sweep import Stopped, SweepRun, Where
from workbench.sweeps.tuning import tuning_table
from workbench.views.tables import trials_table

UNLIKE_THE_NOTEBOOKS = {"task": "countdown_easy", "learning_rate": 1e-3, "eval_every": 0}
CHAIN = [
    {"method": "ppo", "settings": {"model": "@sft", "rewards": ["@judge"]}},
    {"method": "reward_model", "name": "judge", "settings": {"model": "@sft"}},
    {"method": "dpo", "settings": {"opponent": "@sft"}, "tune": {"grid": {"beta": [0.1, 1]}}},
    "sft",
]


@pytest.mark.slow
def test_a_row_builds_on_the_same_seed_of_another_and_is_not_run_twice(tmp_path):
    path = sweep_file(tmp_path, methods=CHAIN, seeds=[0, 1], settings=UNLIKE_THE_NOTEBOOKS)
    found = run_sweep(path, InProcess())
    runs = {(one.label, one.job.settings.seed): wb.load_run(one.folder) for one in found}
    for seed in (0, 1):
        settings = runs["ppo", seed].settings
        built_on = [Path(kept).name for kept in (settings.model, *settings.rewards)]
        assert built_on == [runs[row, seed].path.name for row in ("sft", "judge")]
    opponent = runs["dpo", 1000].info["method"]["hyperparameters"]["opponent"]
    assert Path(opponent).name == runs["sft", 0].path.name
    assert set(wb.compare([one.folder for one in found if not one.tried]).seeds) == {2}
    assert [one.name for one in run_sweep(path, InProcess()) if one.detail != "done earlier"] == []


def test_a_row_whose_parent_fails_says_so(tmp_path):
    pool = InProcess(lambda order: Result("failed", cause="it broke."))
    found = run_sweep(sweep_file(tmp_path, methods=CHAIN), pool)
    assert {order.name for order in pool.orders} == {"sft"} and {one.state for one in found} == {"failed"}
    assert (
        next(one.detail for one in found if one.label == "ppo") == "sft, on which it builds, did not finish."
    )


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ([{"method": "dpo", "settings": {"model": "@stf"}}, "sft"], "Did you mean 'sft'"),
        ([{"method": "dpo", "settings": {"reference": "@dpo"}}], "dpo builds on itself"),
        (
            [{"method": "dpo", "settings": {"model": "@sft"}, "seeds": [1]}, "sft"],
            "for seed 1, @sft has no run",
        ),
    ],
)
def test_a_row_that_names_no_run_is_refused_at_once(tmp_path, methods, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        items(sweep_file(tmp_path, methods=methods))


@pytest.mark.parametrize(
    ("builds", "expected"),
    [
        (1, [("grpo", 0), ("nsr", 0), ("grpo", 1), ("nsr", 1)]),
        (2, [("grpo", 0), ("grpo", 1), ("nsr", 0), ("nsr", 1)]),
    ],
)
def test_runs_go_seed_by_seed_unless_a_worker_would_only_wait_for_a_build(tmp_path, builds, expected):
    pool = InProcess(lambda order: Result("failed", cause="it broke."))
    settings = {"model_builds": builds}
    run_sweep(sweep_file(tmp_path, methods=["grpo", "nsr"], seeds=[0, 1], settings=settings, retries=0), pool)
    assert [(order.name, order.parameters["seed"]) for order in pool.orders] == expected


def test_a_failure_is_tried_again_and_does_not_stop_the_rest(tmp_path):
    def fate(order):
        tries = sum(one.name == order.name for one in pool.orders)
        if order.name == "nsr" or (order.name == "rloo" and tries < 3):
            return Result("failed", cause="it broke.")
        if order.name == "psr" or (order.name == "gspo" and tries < 4):
            return Result("lost", cause="its worker was killed.")

    pool = InProcess(fate)
    found = run_sweep(
        sweep_file(tmp_path, methods=["nsr", "rloo", "psr", "gspo"], retries=2, timeout_minutes=5), pool
    )
    tries = [sum(order.name == one.label for order in pool.orders) for one in found]
    assert [one.state for one in found] == ["failed", "finished", "failed", "finished"] and tries == [
        3,
        3,
        4,
        4,
    ]
    assert found[0].detail == "it broke." and {order.timeout_minutes for order in pool.orders} == {5}


@pytest.mark.parametrize(("optional", "state", "tries"), [(True, "skipped", 3), (False, "failed", 6)])
def test_a_model_that_cannot_be_had_is_skipped_only_if_allowed(tmp_path, optional, state, tries):
    pool = InProcess(lambda order: Result("offline", cause="No Hub."))
    found = run_sweep(sweep_file(tmp_path, methods=["grpo"], seeds=[0, 1, 2], skip_if_offline=optional), pool)
    assert {one.state for one in found} == {state} and len(pool.orders) == tries


@pytest.mark.slow
def test_tuning_reads_validation_alone_and_fresh_seeds_get_each_methods_own_choice(tmp_path):
    best = {"grpo": 2e-3, "nsr": 3e-3}

    def plant(run):
        for part in run.path.glob("evaluations/*"):
            pd.read_parquet(part).assign(correct=run.settings.learning_rate == best[run.name]).to_parquet(
                part
            )

    tune = {"grid": {"learning_rate": [1e-3, 2e-3, 3e-3]}, "budget_share": 0.5}
    path = sweep_file(tmp_path, methods=list(best), seeds=[0, 1], tune=tune, settings={"steps": 4})
    found = run_sweep(path, InProcess(edit=plant))
    trials, finals = (
        [wb.load_run(one.folder) for one in found if bool(one.tried) == side] for side in (True, False)
    )
    assert {(run.settings.seed, run.last_step) for run in trials} == {(1000, 2)} and len(trials) == 6
    assert not set(trials[0].evaluations.problem_id) & set(finals[0].evaluations.problem_id)
    assert {(run.name, run.settings.seed, run.settings.learning_rate, run.last_step) for run in finals} == {
        (name, seed, rate, 4) for name, rate in best.items() for seed in (0, 1)
    }
    chosen = tuning_table(found).query("chosen")
    assert list(zip(chosen.tried, chosen.at_edge, strict=True)) == [
        ("learning_rate=0.002", False),
        ("learning_rate=0.003", True),
    ]
    again = InProcess()
    assert [one.folder for one in run_sweep(path, again)] == [
        one.folder for one in found
    ] and not again.orders


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no answer")
def test_tuning_goes_by_the_score_where_no_response_can_be_correct(project):
    def plant(run):
        score = {1e-3: 0.2, 2e-3: 0.9, 3e-3: 0.5}[run.settings.learning_rate]
        for part in run.path.glob("evaluations/*"):
            pd.read_parquet(part).assign(score=score).to_parquet(part)

    task = write_jsonl(project / "asks.jsonl", [{"question": f"Write poem {n}."} for n in range(100)])
    settings = {"model": "base", "task": str(task), "rewards": ["mine.py:size"], "max_new_tokens": 4}
    (project / "mine.py").write_text("def size(response):\n    return len(response)\n")
    tune = {"grid": {"learning_rate": [1e-3, 2e-3, 3e-3]}}
    found = run_sweep(
        sweep_file(project, methods=["grpo"], tune=tune, settings=settings), InProcess(edit=plant)
    )
    (chosen,) = tuning_table(found).query("chosen").itertuples()
    assert (chosen.tried, chosen.metric) == ("learning_rate=0.002", "score")


@pytest.mark.slow
def test_tuning_on_the_brier_score_takes_the_lowest_that_keeps_its_accuracy(tmp_path):
    def plant(run):
        # The highest rate is always wrong and says so, which is a perfect score.
        stated = {1e-3: 0.2, 2e-3: 0.9, 3e-3: 0.5, 4e-3: 0.0}[run.settings.learning_rate]
        for part in run.path.glob("evaluations/*"):
            pd.read_parquet(part).assign(correct=stated > 0, confidence=stated).to_parquet(part)

    tune = {"grid": {"learning_rate": [1e-3, 2e-3, 3e-3, 4e-3]}, "metric": "brier"}
    found = run_sweep(sweep_file(tmp_path, methods=["grpo"], tune=tune), InProcess(edit=plant))
    assert list(tuning_table(found).query("chosen").tried) == ["learning_rate=0.002"]


@pytest.mark.slow
def test_a_method_that_is_tuned_in_two_parts_has_a_row_of_trials_for_each(tmp_path):
    parts = [{"settings": {"eval_samples": samples}} for samples in (2, 3)]
    path = sweep_file(tmp_path, methods=["grpo"], tune={"grid": {"kl_weight": [1, 2]}}, parts=parts)
    table = trials_table(tuning_table(run_sweep(path, InProcess())))
    assert [row[0].value for row in table.rows] == ["grpo [eval_samples=2]", "grpo [eval_samples=3]"]


def test_a_method_none_of_whose_trials_finish_is_not_run(tmp_path):
    pool = InProcess(lambda order: Result("failed", cause="NaN."))
    found = run_sweep(
        sweep_file(tmp_path, methods=["grpo"], retries=0, tune={"grid": {"kl_weight": [1, 2]}}), pool
    )
    assert len(pool.orders) == 2 and "none of its tuning trials" in found[-1].detail


@pytest.mark.parametrize(
    "change", ["setting", "precision", "code", "notebook", "damage", "unfinished", "none"]
)
def test_a_job_is_done_only_while_its_run_is_whole_and_current(tmp_path, change):
    asked = {"precision": "bf16"} if change == "precision" else {}
    (first,) = run_sweep(sweep_file(tmp_path, methods=["grpo"], settings=asked), InProcess())
    run = wb.load_run(first.folder)
    if change == "code":
        edit_json(run.path / "run.json", identity="made by other code")
    elif change == "notebook":
        edit_json(run.path / "job.json", code="edited since")
    elif change == "damage":
        next(run.path.glob("evaluations/*")).write_text("cut")
    elif change == "unfinished":
        edit_json(run.path / "run.json", status="running")
    settings = {"temperature": 0.5} if change == "setting" else {"checkpoint_every": 1}
    run_sweep(sweep_file(tmp_path, methods=["grpo"], settings=settings), pool := InProcess())
    assert len(pool.orders) == (change != "none")


def test_a_users_notebook_is_always_executed_again(tmp_path):
    path = sweep_file(tmp_path, methods=[remembering_notebook(tmp_path)])
    run_sweep(path, InProcess())
    run_sweep(path, pool := InProcess())
    assert len(pool.orders) == 1


def test_a_dry_run_lists_what_is_done_and_scales_earlier_costs(tmp_path, capsys):
    SweepRun(sweep_file(tmp_path, methods=["grpo"]), Where()).rehearse()
    assert "time and disk are unknown" in capsys.readouterr().out and not (tmp_path / "runs").exists()
    (first,) = run_sweep(sweep_file(tmp_path, methods=["grpo"]), InProcess())
    for part in wb.load_run(first.folder).path.glob("metrics/*"):
        pd.read_parquet(part).assign(time_step=30.0).to_parquet(part)
    SweepRun(sweep_file(tmp_path, methods=["grpo"], grid={"steps": [2, 20]}), Where()).rehearse()
    done, waiting, *_, total = capsys.readouterr().out.splitlines()[2:]
    assert "steps=2)" in done and "done earlier" in done
    # Twenty steps of 30 s, and the 40 s that the first job spent on other things.
    assert "waiting" in waiting and "11 min" in waiting and "11 min in all" in total and "MB of disk" in total


def test_an_estimate_is_borrowed_from_the_first_run_alike_until_the_methods_own_finishes(tmp_path):
    path = sweep_file(tmp_path, methods=["grpo", "rloo"])
    job = items(path)[1].job
    earlier = Earlier([job])
    estimates = [earlier.cost_of(job)]
    for item, seconds in zip(run_sweep(path, InProcess()), (100, 700), strict=True):
        edit_json(Path(item.folder) / "job.json", seconds=seconds)
        earlier.add(Path(item.folder))
        estimates.append(round(earlier.cost_of(job).seconds))
    assert estimates == [None, 100, 700]


def test_an_earlier_run_that_generated_no_tokens_gives_an_estimate_for_its_own_method(tmp_path, capsys):
    own = {"method": "verifier_free", "settings": {"task": "sums", "token_budget": 100, "samples": 2}}
    run_sweep(sweep_file(tmp_path, methods=[own]), InProcess())
    SweepRun(sweep_file(tmp_path, methods=[own], seeds=[1]), Where()).rehearse()
    assert "in all" in capsys.readouterr().out.splitlines()[-1]
    SweepRun(sweep_file(tmp_path, methods=["grpo"], settings={"task": "sums"}), Where()).rehearse()
    assert "in all" not in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "broken.jsonl"}, "line 1: not JSON"),
        ({"model": "./no/such/model"}, "neither a folder nor a Hub name"),
        ({"backend": "unsloth"}, "serves LoRA runs only"),
    ],
)
def test_inputs_and_hardware_are_checked_before_the_first_run(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.jsonl").write_text("{")
    with pytest.raises(wb.WorkbenchError, match=message):
        SweepRun(
            sweep_file(tmp_path, methods=["grpo", {"method": "nsr", "settings": settings}]), Where()
        ).run()
    assert not (tmp_path / "runs").exists()


def test_a_signal_that_lands_in_a_finaliser_still_stops_the_sweep(tmp_path, monkeypatch):
    def interrupted(order):
        with suppress(Stopped):  # As Python does there.
            signal.raise_signal(signal.SIGTERM)

    pool = InProcess(interrupted)
    extras = {"slots": 1, "check": lambda settings: None, "describe": str, "close": lambda: None}
    monkeypatch.setattr(SweepRun, "_pool", lambda self: SimpleNamespace(start=pool.start, **extras))
    with pytest.raises(Stopped):
        SweepRun(sweep_file(tmp_path, methods=["grpo"]), Where()).run()


def test_a_token_budget_is_scaled_by_tokens_and_too_little_disk_is_said(tmp_path, capsys):
    run_sweep(sweep_file(tmp_path, methods=["grpo"]), InProcess())
    SweepRun(sweep_file(tmp_path, methods=["grpo"], settings={"token_budget": 10**15}), Where()).rehearse()
    assert "GB of disk, and only " in capsys.readouterr().out
