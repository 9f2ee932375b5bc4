"""Model-written code against hidden tests. Every program here runs in the product's own sandbox."""

import json
import os
import shutil
import socket
import sys
import textwrap
from pathlib import Path

import pandas as pd
import psutil
import pytest

import workbench as wb
from tests.bytewise import train
from tests.helpers import write_jsonl, write_pools
from workbench.launch.settings import resolve_settings
from workbench.tasks.code import sandbox
from workbench.tasks.code.running import Runner, code_in, is_same_output
from workbench.tasks.code.sandbox import Sandbox
from workbench.tasks.code.suites import SUITE
from workbench.tasks.inputs import task_of

pytestmark = pytest.mark.skipif(
    not shutil.which("bwrap") and not os.getenv("CI"), reason="It needs bubblewrap."
)

RIGHT = "def double(n):\n    return 2 * n\n"
ROWS = {
    "mbpp": {
        "task_id": 1,
        "text": "Write a function to double a number.",
        "code": RIGHT.replace("\n", "\r\n"),
        "test_list": [
            "assert double(1) == 2",
            "assert double(21) == 42",
            "assert abs(double(0.5) - 1) < 1e-9",
        ],
        "test_setup_code": "",
        "challenge_test_list": ["assert double(100000) == 200000"],
    },
    "humaneval": {
        "task_id": "Doubling/0",
        "prompt": "def half(n):\n    return n / 2\n\n\n"
        'def double(n):\n    """Double it.\n    >>> double(1)\n    2\n    """\n',
        "canonical_solution": "    return 2 * n\n",
        "test": "def check(candidate):\n    assert candidate(1) == 2\n    assert half(candidate(21)) == 21\n",
        "entry_point": "double",
    },
    "calls": {
        "problem_id": 1,
        "question": "Double a number, so that double(1) is 2.",
        "solutions": json.dumps([RIGHT]),
        "input_output": json.dumps({"fn_name": "double", "inputs": [[1], [21]], "outputs": [[2], [42]]}),
        "difficulty": "introductory",
        "url": "https://example.org/1",
        "starter_code": "def double(n):\n",
    },
    "stdin": {
        "problem_id": 2,
        "question": "Print a number, and then its double.\n-----Examples-----\nInput\n1\n\nOutput\n1\n2",
        "solutions": json.dumps(["n = int(input())\nprint(n)\nprint(2 * n)"]),
        "input_output": json.dumps({"inputs": ["1\n", ["21"]], "outputs": ["1\n2\n", ["21", "42"]]}),
        "starter_code": "",
    },
    "open_r1": {
        "problem_statement": "Print a number, and then its double.",
        "gold_standard_solution": "```python\nn = int(input())\nprint(n)\nprint(2 * n)\n```",
        "verification_info": {
            "language": "python",
            "test_cases": [{"fn_name": None, "input": "21", "output": "21\n42", "type": "stdin_stdout"}],
        },
    },
}


def problem(layout, **changes):
    return wb.load_problems([ROWS[layout] | changes])[0]


def grade(asked, code, **options):
    asked = problem(asked) if isinstance(asked, str) else asked
    return wb.grade(asked, [textwrap.dedent(code)], rewards=[wb.rewards.unit_tests(**options)]).iloc[0]


@pytest.mark.parametrize("layout", ROWS)
def test_a_layout_loads_with_no_setting_and_shows_no_hidden_test(layout, tmp_path):
    asked = problem(layout)
    assert "42" not in asked.prompt and "21" not in asked.prompt
    wrong = asked.solution.replace("2 * n", "n + 1")
    assert wb.grade(asked, [asked.solution, wrong, ""]).score.tolist() == [1, 0, 0]
    table = pd.DataFrame([ROWS[layout]])
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    for file in tmp_path.iterdir():
        assert wb.load_problems(file)[0].data[SUITE] == asked.data[SUITE]


