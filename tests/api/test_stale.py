"""A finished run is loaded again only if its rewards would be the same today."""

import configparser
import functools
import importlib
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import jinja2
import pandas as pd
import pytest
import torch
import transformers

import workbench as wb
from tests.bytewise import SIZES, saved, sums, train

pytestmark = pytest.mark.usefixtures("project")


def from_a_workbook(response):
    return float(pd.read_excel(pd.ExcelFile("points.xlsx")).points[0])


def from_an_ini_file(response):
    config = configparser.ConfigParser()
    config.read("reward.ini")
    return config.getfloat("reward", "points")


def from_a_template(response):
    return float(jinja2.Environment(loader=jinja2.FileSystemLoader(".")).get_template("rubric.j2").render())


def from_a_database(response):
    with closing(sqlite3.connect("points.db")) as database:
        return database.execute("SELECT points FROM rubric").fetchone()[0]


def assert_never_stale(reward, save):
    """`save(x)` makes the reward give x."""
    runs = []
    for points in (1, 1, 2):
        save(points)
        runs.append(train(steps=1, rewards=reward))
    assert [run.episodes.reward.mean() for run in runs] == [1, 1, 2] and runs[0].path == runs[1].path


@pytest.mark.parametrize(
    ("reward", "save"),
    [
        (from_a_workbook, lambda points: pd.DataFrame({"points": [points]}).to_excel("points.xlsx")),
        (from_an_ini_file, lambda points: Path("reward.ini").write_text(f"[reward]\npoints = {points}\n")),
        (from_a_template, lambda points: Path("rubric.j2").write_text(f"{{{{ {points} }}}}")),
    ],
)
def test_a_change_in_a_file_that_a_library_reads_is_seen(reward, save):
    assert_never_stale(reward, save)


def test_a_change_that_is_still_in_a_databases_log_is_seen():
    with closing(sqlite3.connect("points.db", isolation_level=None)) as writer:
        writer.executescript("PRAGMA journal_mode=WAL; CREATE TABLE rubric AS SELECT 0 AS points")
        assert_never_stale(
            from_a_database, lambda points: writer.execute(f"UPDATE rubric SET points = {points}")
        )


def test_a_change_in_a_helper_that_the_notebook_has_imported_too_is_seen(project, monkeypatch):
    def save(points):
        Path("rubric_helpers.py").write_text(f"def points(response):\n    return {points}\n")
        os.utime("rubric_helpers.py", (0, 0))  # As when two edits fall in one second.

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    save(1)
    Path("rewards.py").write_text(
        "from rubric_helpers import points\ndef reward(response): return points(0)\n"
    )
    monkeypatch.syspath_prepend(project)
    try:
        assert importlib.import_module("rubric_helpers").points("") == 1
        assert_never_stale("rewards.py:reward", save)
    finally:
        sys.modules.pop("rubric_helpers", None)


def test_a_change_in_the_model_behind_a_pipeline_is_seen():
    @functools.cache
    def judge():
        return transformers.pipeline("text-classification", model="judge", device="cpu")

    def reward(completions):
        return [judge()(f"Reply: {text}")[0]["score"] for text in completions]

    for seed in (1, 2):
        torch.manual_seed(seed)
        config = transformers.LlamaConfig(**SIZES, num_labels=1)
        saved(transformers.LlamaForSequenceClassification(config), "judge")
        judge.cache_clear()
        episodes = train(steps=1, rewards=reward).episodes
        assert episodes.reward.tolist() == pytest.approx(reward(episodes.response), abs=1e-4)


def test_a_change_in_what_a_checker_or_a_stage_reads_is_seen():
    def checker(response):
        return Path("verdict").read_text() == "1"

    def reward(batch):
        return batch.score * 0 + float(Path("verdict").read_text())

    for verdict in (0, 1):
        Path("verdict").write_text(str(verdict))
        assert (
            train(steps=1, task=sums(), checker=checker, truncated="judge").episodes.correct.mean() == verdict
        )
        method = wb.method("grpo").replace(name="read", reward=reward)
        assert train(method, steps=1).episodes.reward.mean() == verdict


def seeds_by_row(runs):
    return wb.compare(runs).query("metric == 'pass@1' and method != 'untrained'").seeds.tolist()


def test_two_rewards_of_one_name_are_not_seeds_of_one_method():
    def reward(response):
        return len(response) * float(os.environ.get("REWARD_SCALE", 1))

    runs = [train(steps=1, rewards=reward, seed=seed) for seed in (0, 1)]

    def reward(response):
        return -len(response) * float(os.environ.get("REWARD_SCALE", 1))

    runs += [train(steps=1, rewards=reward, seed=seed) for seed in (2, 3)]
    assert seeds_by_row(runs) == [2, 2]


def test_nor_are_runs_between_which_the_rewards_file_changed():
    runs = []
    for seed, points in enumerate((1, 1, 2, 2)):
        Path("rubric.j2").write_text(str(points))
        runs.append(train(steps=1, rewards=from_a_template, seed=seed))
    assert seeds_by_row(runs) == [2, 2]
