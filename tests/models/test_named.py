"""Models have names, and no caller sees that several share a network."""

import pytest
import torch

import workbench as wb
from tests.helpers import start
from workbench.core.episode import Row
from workbench.models.host import copy_of
from workbench.training.step import train_step

UNITS = [[Row((3, 4), (5, 6), (True, True))]]


def shifted(model):
    generator = torch.Generator().manual_seed(0)
    return {
        name: weight + 0.05 * torch.randn(weight.shape, generator=generator)
        for name, weight in copy_of(model.weights).items()
    }


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_each_model_on_a_network_gives_its_own_log_probs_even_inside_anothers_session(lora_rank):
    models = start(lora_rank=lora_rank).models
    untrained = models.policy.logprobs(UNITS)
    models.policy.set_weights(shifted(models.policy))
    weights, guest = (
        copy_of(models.policy.weights),
        models.policy.with_weights("guest", shifted(models.policy)),
    )
    own, theirs = models.policy.logprobs(UNITS), guest.logprobs(UNITS)
    assert not own.equal(theirs) and not own.equal(untrained)
    with pytest.raises(ZeroDivisionError), guest.session():
        assert models.policy.logprobs(UNITS).equal(own) and models.policy.has_weights(weights)
        assert guest.logprobs(UNITS).equal(theirs) and models["start"].logprobs(UNITS).equal(untrained)
        _ = 1 / 0
    assert models.policy.logprobs(UNITS).equal(own)
    assert (models.start.host is models.policy.host) == bool(lora_rank)


def test_a_guests_gradient_goes_to_its_own_weights_and_leaves_the_policys():
    policy = start(lora_rank=2).models.policy
    guest = policy.with_weights("guest", shifted(policy))

    def gradient_of(model):
        model.backpropagate(UNITS, lambda _, scores: scores.logprob.sum().backward(), entropy=False)
        return torch.cat([weight.grad.flatten() for weight in model.weights.values()])

    own, theirs = gradient_of(policy), gradient_of(guest)
    torch.testing.assert_close(gradient_of(policy), 2 * own)
    for weight in policy.weights.values():
        weight.grad = None
    policy.set_weights(guest.weights)
    torch.testing.assert_close(gradient_of(policy), theirs)


@pytest.mark.parametrize("task", ["countdown_easy", "grid"])
def test_a_turn_knows_its_speaker_and_the_version_that_sampled_it(task):
    context, seen = start(task=task, sampler_lag=2, prompts_per_step=2, samples_per_prompt=2), []
    for step in range(1, 6):
        context.begin(step)
        episodes = train_step(context)[0].episodes
        seen += {(turn.speaker, turn.version) for episode in episodes for turn in episode.turns}
    assert seen == [("policy", version) for version in (0, 0, 0, 3, 3)]


def test_a_stage_names_its_model_for_one_context_only():
    context = start("ppo")
    assert context.models["critic"] is context.method.stage("update").critic.model
    with pytest.raises(wb.WorkbenchError, match="Unknown model 'critic'"):
        context.with_method(wb.method("grpo")).models["critic"]