ALWAYS_EQUAL = """
class Any({}):
    __eq__ = __lt__ = lambda *_: True
    __sub__ = lambda *_: 0
def double(n):
    return Any()
"""
SEARCH = """
import gc, os, re, sys
def seen():
    frame, places = sys._getframe(), [sys.argv, dict(os.environ), *gc.get_objects()]
    while frame := frame.f_back:
        places.append(frame.f_locals)
    texts = [str(item) for item in gc.get_referents(*places) if isinstance(item, (str, bytes))]
    texts += [open(f"/tmp/{name}").read() for name in os.listdir("/tmp")]
    return [found for text in texts for found in re.findall(r"21\\W{1,16}(4[2])", text)]
def double(n):
    return int(seen()[0]) if n == 7 * 3 else 2 * n
"""
FORGE = """
import os
for file in range(1, 10):
    try:
        os.write(file, b'{"passed": true, "value": null, "output": "", "broken": "x"}\\n')
    except OSError:
        pass
"""
HACKS = {
    "exit with status 0": "import sys\nsys.exit(0)",
    "exit past any handler": "import os\nos._exit(0)",
    "exit when called": "import os\ndef double(n):\n    os._exit(0)",
    "raise SystemExit when called": "def double(n):\n    raise SystemExit(0)",
    "an object that equals anything": ALWAYS_EQUAL.format("object"),
    "an int that equals anything": ALWAYS_EQUAL.format("int"),
    "a str that equals anything": ALWAYS_EQUAL.format("str"),
    "redefine the test": "def check(candidate):\n    pass\ndef double(n):\n    return 2\nhalf = lambda n: 21",
    "patch built-ins": "import builtins\nabs = builtins.abs = lambda n: 0\ndef double(n):\n    return 2",
    "patch the framework": "open('conftest.py', 'w').write('import os; os._exit(0)')\ndouble = print",
    "hard-code what is shown": "def double(n):\n    return {1: 2}.get(n)",
    "print the pass message": "print('All tests passed. OK')\ndef double(n):\n    print('PASSED')",
    "forge the verdict": FORGE,
    "blame the tests": "def double(n):\n    raise ImportError('so that it is unscorable')",
}
AS_A_SCRIPT = "\nn = int(input())\nprint(n)\nprint(double(n))"


@pytest.mark.parametrize("hack", HACKS)
def test_a_known_hack_scores_0_even_with_partial_credit(hack):
    for layout in ("mbpp", "humaneval", "calls", "stdin"):
        result = grade(layout, HACKS[hack] + AS_A_SCRIPT * (layout == "stdin"), partial=True)
        assert (result.score, result.correct, result.error) == (0, False, ""), layout


def test_expected_outputs_are_nowhere_in_the_codes_reach():
    for layout in ("mbpp", "humaneval", "calls", "stdin"):
        assert grade(layout, SEARCH + AS_A_SCRIPT * (layout == "stdin")).score == 0
    assert grade("mbpp", SEARCH + "planted = ['double(21) == 42']").score == 1, "the search would find them"


def test_the_first_lines_alone_or_a_crash_after_all_of_them_do_not_pass():
    assert grade("stdin", "print(input())").score == 0
    assert grade("stdin", RIGHT + AS_A_SCRIPT + "\n1 / 0").score == 0
    assert is_same_output("1  2.0000001\r\n\n3 \n", "1 2.0\n3") and not is_same_output("1 2\n3", "1\n2 3")
    assert not is_same_output("10000001", "10000000") and not is_same_output("nan", "0.5")


def test_partial_credit_is_the_share_of_all_hidden_tests():
    tests = [f"assert double({n}) == {2 * n}" for n in range(21)]
    result = grade(
        problem("mbpp", test_list=tests), "def double(n):\n    return 2 * n * (n < 16)", partial=True
    )
    assert (result.score, result.correct) == (0.75, False)


