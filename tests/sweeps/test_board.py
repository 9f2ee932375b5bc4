import io
import json

import pytest
from rich.console import Console

import workbench as wb
from tests.helpers import edit_json, python
from workbench.core.files import locked
from workbench.sweeps.board import Board, Display, Row, boards_in, sweep_file


def test_time_left_counts_every_slot_and_guesses_for_unknown_runs():
    rows = [Row("a", "finished", seconds=999), Row("b", "running", seconds=600), *[Row("c", "waiting")] * 3]
    assert Board("s", rows, 2).summary() == "s: 1 running, 3 waiting, 1 finished; about 20 min left."
    assert Board("s", rows, 8).summary().endswith("about 10 min left.")


@pytest.mark.parametrize(
    ("share", "seconds", "end"), [(0.9, 60, "; about 31 min left."), (1, 0, "3 waiting.")]
)
def test_a_run_that_is_nearly_over_does_not_make_the_others_short(share, seconds, end):
    rows = [Row("a", "running", seconds=seconds, share=share), *[Row("b", "waiting")] * 3]
    assert Board("s", rows, 1).summary().endswith(end)


def test_a_procedures_steps_are_no_share_of_it(train, tmp_path):
    edit_json(train("think_twice", answer_rounds=1).path / "run.json", status="running")
    (row,) = boards_in(tmp_path / "runs")[0].rows
    assert (row.state, row.step, row.share) == ("interrupted", 1, 0)


def test_a_run_that_is_going_shows_its_step_before_its_tables_are_written(train, tmp_path):
    def look(batch):
        if batch.context.step == 2:
            (row,) = boards_in(tmp_path / "runs")[0].rows
            batch.log(seen=(row.state, row.step, row.share) == ("running", 1, 0.25))
        return batch

    run = train(wb.method("grpo").replace(select=[look]), steps=4)
    assert run.metrics.seen[1] == 1 and not (run.path / ".progress").exists()


def test_a_killed_sweep_and_its_runs_never_show_as_running(train, tmp_path):
    run, runs_dir = train(), tmp_path / "runs"
    edit_json(run.path / "run.json", status="running", settings=run.info["settings"] | {"steps": 8})
    (relay := tmp_path / "relay").mkdir()
    (relay / "runs").write_text(f"{run.path}\n")
    rows = [
        Row("one", "running", relay=str(relay)),
        Row("two", "running", relay="gone"),
        Row("three", "waiting"),
    ]
    Display(stored := sweep_file(runs_dir, tmp_path / "s.yaml")).show(Board("s.yaml", rows, 2))
    (board,) = boards_in(runs_dir)
    assert [(row.state, row.share) for row in board.rows] == [
        ("interrupted", 0.25),
        ("interrupted", None),
        ("waiting", None),
    ]
    assert "not running" in board.summary() and "left" not in board.summary()
    with locked(stored.with_suffix(".lock"), ""):
        assert "not running" not in boards_in(runs_dir)[0].summary()


@pytest.mark.slow
def test_status_names_a_damaged_run_and_needs_no_torch(train, tmp_path):
    train()
    (train(seed=1).path / "run.json").write_text("{")
    done = python("-X", "importtime", "-m", "workbench", "status", tmp_path / "runs")
    assert "1 damaged, 1 finished" in done.stdout and "torch" not in done.stderr


def test_a_causes_text_is_neither_markup_nor_terminal_codes():
    console = Console(file=io.StringIO(), width=200)
    console.print(Board("[red]t", [Row("[/bold]", "failed", "\x1b[2Jwiped\nout")]).drawn())
    assert all(text in console.file.getvalue() for text in ("[red]t", "[/bold]", "[2Jwiped out"))
    assert "\x1b" not in console.file.getvalue()


def test_without_a_terminal_each_change_is_one_plain_line(tmp_path, capsys):
    display = Display(stored := tmp_path / "board.json")
    for state, relay in [("waiting", None), ("running", "r"), ("running", "r"), ("finished", None)]:
        display.show(Board("s", [Row("grpo", state, relay=relay)], 1))
    assert capsys.readouterr().err.splitlines() == ["s: 1 waiting.", "grpo: started", "grpo: finished"]
    assert json.loads(stored.read_text())[1][0][:2] == ["grpo", "finished"]


def test_a_long_first_step_shows_what_it_is_doing(train, tmp_path, capsys):
    (relay := tmp_path / "relay").mkdir()
    (relay / "progress").write_text("Searching: 0/96\ngrpo: Searching: 64/96\n")

    def look(batch):
        (relay / "runs").write_text(f"{next((tmp_path / 'runs').glob('grpo*'))}\n")
        board = Board("s", [Row("grpo", "running", relay=str(relay))], 1)
        Display(tmp_path / "board.json").show(board)
        return batch

    train(wb.method("grpo").replace(select=[look]))
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("s: ")]
    assert [line.partition(". grpo: ")[2] for line in lines] == ["Searching: 64/96", "50%"]
