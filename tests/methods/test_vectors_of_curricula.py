"""Problem choosers and Critique-GRPO's loss, against reference values and hand-worked cases."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import workbench as wb
from tests.methods.test_vectors import COLUMNS, assert_close, check_loss, credited
from workbench.components.aggregation import token_mean
from workbench.methods.curriculum.nurl import without_answer
from workbench.training.context import StepRecord


def trained(categories, credit, length):
    """A step's batch, as a chooser sees it afterwards."""
    batch = wb.Batch.of([0] * len(credit), credit=credit, length=length)
    episodes = [
        replace(one, problem=replace(one.problem, category=str(name)))
        for one, name in zip(batch.episodes, categories, strict=True)
    ]
    return replace(batch, episodes=tuple(episodes), _context=SimpleNamespace(record=StepRecord()))


def with_refinements(batch, marks):
    origins = ["refined" if mark else "fresh" for mark in marks]
    pairs = zip(batch.episodes, origins, strict=True)
    return replace(batch, episodes=tuple(replace(one, origin=origin) for one, origin in pairs))


@pytest.mark.vectors("sec")
def test_sec(name, case):
    params, expected = case["params"], case["expected"]
    bandit = wb.method(name, bandit_rate=params["lr"], sec__temperature=params["temperature"]).stage("choose")
    names = list(map(str, range(params["n_categories"])))
    for step, values, chances in zip(case["inputs"]["steps"], expected["q"], expected["probs"], strict=True):
        bandit.observe(trained(step["category"], step["advantage"], step["length"]))
        assert_close(np.array([bandit.values.get(one, 0) for one in names]), values)
        assert_close(bandit.chances(names), chances)


@pytest.mark.vectors("dump")
def test_dump(name, case):
    params, sources = case["params"], case["params"]["sources"]
    bandit = wb.method(name, window=params["window"], dump__temperature=params["temperature"]).stage("choose")
    for step, expected in zip(case["inputs"]["steps"], case["expected"]["steps"], strict=True):
        categories, credit = zip(*((key, one) for key, own in step.items() for one in own), strict=True)
        bandit.observe(trained(categories, list(credit), [3] * len(credit)))
        assert_close(np.array([*map(bandit.learnability, sources)]), expected["mean_abs_advantage"])
        assert [bandit.counts[one] for one in sources] == expected["count"]
        assert_close(bandit.chances(sources), expected["probs"])


@pytest.mark.vectors("mopps")
def test_mopps(name, case):
    params = case["params"]
    prior = {"prior_successes": params["prior_alpha"], "prior_failures": params["prior_beta"]}
    chooser = wb.method(name, decay=params["decay"], target_success=params["target"], **prior).stage("choose")
    for step, expected in zip(case["inputs"]["steps"], case["expected"]["steps"], strict=True):
        chosen = chooser.kept(np.array(step["posterior_draws"]), params["batch_size"]).tolist()
        for place in chosen:
            chooser.learn(str(place), step["successes_if_chosen"][place], params["group_size"])
        a, b = np.array([chooser.posterior(str(place)) for place in range(params["n_prompts"])]).T
        assert chosen == expected["chosen"]
        assert_close(a, expected["alpha"])
        assert_close(b, expected["beta"])


@pytest.mark.vectors("critique_grpo")
def test_critique_grpo(name, case):
    params, inputs = case["params"], case["inputs"]
    method = wb.method(name, shaping_gamma=params["gamma"], clip=params["clip"]).replace(penalties=())
    method = method.replace(aggregate=token_mean) if params["normaliser"] == "token_mean" else method
    columns = {ours: inputs[theirs] for theirs, ours in COLUMNS.items() if theirs in inputs}
    batch = wb.Batch.of(
        inputs["reward"], group=inputs["group"], max_new_tokens=params["padded_length"], **columns
    )
    batch = credited(method, with_refinements(batch, inputs["is_refinement"]))
    assert_close(batch.credit[:, 0], case["expected"]["advantage"])
    check_loss(method, batch, case["expected"])


def test_a_refinements_token_is_pushed_hardest_where_its_chance_is_gamma():
    logprob = torch.tensor([[0.01, 0.1, 0.2, 0.4, 1.0]]).log().requires_grad_()
    batch = with_refinements(wb.Batch.of([1], length=[5], credit=[1]), [True])
    objective = wb.method("critique_grpo", shaping_gamma=0.2).stage("objective")
    objective(batch.replace(logprob=logprob, old_logprob=logprob.detach() - 3)).sum().backward()
    assert int(logprob.grad.argmin()) == 2 and float(logprob.grad.min()) == pytest.approx(-1 / 4)


def test_the_interval_rule_takes_any_draw_within_it_and_then_the_nearest():
    chooser = wb.method("mopps", rule="interval").stage("choose")
    assert chooser.kept(np.array([0.95, 0.68, 0.25, 0.33, 0.5]), 4).tolist() == [1, 3, 4, 2]


def test_one_slip_of_format_makes_a_problem_hard():
    chooser = wb.method("rcs", perfect_score=0.3).stage("choose")
    for scores, perfect in (([0.1 + 0.2] * 3, True), ([0.3, 0.3, 0.2], False)):
        chooser.record(wb.Batch.of(scores, score=scores))
        assert list(chooser.perfect.values()) == [perfect]


def test_ghpo_never_shows_more_than_the_whole_solution_or_one_share_twice():
    assert wb.method("ghpo").stage("select").shares == [0.25, 0.5, 0.75]
    assert wb.method("ghpo", share_step=0.6).stage("select").shares == [0.6, 1]


def test_a_guides_hint_loses_the_sentences_that_give_the_answer():
    hint = "Think of 120 minutes. It is 12!\nUse ratios."
    assert without_answer(hint, wb.Problem("id", "", "12")) == "Think of 120 minutes. Use ratios."
