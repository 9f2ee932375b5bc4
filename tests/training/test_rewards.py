import asyncio
import json
import math
import os
import re
import sysconfig

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import workbench as wb
from tests.helpers import ROOT, assert_same_weights, download, final_weights, python
from workbench.analysis.cautions import command_for
from workbench.launch.settings import resolve_settings
from workbench.tasks.inputs import task_of

PROBLEM = wb.Problem("p", "Make 5 from 2,3", "5", data={"numbers": [2, 3]})


def length(response):
    return len(response) / 10


def has_plus(completions, numbers, **kwargs):
    return [
        None if own[0] % 2 else float("+" in text) for text, own in zip(completions, numbers, strict=True)
    ]


def scores(*rewards, responses=("2+3=5", "no"), problem=PROBLEM, **settings):
    return wb.grade(
        problem, responses, **{"task": "countdown_easy", "rewards": list(rewards)} | settings
    ).score.tolist()


def test_rewards_are_weighted_logged_apart_and_kept_from_correctness(train):
    run = train(rewards=["task", length, has_plus], reward_weights=[1, -0.5, 2])
    rows = run.episodes
    assert rows.reward_has_plus.isna().any() and rows.reward_has_plus.notna().any()
    assert np.allclose(
        rows.reward, rows.correct - 0.05 * rows.response.str.len() + 2 * rows.reward_has_plus.fillna(0)
    )
    assert np.allclose(run.metrics.reward_has_plus, rows.groupby("step").reward_has_plus.mean())
    assert np.allclose(run.metrics.accuracy, rows.groupby("step").correct.mean())
    assert np.allclose(run.evaluations.reward_length, run.evaluations.response.str.len() / 10)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["grpo", "dapo"])
def test_training_follows_the_users_reward(train, method):
    run = train(method, rewards=[lambda response: "-" in response], steps=15, learning_rate=3e-3)
    before, *_, after = run.evaluations.groupby("step").score.mean()
    assert after > before + 0.3


def test_an_episode_to_which_no_reward_applies_gets_no_gradient(train):
    run = train(
        rewards=[lambda response: math.nan if "*" in response else None if "/" in response else len(response)]
    )
    unscored = run.episodes[run.episodes.response.str.contains("[*/]")]
    assert len(unscored) and unscored.reward.isna().all()
    assert not run.tokens.merge(unscored[["step", "episode"]]).credit.any()
    assert all(weight.isfinite().all() for weight in final_weights(run).values())


