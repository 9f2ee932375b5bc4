"""The tree, its grower and its accounts, on the micro model."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch

from tests.helpers import plain_log_probs, start
from workbench.components.search.choice import majority
from workbench.components.search.grower import Grower
from workbench.components.search.held_out import MAJORITY, Strategy, at_sizes, evaluate_search, ladder
from workbench.components.search.values import PrefixValues
from workbench.components.search.work import ask, together
from workbench.components.searching import beam_search
from workbench.methods.test_time.compute_optimal import diverse_search
from workbench.models.model import Blended
from workbench.models.protocols import Request


@pytest.fixture(scope="module")
def context():
    return start(task="sums", eval_problems=12)


def trees(context, count=12):
    grower = Grower(context, held_out=True)
    return [grower.tree(problem, 0) for problem in context.task.test[:count]]


def by_length(nodes):
    return [[len(node.text) + node.key % 97 / 100] for node in nodes]


def recorded(context, monkeypatch):
    calls, real = [], context.models.policy.sample
    monkeypatch.setattr(
        context.models.policy, "sample", lambda request: calls.append(real(request)) or calls[-1]
    )
    return calls


def test_searches_that_run_together_share_each_call():
    calls = []

    def doubled(items):
        calls.append(items)
        return [2 * item for item in items]

    def search(value, rounds):
        assert (yield from ask(doubled, [])) == []
        for _ in range(rounds):
            (value,) = yield from ask(doubled, [value])
        return value

    assert together([search(1, 2), search(5, 0), search(3, 1)]) == [4, 5, 6] and calls == [[1, 3], [2]]


def test_a_node_is_one_of_the_tasks_steps_and_keeps_the_samplers_log_probs(context, monkeypatch):
    calls, grown = recorded(context, monkeypatch), trees(context)
    together([beam_search(tree, by_length, 2, 3) for tree in grown])
    nodes = [node for tree in grown for node in tree.nodes[1:]]
    depths = [len(list(node.lineage())) - 1 for node in nodes]
    assert max(depths) > 2 and len(calls) <= 2 * max(depths)
    assert sum(tree.tokens for tree in grown) == sum(len(one.ids) for call in calls for one in call)
    assert sum(tree.scorer_calls for tree in grown) == len(nodes) < sum(node.times_drawn for node in nodes)
    for node, depth in zip(nodes, depths, strict=True):
        assert node.ended or (node.text.endswith("\n") and len(context.task.steps(node.text)) == depth)
        assert len(node.written.ids) <= context.settings.max_new_tokens
    deepest = nodes[int(np.argmax(depths))]
    expected = plain_log_probs(context.models.policy.host.network.model, deepest.prompt, deepest.written.ids)
    logprob = expected[range(len(expected)), list(deepest.written.ids)]
    torch.testing.assert_close(torch.tensor(deepest.written.logprob), logprob.detach(), atol=1e-4, rtol=0)


def test_a_blank_line_or_a_tasks_longer_step_does_not_end_a_node(context, monkeypatch):
    monkeypatch.setattr(type(context.task), "steps", lambda self, text: [(0, len(text))] * bool(text))
    drawn = [node for own in together([tree.grow([tree.root], 8) for tree in trees(context)]) for node in own]
    assert all(node.ended for node in drawn) and any("\n" in node.text for node in drawn)


def test_growing_step_by_step_samples_as_the_policy_does(context):
    def to_the_end(tree):
        heads, ended = [tree.root] * 600, []
        while heads:
            drawn = yield from tree.grow(heads, 1)
            heads, ended = (
                [one for one in drawn if not one.ended],
                ended + [one for one in drawn if one.ended],
            )
        return ended

    tree = trees(context)[3]
    stepwise, whole = (
        np.array([len(node.written.ids) for node in own])
        for own in together([to_the_end(tree), tree.sample(600)])
    )
    assert whole.std() > 3 and abs(stepwise.mean() - whole.mean()) < 4 * whole.std() * (2 / 600) ** 0.5


def test_a_tree_depends_on_no_other_problem_and_its_samples_are_made_once(context, monkeypatch):
    among, alone = (
        together([beam_search(one, by_length, 2, 3) for one in trees(context, n)]) for n in (12, 1)
    )
    assert [node.text for node in among[0]] == [node.text for node in alone[0]]
    calls, (first,) = recorded(context, monkeypatch), trees(context, 1)
    second = first.grower.tree(context.task.test[0], 0)
    assert together([majority(first, 8)])[0].text == together([majority(second, 8)])[0].text
    assert len(calls) == 1 and first.tokens == second.tokens > 0


def test_a_beam_keeps_the_best_of_all_and_dvts_the_best_of_each(context):
    for search, merged in ((beam_search, True), (diverse_search, False)):
        grown = trees(context)
        found = together([search(tree, by_length, 3, 2) for tree in grown])
        assert all(len(own) <= 3 and all(node.ended for node in own) for own in found)
        assert all(len(own) == len(set(own)) for own in found) or not merged
        tops = [sorted(tree.root.children, key=lambda node: -node.score)[:3] for tree in grown]
        kept = [
            {node for node in tree.root.children if node.children or node in own}
            for tree, own in zip(grown, found, strict=True)
        ]
        assert (kept == list(map(set, tops))) == merged


def test_what_is_grown_aside_is_paid_for_and_leaves_the_tree(context):
    (tree,) = trees(context, 1)
    with tree.aside(tree.root):
        together([tree.grow([tree.root], 4)])
    assert tree.tokens > 0 and tree.nodes == [tree.root] and not tree.root.children


def test_a_request_that_does_not_fit_the_model_gives_way_to_the_question(context):
    (tree,) = trees(context, 1)
    assert tree.restart(tree.root, " again").prompt != tree.root.prompt and not tree.notes["too_long"]
    assert tree.restart(tree.root, "~" * 3000).prompt == tree.root.prompt and tree.notes["too_long"]


@pytest.mark.parametrize("path", ["native", "fast", "plain"])
def test_steering_sees_each_row_so_far_and_decides_its_next_token(path):
    def count_up(rows, logits):
        return logits + 100 * torch.eye(logits.shape[1])[[row[-1] + 1 for row in rows]]

    policy = start(fastest_path=path).models.policy
    request = Request([(5, 9), (5, 20), (5, 9)], np.full((3, 4), 0.5, np.float32), [22])
    steered = Blended("steered", [(policy, 1)], count_up)
    assert [one.ids for one in steered.sample(request)] == [(10, 11, 12, 13), (21, 22), (10, 11, 12, 13)]
    assert policy.sample(request)[0].ids != (10, 11, 12, 13)


def test_a_value_model_that_steers_in_bf16_reads_its_own_weights():
    policy = (context := start(precision="bf16")).models.policy
    values, seen, generator = PrefixValues(context), [], torch.Generator().manual_seed(0)
    for weight in values.model.parameters.values():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    steered = Blended(
        "steered", [(policy, 1)], lambda rows, logits: seen.append((rows, values.of(rows))) or logits
    )
    steered.sample(Request([(5, 9), (5, 20)], np.full((2, 3), 0.5, np.float32), []))
    for rows, inside in seen:
        torch.testing.assert_close(inside, values.of(rows), atol=0.02, rtol=0.02)


def test_a_special_token_that_a_draft_spells_stays_text(context):
    (tree,), tokenizer = trees(context, 1), context.models.text.tokenizer
    told = f" {tokenizer.eos_token}"
    assert tokenizer.eos_token_id in context.models.text.encode(told)
    prompts = (tree.restart(tree.root, told).prompt, tree.root.prompt)
    assert len({prompt.count(tokenizer.eos_token_id) for prompt in prompts}) == 1


def test_the_vote_beside_a_search_gets_as_many_tokens(context):
    def wasteful(count, tree):
        return (yield from tree.sample(count))[0]

    votes = at_sizes(MAJORITY, majority, ladder(6))
    tables = evaluate_search(context, [*votes, Strategy("first", 6, partial(wasteful, 6))], ("first", 6))
    means = tables["results"].groupby(["strategy", "size"]).mean(numeric_only=True)
    own, vote = means.loc["first", 6], means.loc[MAJORITY]
    assert list(vote.index) == [1, 2, 4, 6] and list(vote.vote) == pytest.approx(list(vote.accuracy))
    assert (own.vote, own.ceiling, own.accuracy) == pytest.approx(
        (vote.accuracy[6], vote.ceiling[6], vote.accuracy[1])
    )
    assert vote.ceiling[1] == vote.accuracy[1] < vote.accuracy[6] < vote.ceiling[6]
    samples = tables["evaluations"]
    assert samples.vote_gap.mean() == pytest.approx(own.accuracy - own.vote) and not samples.search_gain.any()
    assert samples.spent_tokens.mean() == own.spent_tokens > 4 * samples.length.mean()


def test_a_tree_holds_nothing_of_a_problem_but_its_question(context):
    (tree,) = trees(context, 1)
    assert tree.problem == dataclasses.replace(context.task.test[0], answer="", solution="", hints={})