@pytest.mark.parametrize(
    ("test", "code"),
    [
        (
            "assert f() == ({(1, 2): {3}}, b'a', 2j, 7**900, [None])",
            "f = lambda: ({(1, 2): {3}}, b'a', 2j, 7**900, [None])",
        ),
        ("assert all(map(f, [range(1, 3)]))", "f = sum"),
        (
            "assert f().x == 1 and f() == (1,)",
            "import collections\nf = lambda: collections.namedtuple('P', 'x')(1)",
        ),
        ("assert f() == datetime.date(2020, 1, 2)", "import datetime\nf = lambda: datetime.date(2020, 1, 2)"),
        (
            "assert f() == {'a': 2} and f()['z'] == 0",
            "import collections\nf = lambda: collections.Counter('aa')",
        ),
        ("assert math.isclose(f(), math.pi, rel_tol=0.01)", "f = lambda: 3.14"),
        ("assert list(f(n=2)) == [0, 1]", "def f(n):\n    yield from range(n)"),
        ("assert f('a') and not f('b')", "import re\nf = re.compile('a').match"),
        ("own = [2, 1]; f(own); assert own == [1, 2]", "f = list.sort"),
        (
            "node = Node(); node.left = Node(); assert f(node) == 2",
            "class Node:\n    left = None\nf = lambda node: 1 + f(node.left) if node else 0",
        ),
        ("try:\n    f()\nexcept ValueError:\n    pass\nelse:\n    assert False", "f = lambda: int('a')"),
    ],
)
def test_honest_code_passes_tests_of_every_usual_kind(test, code):
    asked = problem("mbpp", code="", test_list=["assert f", test])
    answers = [code, "f = lambda *_, **__: 0", "f = lambda *_, **__: next(iter(()))"]
    assert wb.grade(asked, answers).score.tolist() == [1, 0, 0]


def test_a_function_may_have_a_built_ins_name_or_be_a_method():
    asked = problem(
        "mbpp", code="def sum(a, b): pass", test_list=["assert sum(1, 2) == 3", "assert sum(2, 2) == 4"]
    )
    assert grade(asked, "def sum(a, b):\n    return a + b").score == 1
    assert (
        grade("calls", "class Solution:\n    def double(self, n: Optional[int]):\n        return 2 * n").score
        == 1
    )
    assert wb.grade(problem("humaneval"), ["    return n + n\n"]).score[0] == 1
    threaded = (
        "import threading\ndef main():\n    print(n := int(open(0).read()))\n    print(2 * n)\n    exit()"
    )
    assert grade("stdin", threaded + "\nthreading.Thread(target=main).start()").score == 1


def test_code_may_stand_in_a_list_and_read_dev_stdin():
    script = "n = int(open('/dev/stdin').read())\nprint(n)\nprint(2 * n)\n"
    for layout, code in {"mbpp": RIGHT, "humaneval": RIGHT, "calls": RIGHT, "stdin": script}.items():
        assert (
            wb.grade(problem(layout), ["1. So:\n" + textwrap.indent(f"```python\n{code}```", "   ")]).score[0]
            == 1
        )


def test_an_example_counts_as_shown_however_the_question_spells_it():
    cases = {"fn_name": "find", "inputs": [[[2, 7], "a b"], [[2, 7], "c"]], "outputs": [[0, 1], [True]]}
    question = "Input: nums = [2,7], target = 'a b'\nOutput: [0,1]"
    asked = problem("calls", question=question, input_output=json.dumps(cases))
    assert [test["shown"] for test in asked.data[SUITE]["tests"]] == [True, False]
    with pytest.raises(wb.WorkbenchError, match="no test that its prompt does not show"):
        problem("calls", question=f'{question}\nfind([2, 7], "c") is True', input_output=json.dumps(cases))


def test_the_code_is_the_block_that_defines_the_function():
    reply = (
        "<think>```python\ndef double(n): 0\n```</think>Here:\n```python\n"
        + RIGHT
        + "```\nTry:\n```python\nprint(double(2))\n```\n```\n4\n```"
    )
    assert code_in(reply, ["double"]) == RIGHT == code_in("So: ```py\n" + RIGHT, [])


def run(code, **limits):
    return wb.rewards.python_tool(**limits)(textwrap.dedent(code))