def test_functions_written_for_trl_get_what_trl_gives():
    seen = {}

    def plain(prompts, completions, completion_ids, trainer_state, log_metric, log_extra, **columns):
        seen.update(columns, prompts=prompts, completions=completions, step=trainer_state.global_step)
        return torch.ones(len(completions))

    def conversational(prompts, completions, answer, **kwargs):
        assert prompts[0][-1]["content"] == PROBLEM.prompt and answer == ["5", "5"]
        return [0.5 if re.search(r"=\d", completion[0]["content"]) else 0.0 for completion in completions]

    async def remote(completions, **kwargs):
        await asyncio.sleep(0)
        return np.array([4.0, 8.0])

    assert scores(plain, conversational, remote) == [5.5, 9]
    assert (seen["prompts"], seen["completions"], seen["numbers"]) == (
        [PROBLEM.prompt] * 2,
        ["2+3=5", "no"],
        [[2, 3]] * 2,
    )
    scores(plain, problem=wb.Problem("p", "q", "5", history=(("system", "s"),)))
    assert seen["prompts"][0] == [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    assert seen["completions"][1] == [{"role": "assistant", "content": "no"}]


def test_what_a_function_logs_through_trls_hooks_is_kept(train):
    def counted(completions, completion_ids, trainer_state, log_metric, log_extra, **kwargs):
        log_metric("step", trainer_state.global_step), log_extra("tokens", list(map(len, completion_ids)))
        log_extra("text", completions)
        return [0] * len(completions)

    run = train(rewards=["task", counted])
    assert (
        run.metrics["counted.step"].tolist() == [0, 1]
        and (run.episodes["counted.tokens"] == run.episodes.length).all()
    )


def test_a_function_cannot_change_the_task():
    assert scores(
        lambda response, numbers: numbers.pop(), lambda completions, numbers: [own[-1] for own in numbers]
    ) == [6, 6]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda response: 1 / (len(response) - 2),
            "lambda failed on problem p, response 'no'. ZeroDivisionError",
        ),
        (
            lambda completions, **_: [int(one[0]) for one in completions],
            "problem p, response 'no'. ValueError",
        ),
        (lambda completions, **_: [1], "not a list of 2 rewards"),
        (lambda response: "1", "response '2\\+3=5'.*returned '1'"),
        (lambda response: math.inf, "neither a finite number"),
        (lambda response, target: 1, "takes 'target', which is not among.*numbers"),
        (lambda text: 1, "must take `response`"),
        ("corectness", "Did you mean 'correctness'"),
        ("nowhere.py:f", "nowhere.py does not exist"),
    ],
)
def test_a_fault_names_the_function_and_the_sample(function, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        scores(function)


def test_a_function_counts_by_its_code_wherever_it_is_written(train, tmp_path):
    (file := tmp_path / "mine.py").write_text("def length(response):\n    return len(response) / 10\n")
    run = train(rewards=f"task,{file}:length")
    assert train(rewards=["task", length]).path == run.path and f"{file}:length" in command_for(run)
    file.write_text("def length(response):\n    return len(response) / 20\n")
    assert train(rewards=["task", f"{file}:length"]).path != run.path
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'length'"):
        train(rewards=[f"{file}:lenght"])


@pytest.mark.slow
def test_another_process_can_probe_a_run_but_must_be_given_its_function_to_resume(train):
    run = train(rewards=[length])
    program = (
        "import sys, workbench as wb; print(len(wb.sample(sys.argv[1]))); wb.resume(sys.argv[1], steps=3)"
    )
    done = python("-c", program, run.path)
    assert done.stdout.split() == ["32"] and "length was given as a Python object" in done.stderr
    assert command_for(run) is None
    assert_same_weights(wb.resume(run, steps=3, rewards=[length]), train(rewards=[length], steps=3))


def test_a_reward_stage_that_ignores_the_setting_is_warned_of(train):
    with pytest.warns(UserWarning, match="rewards may have no effect"):
        train(wb.method("grpo").replace(name="mine", reward=lambda batch: batch.length), rewards=[length])


def test_a_users_checker_decides_correctness_and_needs_no_answers(train, micro):
    def uses(response, sign):
        return sign in response

    rows = [{"prompt": f"Make {a + b} from {a},{b}", "sign": "+"} for a in range(1, 6) for b in range(1, 6)]
    run = train(task=rows, model=micro, checker=uses, max_new_tokens=10)
    for table in (run.episodes, run.evaluations):
        assert (
            table.correct.any()
            and (table.correct == table.response.str.contains("+", regex=False) & ~table.truncated).all()
        )
    with pytest.raises(wb.WorkbenchError, match="has no answer"):
        train(task=rows, model=micro)
    with pytest.warns(UserWarning, match="no answer to 25 problems"):
        assert train(task=rows, model=micro, rewards=["task", length]).episodes.reward_task.isna().all()
    assert "Partial credit goes in rewards" in wb.grade(PROBLEM, ["a"], task=rows, checker=length).error[0]


@pytest.mark.parametrize("labels", [1, 2])
@pytest.mark.parametrize("padded", [False, True])
def test_a_classifier_gives_its_logit_or_a_labels_probability(micro, tmp_path, labels, padded):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(micro, **{"pad_token": "<end>"} if padded else {})
    options = {"num_labels": labels, "pad_token_id": tokenizer.pad_token_id}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(micro, **options)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    texts = [f"{PROBLEM.prompt}<reply>{response}<end>" for response in ("2+3=5", "no")]
    logits = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits.detach() for text in texts])
    if labels == 1:
        for given in (str(tmp_path), model):
            assert scores(given) == pytest.approx(logits[:, 0].tolist(), abs=1e-5)
    else:
        assert scores(f"{tmp_path}#LABEL_1") == pytest.approx(logits.softmax(1)[:, 1].tolist(), abs=1e-5)
        with pytest.raises(wb.WorkbenchError, match="Name one, as in"):
            scores(str(tmp_path))


def test_a_language_model_is_not_taken_for_a_classifier(micro):
    with pytest.raises(wb.WorkbenchError, match="is no trained classifier"):
        scores(str(micro))


@pytest.mark.slow
def test_trls_own_reward_functions_work_unchanged(micro):
    if not (installed := list(ROOT.glob(".envs/trl/lib/*/site-packages"))):
        pytest.skip("`make test-slow` installs TRL.")
    program = r"""
import json, sys
import workbench as wb
from trl.rewards import accuracy_reward, get_soft_overlong_punishment, think_format_reward
rows = [{"problem": f"Halve {n}.", "solution": f"$\\frac{{{n}}}{{2}}$"} for n in range(1, 20)]
rewards = [accuracy_reward, think_format_reward]
responses = ["<think>a</think>\\boxed{0.5}", "\\boxed{2}"]
graded = wb.grade(wb.load_problems(rows)[0], responses, task=rows, rewards=rewards)
rewards.append(get_soft_overlong_punishment(8, 4))
run = wb.train(preset="smoke", task=rows, model=sys.argv[1], max_new_tokens=8, rewards=rewards)
punished = run.episodes.filter(regex="(?i)overlong").iloc[:, 0]
print(json.dumps([graded.score.tolist(), run.episodes.length.tolist(), punished.tolist()]))
"""
    # TRL grades in a process of its own, which must find it too.
    path = os.pathsep.join([sysconfig.get_path("purelib"), *map(str, installed)])
    done = python("-c", program, micro, PYTHONPATH=path)
    assert done.returncode == 0, done.stderr[-3000:]
    graded, lengths, punished = json.loads(done.stdout.splitlines()[-1])
    assert graded == [2, 0] and punished == [min(0, (4 - length) / 4) for length in lengths]


