import math

import pytest

import workbench as wb
from tests.bytewise import sums, train, variety
from workbench.analysis.reward_parts import shares

R = wb.rewards
PROBLEM = wb.Problem(
    "0", "Which?", "a.py, b.py", data={"files": ["a.py", "b.py"], "text": "the cat sat", "blank": None}
)


@pytest.mark.parametrize(
    ("reward", "cases"),
    [
        (
            R.format("think", "answer"),
            {"<think>a\nb</think>\n<answer>1</answer>\n": 1, "<answer>1</answer><think>a</think>": 0}
            | {"<think></think><answer>1</answer>": 0, "<think>a</think><answer>1</answer> or 2": 0}
            | {"<think>a</think><answer>1</answer><answer>2</answer>": 0},
        ),
        (
            R.format("a", "b", partial=True),
            {"<a>1</a>": 1 / 3, "So <a>1</a><b>2</b>": 2 / 3, "<a>1</a><b>2</b>": 1, "": 0},
        ),
        (R.format(pattern=r".*Answer: \d+"), {"So\nAnswer: 12\n": 1, "Answer: 12 or so": 0}),
        (R.set_overlap(), {"Hmm, well. Answer: B.py; `a.py`.": 1, "- a.py\n- a.py\n- c.py": 0.5, "": 0}),
        (
            R.set_overlap("files", beta=3),
            {'<answer>["a.py"]</answer>': 10 * 0.5 / 9.5, "a.py, b.py, c, d": 10 * 0.5 / 5.5},
        ),
        (R.similarity("text", measure="words"), {"<think>the dog</think>A cat ran": 0.5}),
        # From sacrebleu's sentence_chrf.
        (R.similarity("text"), {"the cat sat": 1, "a cat sits": 0.255511, "cat": 0.285313, "": 0}),
        (R.similarity("blank"), {"a": math.nan}),
        (
            R.length(least=2, most=3, margin=2, unit="words"),
            {"a": 0.5, "a b c": 1, "a b c d": 0.5, "a " * 9: 0},
        ),
        (R.length(most=2, unit="characters"), {"ab": 1, "abc": 0}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_small_reward_gives_hand_worked_values(reward, cases):
    assert wb.grade(PROBLEM, list(cases), rewards=[reward]).score.tolist() == pytest.approx(
        list(cases.values()), abs=1e-6, nan_ok=True
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: R.format(), "takes tags"),
        (lambda: R.format("<answer>"), "a bare name"),
        (lambda: R.format(pattern="("), "no regular expression"),
        (lambda: R.length(least=3, most=2), "order of size"),
        (lambda: R.similarity(measure="bleu"), "measure cannot be"),
        (lambda: R.unit_tests(seconds=0), "seconds cannot be"),
        (lambda: R.judge(" ", model="m"), "The rubric must"),
        (lambda: R.judge("a", model="m", scale=(0, 10)), "at most 9"),
        (lambda: wb.grade(PROBLEM, ["a"], rewards=[R.similarity("txet")]), "Did you mean 'text'"),
    ],
)
def test_a_reward_that_makes_no_sense_is_refused(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make()


def test_a_reward_counts_by_its_arguments_and_its_column_is_not_shown(project):
    task = sums(leaflet="A whole sentence about the number {n} and its neighbour.")
    runs = [
        train(task=task, steps=1, rewards=[R.similarity("leaflet", measure=own)])
        for own in ("chrf", "words", "chrf")
    ]
    assert (
        runs[0].path == runs[2].path != runs[1].path
        and not runs[0].episodes.prompt.str.contains("whole").any()
    )
    (project / "own.py").write_text("import workbench as wb\nlikeness = wb.rewards.similarity('leaflet')")
    assert train(task=task, steps=1, rewards="own.py:likeness").episodes.reward_likeness.equals(
        runs[0].episodes.reward_similarity
    )


def test_a_parts_share_is_of_what_differs_within_groups(project):
    def level(question, response):
        return 100.0 * len(question)

    run = train(task=sums(), rewards=[variety, variety, level], reward_weights=[3, -1, 1])
    assert shares(run).to_numpy().tolist() == [pytest.approx([1.5, -0.5, 0], abs=1e-4)] * 2
    longer = wb.resume(run, steps=3, reward_weights=[1, 1, 1])
    assert shares(longer).reward_variety.tolist() == pytest.approx([1.5, 1.5, 0.5], abs=1e-4)
    view = wb.views.rewards(longer)
    assert "variety 117%, variety_2 -17%, level 0%" in view.summary() and view.figures
    assert "Share of the score" in wb.views.report([longer], "report.html").read_text()
    assert "No step has been trained" in wb.views.rewards(wb.recorded_run()).summary()


def test_a_run_on_the_verdict_alone_has_no_parts_to_show(project):
    runs = [train(task=sums(), rewards=rewards) for rewards in (["task"], ["task", variety])]
    assert shares(runs[0]).empty and "variety 100%" in wb.views.rewards(runs).summary()


def test_a_search_trains_on_no_part(project):
    run = wb.train("think_twice", preset="smoke", rewards=["task", variety], progress=False)
    assert "No step has been trained" in wb.views.rewards(run).summary()


def test_the_diagnosis_names_a_part_that_rises_while_the_sum_and_correctness_do_not(project):
    def padding(completions, trainer_state):
        return [trainer_state.global_step / 10 + variety(text) / 20 for text in completions]

    def substance(completions, trainer_state):
        return [-trainer_state.global_step / 10 for _ in completions]

    settings = {"task": sums(), "rewards": [substance, padding], "steps": 12, "prompts_per_step": 2}
    found = wb.diagnose(train(**settings)).symptoms.set_index("symptom")
    assert found.evidence["reward_without_correctness"].startswith("The reward padding went from 0.2")
    unanswered = wb.diagnose(train(**settings, task_columns={"answer": None, "ignore": "*"})).symptoms
    assert "reward_without_correctness" not in set(unanswered.symptom)