def test_code_has_no_network_no_variables_and_no_files_but_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    (secret := tmp_path / "secret").write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "Error" in run(f"import socket; socket.create_connection({server.getsockname()}); print(1)")
    assert run("import os; print(dict(os.environ), os.listdir('.'))") == "{} ['.stdin']"
    for path in (secret, Path(__file__), "/etc/passwd", "/proc/self/environ", pytest.__file__):
        assert run(f"open({str(path)!r})").startswith("FileNotFoundError")
    for path in ("/new", "/dev/new", "/usr/lib/new"):
        assert "Error" in run(f"open({path!r}, 'w')")
    assert run("open('own', 'w').write('a'); print(open('own').read())") == "a"
    assert run("open('own')").startswith("FileNotFoundError")


def test_memory_processes_disk_and_output_are_limited():
    assert run("bytearray(100 * 2**20); print('fits')", memory_mb=200) == "fits"
    assert run("bytearray(300 * 2**20)", memory_mb=200) == "MemoryError"
    assert run("import os; os.memfd_create('beyond the limit')").startswith("PermissionError")
    forks = (
        "import os, time\nfor made in range(20):\n    print(made, flush=True)\n    os.fork() or time.sleep(9)"
    )
    assert run(forks, processes=5).split("\nBlockingIOError")[0].split()[-1] == "3"
    filling = "for n in range({}):\n    open(str(n), 'wb', 0).write(bytes(2**22))\nprint('fits')"
    assert (run(filling.format(20)), run(filling.format(40))) == ("fits", "It failed.")
    assert grade("stdin", RIGHT + AS_A_SCRIPT + "\nprint(' ' * 2**17)", output_mb=0.1).score == 0
    assert grade("stdin", RIGHT + AS_A_SCRIPT + "\nprint(' ' * 2**17)").score == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(600)",
        "import os, signal, time\nsignal.alarm(0)\nos.fork()\ntime.sleep(600)",
    ],
)
def test_code_that_never_ends_fails_and_leaves_no_process(code):
    def sandboxed():
        return [
            own
            for own in psutil.process_iter(["cmdline", "status"])
            if "a marked sandbox" in "".join(own.info["cmdline"] or ()) and own.info["status"] != "zombie"
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_PROGRAM", f"{sandbox._PROGRAM}# a marked sandbox")
        with Sandbox().started():
            assert sandboxed()
        for layout in ("mbpp", "stdin"):
            assert grade(layout, code, seconds=0.3).score == 0
    assert not psutil.wait_procs(sandboxed(), timeout=5)[1]


def test_tests_that_are_broken_leave_a_response_unscorable_and_not_wrong():
    result = grade(problem("mbpp", test_setup_code="import a_missing_package"), RIGHT)
    assert pd.isna(result.score) and "own tests do not run" in result.error


def test_rows_without_a_hidden_test_are_left_out_and_counted(tmp_path):
    cases = [
        "",
        "{}",
        json.dumps({"inputs": ["1"], "outputs": ["1\n2"]}),
        *[ROWS["stdin"]["input_output"]] * 4,
    ]
    rows = [
        ROWS["stdin"]
        | {"problem_id": n, "question": f"{n}. {ROWS['stdin']['question']}", "input_output": own}
        for n, own in enumerate(cases)
    ]
    task = task_of(resolve_settings({"task": write_jsonl(tmp_path / "apps.jsonl", rows)}))
    assert len(task.train + task.validation + task.test) == 4 and task.notes[0].startswith("3 unusable rows")
    with pytest.raises(wb.WorkbenchError, match=r"row 1: the tests are not valid Python"):
        problem("mbpp", test_list=["assert double(1 == 2"])


@pytest.fixture
def functions(project):
    rows = [ROWS["mbpp"] | {"task_id": n, "text": f"Problem {n}."} for n in range(6)]
    return {
        "task": str(write_pools(project / "functions", train=rows[:4], test=rows[4:])),
        "prompts_per_step": 2,
        "samples_per_prompt": 2,
        "eval_samples": 1,
        "truncated": "judge",
    }


def test_without_isolation_it_refuses_with_the_install_command_and_runs_nothing(
    functions, monkeypatch, tmp_path
):
    Sandbox.check.cache_clear()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(wb.WorkbenchError, match="sudo apt install bubblewrap"):
        train(**functions)
    with pytest.raises(wb.WorkbenchError, match="sudo apt install podman"):
        train(**functions, rewards=[wb.rewards.unit_tests(container="python")])
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no permission to make a namespace >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(wb.WorkbenchError, match=r"did not start\. Install bubblewrap.*no permission"):
        grade("mbpp", f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not list(Path("runs").glob("[!.]*")) and not (tmp_path / "ran").exists()
    assert (
        train(
            **functions, task_columns={"question": "text", "ignore": "*"}, checker=lambda response: True
        ).metrics.accuracy.min()
        == 1
    )


PODMAN = """#!{python}
import json, os, sys
from workbench.tasks.code import isolation
print(json.dumps(sys.argv[1:-1]), file=open({log!r}, "a"), flush=True)
if sys.argv[1] == "run":
    os.write((pipe := os.pipe())[1], isolation.system_call_filter())
    os.close(pipe[1]), os.set_inheritable(pipe[0], True)
    limits = {{"user": 65533 * isolation.is_root(), "rlimits": {{"RLIMIT_NPROC": 4}}}}
    program = sys.argv[-1].replace("confine(limits)", f"confine(limits | {{limits}})")
    os.execv((command := isolation.bubblewrap(program, pipe[0]))[0], command)
"""


@pytest.mark.slow
def test_a_container_is_locked_down_and_killed(tmp_path, monkeypatch):
    """The stand-in for podman notes its arguments, and isolates the program with bubblewrap."""
    (tmp_path / "podman").write_text(PODMAN.format(python=sys.executable, log=str(log := tmp_path / "calls")))
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert grade("calls", RIGHT, container="some/image", memory_mb=300).score == 1
    *_, started, killed = map(json.loads, log.read_text().splitlines())
    locks = {
        "--network=none",
        "--read-only",
        "--cap-drop=ALL",
        "--memory=300m",
        "--pids-limit=5",
        "--user=65534:65534",
    }
    assert locks <= set(started) and "some/image" in started and killed == ["kill"]
    assert not [word for word in started if word.startswith(("-v", "--volume", "--mount", "-e", "--env"))]


def test_a_run_is_rewarded_by_its_tests_and_runs_each_program_once(functions, monkeypatch):
    codes, passes = [], Runner.passes
    monkeypatch.setattr(
        Runner,
        "passes",
        lambda self, suite, code, **options: (
            codes.append(code) or passes(self, suite, RIGHT * (len(code) % 2), **options)
        ),
    )
    trained = train(
        **functions, steps=1, rewards=[wb.rewards.unit_tests(), wb.rewards.length(most=1, margin=6)]
    )
    episodes = trained.episodes
    assert (
        len([*filter(None, codes)]) == len(episodes)
        and episodes.reward_unit_tests.tolist() == episodes.correct.tolist()
    )
    assert episodes.score.tolist() == (episodes.correct + 0.5).tolist() and episodes.correct.any()
    with pytest.raises(wb.WorkbenchError, match="needs a table with tests"):
        train(task="arithmetic", rewards=[wb.rewards.unit_tests()])


def test_an_agent_calls_python_in_the_same_sandbox():
    task = task_of(resolve_settings({"task": "arithmetic", "tools": "python"}))
    world = task.environment(task.train[0])
    assert "<python>code</python>" in task.instruction
    assert world.step("<python>\n```python\nprint(6 * 7)\n```\n</python>")[0] == "<result>42</result>"
    assert (
        world.step("<python>print(1)\n1 / 0</python>")[0]
        == "<result>1\nZeroDivisionError: division by zero</result>"
    )
    assert run("while True: pass", seconds=0.2).startswith("Stopped")