@pytest.mark.slow
def test_a_real_classifier_from_the_hub_prefers_praise():
    program = """
import workbench as wb
reward = "distilbert-base-uncased-finetuned-sst-2-english#POSITIVE"
responses = [" wonderful.", " dreadful.", " dull," * 400 + " superb and moving," * 200]
print(*wb.grade(wb.Problem("", "The film was", ""), responses, rewards=[reward]).score)
"""
    download("distilbert-base-uncased-finetuned-sst-2-english")
    done = python("-c", program)
    assert done.returncode == 0, done.stderr[-3000:]
    assert [round(float(score)) for score in done.stdout.split()] == [1, 0, 1]


def test_each_file_has_its_own_neighbours_and_is_read_anew(tmp_path):
    for name, value in (("one", 1), ("two", 2)):
        (folder := tmp_path / name).mkdir()
        (folder / "reward_scale.py").write_text(f"SCALE = {value}")
        (folder / "bonus").write_text("0")
        (folder / "own.py").write_text(
            f"from reward_scale import SCALE\nBONUS = int(open({str(folder / 'bonus')!r}).read())\n"
            "def score(response): return SCALE + BONUS"
        )
    one, two = (f"{tmp_path}/{name}/own.py:score" for name in ("one", "two"))
    assert [scores(*names)[0] for names in ([one], [two], [one, two])] == [1, 2, 3]
    (tmp_path / "one" / "bonus").write_text("10")
    assert scores(one)[0] == 11


@pytest.mark.parametrize("gold", [["ab"], ["ab", "c"], {"ab": 1}])
def test_a_structured_answer_reaches_a_function_as_it_is(gold, tmp_path):
    rows = [{"question": f"q{n}", "gt": gold} for n in range(3)]
    pd.DataFrame(rows).assign(gt=json.dumps(gold)).to_csv(path := tmp_path / "own.csv", index=False)
    rewards = [lambda response, answer: answer == gold, lambda completions, answer: [answer == [gold]]]
    for source in (rows, path):
        given = {"task": source, "rewards": rewards, "runs_dir": tmp_path}
        assert wb.grade(task_of(resolve_settings(given)).test[0], ["a"], **given).score[0] == 2


def test_a_function_that_reads_messages_gets_them_however_it_asks(tmp_path):
    indexes = lambda completions: [len(one[0]["content"]) for one in completions]  # noqa: E731
    gets = lambda completions: [len(one[-1].get("content")) for one in completions]  # noqa: E731
    assert scores(indexes, gets, responses=["", "no"]) == [0, 4]
    rows = [{"prompt": f"q{n}", "answer": 1, "response": "r"} for n in range(3)]
    rows.append({"prompt": [{"role": "user", "content": "q"}], "answer": 1, "response": "r"})
    is_chat = lambda completions, response: [isinstance(one, list) for one in completions]  # noqa: E731
    assert scores(is_chat, task=rows, runs_dir=tmp_path) == [1, 1]


def test_a_problem_without_a_task_is_graded_by_its_answer():
    graded = wb.grade(
        wb.Problem("", "Capital?", "Paris"),
        ["Answer: Paris"],
        rewards=["task", lambda response, prompt: prompt == "Q: Capital?"],
        prompt_template="Q: {question}",
    )
    assert graded.score[0] == 2


def test_under_a_token_budget_max_steps_is_an_estimate_from_the_pace(train):
    def schedule(completions, trainer_state, log_metric, **kwargs):
        log_metric("max_steps", trainer_state.max_steps)
        return [trainer_state.global_step / trainer_state.max_steps] * len(completions)

    planned = (run := train(rewards=["task", schedule], token_budget=1200)).metrics["schedule.max_steps"]
    assert planned[0] == 4 and (planned[1:] - run.last_step).abs().max() <= 1 and run.last_step > 4


@pytest.mark.parametrize(("cell", "final"), [("Add one.\n#### 5", "5"), (5, "5"), ("007", "007")])
def test_a_name_gives_the_same_value_in_both_kinds_of_function(cell, final):
    rows, given = [{"question": f"What is it, {n}?", "answer": cell} for n in range(9)], []

    def of_one(response, answer, gold):
        given.append((answer, gold))
        return 0

    def of_batch(completions, answer, gold):
        given.append((answer[0], gold[0]))
        return [0]

    wb.grade(wb.load_problems(rows)[4], ["5"], task=rows, rewards=[of_one, of_batch])
    assert [(cell, final)] * 2 == given == [(str(cell), final)] * 2


def test_async_functions_share_one_loop_and_run_side_by_side(train, micro):
    at_once, counts = asyncio.Semaphore(3), [0]

    async def reward(response):
        async with at_once:
            counts.append(counts[-1] + 1)
            await asyncio.sleep(0.001)
            counts.append(counts[-1] - 1)
            return 1.0

    async def checker(response):
        async with at_once:
            await asyncio.sleep(0)
            return True

    rows = [{"question": f"Make {n}"} for n in range(20)]
    run = train(steps=3, model=micro, task=rows, rewards=reward, checker=checker, truncated="judge")
    assert run.metrics.reward.tolist() == run.metrics.accuracy.tolist() == [1, 1, 1] and max(counts) == 3
