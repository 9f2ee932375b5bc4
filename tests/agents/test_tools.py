"""Functions as tools, search over the user's documents, and tools that fail."""

import asyncio
import functools
import re
import signal
import sys
import threading
import time

import pytest

import workbench as wb
from tests.agents.worlds import script
from tests.helpers import start, write_jsonl
from workbench.rollout.deadline import in_the_background, within
from workbench.tasks.environments.retrieval import search_in
from workbench.tasks.environments.tools import MalformedError, Tool, call_in


def scale(numbers: list[int], by: float = 2):
    """Multiplies
    each.

    Not shown.
    """
    return [number * by for number in numbers]


async def shout(text, /):
    await asyncio.sleep(0)
    return text.upper()


TOOLS = [Tool(scale, "scale"), Tool(shout, "shout"), Tool(functools.partial(scale, by=3), "triple")]


@pytest.mark.parametrize(
    ("action", "result"),
    [
        ('So <scale>{"numbers": [1, "2"]}</scale>', "[2, 4]"),
        ("<shout> a <scale> b </shout><triple>[1]</triple>", "A <SCALE> B"),
        ("<triple>[1]</triple>", "[3]"),
    ],
)
def test_arguments_get_their_declared_types(action, result):
    assert call_in(action, TOOLS)[1]() == result


@pytest.mark.parametrize(
    "inside",
    ["[1]", "{", "{}", '{"numbers": "x"}', '{"numbers": [], "more": 1}', '{"numbers": 1}', "[" * 9999],
)
def test_a_malformed_call_says_how_to_write_it(inside):
    with pytest.raises(MalformedError, match=re.escape('Write <scale>{"numbers": ..., "by": ...}</scale>')):
        call_in(f"<scale>{inside}</scale>", TOOLS)


def test_the_model_is_told_of_each_tool_and_its_call_ends_the_turn(monkeypatch):
    def reply(seen):
        if "Write" not in seen:
            return "<shout>open"
        return "Answer: 1" if "<result>" in seen else "<shout>a</shout><result>invented</result>"

    script(monkeypatch, reply)
    context = start(tools=[shout, scale, "calculator"], max_new_tokens=200, prompts_per_step=1)
    assert (
        '<scale>{"numbers": ..., "by": ...}</scale> Multiplies each.\n<calculator>'
        in context.task.instruction
    )
    episode = context.collect().episodes[0]
    assert (
        episode.response
        == "<shout>open\nWrite <shout>text</shout>\n<shout>a</shout>\n<result>A</result>\nAnswer: 1"
    )
    assert episode.facts() == {"turns": 3, "tool_calls": 1, "invalid_actions": 1, "environment_errors": 0}
    assert "invented" not in context.models.text.tokenizer.decode(episode.turns[-1].context)
    assert context.rollouts.tokens > 4 * len(episode)


def spin():
    while True:
        try:
            time.sleep(0.001)
        except Exception:
            continue


FAULTS = {
    "ZeroDivisionError": lambda: 1 / 0,
    "SystemExit": sys.exit,
    "TimeoutError: no result within turn_seconds = 0.2": spin,
    "TimeoutError: no": lambda: re.match(r"(a+)+b", "a" * 60),
    "TimeoutError": lambda: asyncio.sleep(60),
}


@pytest.mark.parametrize("error", FAULTS)
def test_a_tool_that_raises_or_hangs_costs_only_its_episode(train, monkeypatch, error):
    faults = iter([lambda: 1, FAULTS[error]])

    def flaky():
        return next(faults, lambda: 1)()

    script(monkeypatch, lambda seen: "1+1=2" if "<result>" in seen else "<flaky></flaky>")
    few = {"prompts_per_step": 1, "eval_problems": 1, "eval_samples": 1, "max_logprob_gap": 100}
    with pytest.warns(UserWarning, match="a tool or the environment failed"):
        run = train(tools=[flaky], turn_seconds=0.2, **few)
    assert run.status == "finished" and list(run.metrics.environment_errors) == [0.25, 0]
    (lost,) = run.episodes.query("error != ''").itertuples()
    assert lost.error.startswith(error) and not lost.correct and run.episodes.reward.isna().sum() == 1


def test_a_deadline_holds_off_the_main_thread_and_leaves_the_programs_alarm_alone():
    release = threading.Event()
    with pytest.raises(TimeoutError, match="turn_seconds"):
        in_the_background(lambda: within(0.05, release.wait)).result()
    release.set()
    assert in_the_background(lambda: within(5, lambda: 3)).result() == 3
    before = signal.signal(signal.SIGALRM, print)
    signal.alarm(500)
    within(1, int)
    assert signal.alarm(0) > 400 and signal.signal(signal.SIGALRM, before) is print


@pytest.mark.parametrize(
    ("tools", "message"),
    [(["calculatr"], "is no tool"), ([shout, shout], "Two tools"), ("search:nowhere", "do not exist")],
)
def test_bad_tools_are_refused(train, tools, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(tools=tools)


def test_documents_are_searched_as_prose_and_tables_and_are_part_of_a_runs_identity(train, tmp_path):
    (folder := tmp_path / "documents").mkdir()
    (folder / "notes.md").write_text(
        "Otters live in rivers.\r\n\r\n" + "filler " * 100 + "Herons wade.\n\n東京は首都"
    )
    (folder / ".hidden.txt").write_text("Otters are secret.")
    write_jsonl(
        folder / "more.jsonl", [{"Title": "Moss", "text": "It grows on rivers and rivers."}, {"text": None}]
    )
    find = search_in(folder).function
    assert find("otters?") == "Otters live in rivers." and find("HERONS") == "Herons wade."
    assert find("rivers").splitlines() == ["Moss: It grows on rivers and rivers.", "Otters live in rivers."]
    assert find("首都") == "東京は首都" and find("zebra") == find("?") == "Nothing was found."
    first = train(tools=f"search:{folder}", steps=0)
    assert train(tools=f"search:{folder}", steps=0).path == first.path
    (folder / "new.txt").write_text("Elms.")
    assert train(tools=f"search:{folder}", steps=0).path != first.path


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", "name\nx\n", "needs a column named text"),
        ("a.txt", " \n", "holds no text"),
        ("a.pdf", "x", "kinds"),
    ],
)
def test_bad_documents_are_refused(tmp_path, name, contents, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(wb.WorkbenchError, match=message):
        search_in(tmp_path / name)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_paragraphs_are_found_with_any_line_ends(tmp_path, end):
    (tmp_path / "notes.txt").write_bytes(end.join(["The ferry", "leaves.", "", "A train waits."]).encode())
    assert search_in(tmp_path).function("ferry") == "The ferry leaves."
