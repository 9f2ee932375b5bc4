"""A run's folder and its report are passed on, so they hold no secret and no home folder."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from tests.bytewise import sums, train

pytestmark = pytest.mark.usefixtures("project")
KEY = "sk-made-up-0123456789abcdef"


def passed_on():
    """All the text of the runs here, and of their report."""
    files = [wb.views.report("runs", "report.html"), *Path("runs").rglob("*.json")]
    tables = [pd.read_parquet(part).to_csv() for part in Path("runs").rglob("*.parquet")]
    return "\n".join([*map(Path.read_text, files), *tables])


def test_a_rewards_error_is_shown_whole_and_stored_without_its_text():
    def judge(completions, trainer_state, api_key=KEY):
        if trainer_state.global_step:
            raise OSError(f"429 Too Many Requests for url: https://judge.invalid/score?key={api_key}")
        return [0.0] * len(completions)

    with pytest.raises(wb.WorkbenchError, match=f"judge.*429.*{KEY}"):
        train(rewards=judge)
    (run,) = map(wb.load_run, Path("runs").glob("grpo*"))
    assert run.status == "failed" and "judge" in run.info["error"] and "OSError" in run.info["error"]
    assert KEY not in passed_on()


def refusing(response):
    raise PermissionError(f"Bad key {KEY}")


def failing(batch):
    if batch.context.step > 1:
        raise RuntimeError(f"Bad key {KEY}")
    return batch.score


def with_a_default(batch, api_key="sk-made-up-0123456789abcdef"):
    # The old one was sk-made-up-0123456789abcdef.
    return batch.score


@dataclass(frozen=True)
class Judged:
    api_key: str = "none"

    def __call__(self, batch):
        return batch.score


def test_a_checkers_error_is_stored_without_its_text():
    run = train(task=sums(), checker=refusing, truncated="judge")
    assert set(run.episodes.error) == {"PermissionError"} and KEY not in passed_on()


@pytest.mark.parametrize("stage", [failing, with_a_default, Judged(KEY)])
def test_a_stages_error_source_and_hyperparameters_give_no_key_away(stage):
    with suppress(RuntimeError):
        train(wb.method("grpo").replace(name="judged", reward=stage))
    text = passed_on()
    assert "batch.score" in text and KEY not in text


@pytest.mark.parametrize("spelt", [str, lambda name: Path(name).resolve()], ids=["relative", "absolute"])
def test_the_home_folder_is_not_named(project, monkeypatch, spelt):
    home = project / "account_name"
    shutil.copytree("base", home / "project/base")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "project")
    Path("rewards.py").write_text("def long(response):\n    return len(response)\n")
    shared = {"task": spelt(sums()), "rewards": f"{spelt('rewards.py')}:long", "runs_dir": spelt("runs")}
    child = train(**shared, model=train(**shared, model=spelt("base")))
    wb.evaluate(child, eval_task=[{"question": "1 + 2?", "answer": 3}])
    assert "account_name" not in passed_on()
    assert wb.resume(child.path, steps=3).last_step == 3
