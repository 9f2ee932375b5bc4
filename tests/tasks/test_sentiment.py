"""The sentiment task, with a stand-in for its classifier."""

import pytest

import workbench as wb
from workbench.tasks.loading import load_task


def test_the_pools_are_apart_and_a_batch_is_judged_in_one_call():
    calls = []

    def judge(pairs):
        calls.append(len(pairs))
        return [0.9 if "good" in response else 0.2 for _, response in pairs]

    task = load_task("sentiment").judged_by(lambda name: judge)
    prompts = [one.prompt for one in task.train + task.validation + task.test]
    assert len(set(prompts)) == len(prompts) == 1920 and len({one.category for one in task.test[:5]}) == 5
    problem = task.test[0]
    task.prefetch_verdicts((problem, response) for response in (" good", " bad", " good"))
    assert [task.judge(problem, one) for one in (" good", " bad")] == [(True, ""), (False, "")]
    assert task.score(problem, " bad", False) == 0.2 and calls == [2]


def test_it_says_what_it_cannot_do(train):
    with pytest.raises(wb.WorkbenchError, match="joins no other task"):
        load_task("sentiment+sums")
    with pytest.raises(wb.WorkbenchError, match="needs a pretrained model"):
        train(task="sentiment", model="micro")


def test_an_open_ended_response_is_complete_at_the_limit(train):
    run = train(task="sums", rewards="brevity", open_ended=True, max_new_tokens=4)
    for table in (run.episodes, run.evaluations):
        assert (table.length == 4).any() and not table.truncated.any()
