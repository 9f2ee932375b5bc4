"""Steps, their three scorers, and the values of prefixes."""

import dataclasses

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import workbench as wb
from tests.helpers import assert_same_run, start
from workbench.components.prefixes import continuations
from workbench.components.scorers import learned
from workbench.components.scorers.choice import ScoredSteps
from workbench.components.scorers.judge import question
from workbench.core.episode import Episode, Turn
from workbench.core.files import cache_dir
from workbench.core.problem import Problem
from workbench.models.text import Text
from workbench.training import segments


def batch_of(context, problem, *responses):
    stop = tuple(context.models.text.stop_ids)[:1]
    turns = [
        Turn(context.rollouts.prompt_ids(problem), context.models.text.encode(one) + stop)
        for one in responses
    ]
    episodes = [Episode(problem, 0, (turn,), one, False) for turn, one in zip(turns, responses, strict=True)]
    return wb.Batch.from_episodes(episodes, 32, context)


def test_tokens_take_their_steps_exact_verdict_and_an_empty_response_is_wrong():
    context = start(task="sums")
    problem = Problem("id", "What is 1+2+3?", "6", solution="1+2=3\n3+3=6")
    batch = batch_of(context, problem, "<think>1+2=3\n3+3=7</think>7", "")
    assert segments.step_index(batch.context.rollouts, batch)[batch.sampled].tolist() == [0] * 7 + [1] * 8 + [
        0
    ]
    scores = segments.step_scores(batch.context.rollouts, batch, ScoredSteps("exact").step_scorer(context))
    assert scores[batch.sampled].tolist() == [1] * 7 + [0] * 8 + [0]


def test_a_task_with_no_exact_checker_is_refused_before_the_run_has_a_folder(train, micro, tmp_path):
    rows = [{"question": f"What is {number}?", "answer": number} for number in range(40)]
    with pytest.raises(wb.WorkbenchError, match="no exact checker for steps"):
        train("capo", task=rows, model=str(micro))
    assert not list(tmp_path.glob("runs/capo*"))


def test_the_learned_scorer_ranks_unseen_right_answers_above_wrong_ones():
    context = start(samples_per_prompt=16)
    episodes = context.sample([*context.task.validation, *context.task.test])
    scores = ScoredSteps("learned").step_scorer(context)([(one.problem, one.response) for one in episodes])
    worst = np.array([min(own, default=0) for own in scores])
    correct = np.array([one.correct for one in episodes])
    assert (worst[correct][:, None] > worst[~correct]).mean() > 0.6


def test_a_learned_score_depends_on_no_later_step_and_on_no_gold_answer():
    context = start()
    scorer, problem = ScoredSteps("learned").step_scorer(context), context.task.validation[0]
    alone, longer = scorer([(problem, "1+2=3\n"), (dataclasses.replace(problem, answer="0"), "1+2=3\n4*4=9")])
    assert (
        len(longer) == 2 and alone == pytest.approx(longer[:1], abs=1e-5) and scorer([(problem, " ")]) == [[]]
    )


@pytest.mark.slow
@pytest.mark.parametrize("lora_rank", [0, 2])
def test_the_learned_scorer_is_cached_for_every_seed_and_building_it_changes_no_run(train, lora_rank):
    options = {"scorer_problems": 9, "lora_rank": lora_rank}
    before = set(cache_dir().glob("scorer-*.safetensors"))
    built = train("pure", **options)
    (cached,) = set(cache_dir().glob("scorer-*.safetensors")) - before
    written = cached.stat().st_mtime_ns
    assert_same_run(built, train("pure", fresh=True, **options))
    train("pure", seed=1, learning_rate=1e-4, **options)
    assert cached.stat().st_mtime_ns == written
    train("pure", temperature=1.1, steps=0, **options)
    assert len(set(cache_dir().glob("scorer-*.safetensors")) - before) == 2


def test_a_scorer_is_cached_for_one_behaviour_and_only_if_its_checker_is_vouched_for(monkeypatch):
    def reads_a_file(response):
        return open

    rows = [{"question": f"What is {number}?", "answer": number} for number in range(40)]
    context = start()
    assert learned._path(context, context.task.train)
    opaque = start(task=rows, checker=reads_a_file, model=str(context.models.source.folder))
    assert learned._path(opaque, opaque.task.train) is None
    earlier = learned._path(context, context.task.train)
    monkeypatch.setattr(learned, "BEHAVIOUR", 99)
    assert learned._path(context, context.task.train) != earlier


def test_a_scorer_with_nothing_to_learn_says_so(train):
    with pytest.raises(wb.WorkbenchError, match="all right or all wrong"):
        train("pure", max_new_tokens=1)


def test_a_judges_score_is_its_odds_of_yes_against_no(micro):
    context = start(temperature=1.7, system_prompt="Not for the judge")
    problem, model = context.task.train[0], AutoModelForCausalLM.from_pretrained(micro)
    text, expected = Text(context.models.text.tokenizer), []
    for steps in (["1+2=3"], ["1+2=3", "3*3=9"]):
        prompt, odds = text.prompt_ids(question(problem, steps)), []
        for word in map(text.encode, ("Yes", "No")):
            logits = model(torch.tensor([prompt + word])).logits[0, len(prompt) - 1 : -1]
            odds.append(logits.log_softmax(1)[range(len(word)), list(word)].sum())
        expected.append((odds[0] - odds[1]).item())
    found = ScoredSteps(str(micro)).step_scorer(context)([(problem, "1+2=3\n3*3=9"), (problem, "")])
    assert torch.tensor(found[0]).logit().tolist() == pytest.approx(expected, abs=0.02) and found[1] == []


def test_a_run_with_a_judge_is_trained_again_once_the_judge_has_changed(train, model_copy):
    first = train("capo", scorer=str(model_copy), steps=1)
    assert first.tokens.step_score.nunique() > 2
    assert train("capo", scorer=str(model_copy), steps=1).path == first.path
    model = AutoModelForCausalLM.from_pretrained(model_copy)
    model.model.norm.weight.data = model.model.norm.weight.data / 2
    model.save_pretrained(model_copy)
    assert train("capo", scorer=str(model_copy), steps=1).path != first.path


@pytest.mark.parametrize("is_tight", [False, True])
def test_continuations_keep_to_the_total_limit_and_to_the_models_positions(is_tight):
    context = start(temperature=5, max_new_tokens=7)
    problem = context.task.train[0]
    if is_tight:
        context.models.policy.host.network.positions = len(context.rollouts.prompt_ids(problem)) + 7
    starts = [(problem, context.models.text.encode(problem.solution)[:count]) for count in (0, 2, 3)]
    found = continuations(context, context.models.policy, starts, 16, context.rng)
    assert [max(len(one.ids) for one in own) for own in found] == [7, 5, 4]
    assert [max(one.generated for one in own) for own in found] == ([7, 5, 4] if is_tight else [7, 7, 7])
