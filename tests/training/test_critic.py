import copy

import pytest
import torch

import workbench as wb
from tests.helpers import start
from workbench.components.critic import Critic, explained_variance


def fitted(**options):
    context = start("ppo", temperature=1.5, **options)
    critic, batch = Critic(context), context.collect()
    critic.optimizer = torch.optim.SGD(critic.state_dict()["weights"].values(), 0.1)
    target = batch.per_token(batch.group % 2.0)
    for _ in range(3):
        critic.update(batch.replace(value=critic.values(batch)), target, 0.5)
    assert critic.values(batch)[batch.sampled].std() > 1e-3
    return critic, batch


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_value_reads_only_what_came_before_its_token_and_the_policy_stays_as_it_was(lora_rank):
    critic, batch = fitted(lora_rank=lora_rank)
    policy = batch.context.models.policy
    assert batch.context.models.policy_is_the_reference() and all(
        one.grad is None for one in policy.weights.values()
    )
    *body, head = critic.state_dict()["weights"].values()
    model = copy.deepcopy(policy.host.network.model)
    assert not model.load_state_dict(
        dict(zip(policy.weights, body, strict=True)), strict=False
    ).unexpected_keys
    assert not all(map(torch.equal, body, policy.weights.values()))
    for episode, values in zip(batch.episodes[:6], critic.values(batch), strict=False):
        (turn,) = episode.turns
        for place in (0, len(episode) - 1):
            state = model.base_model(torch.tensor([turn.context + turn.sampled[:place]]))[0][0, -1]
            torch.testing.assert_close(
                values[place], 10 * (state * head[1:]).mean() / state.square().mean().sqrt() + head[0]
            )


@pytest.mark.parametrize("options", [{"micro_batch_tokens": 1}, {"fastest_path": "plain"}])
def test_neither_micro_batches_nor_the_path_change_what_a_critic_learns(options):
    (one, batch), (other, _) = fitted(), fitted(**options)
    torch.testing.assert_close(one.values(batch), other.values(batch), atol=1e-4, rtol=1e-3)


def test_explained_variance():
    outcome = torch.tensor([0.0, 1.0, 0.0, 1.0])
    assert [explained_variance(guess, outcome) for guess in (outcome, outcome * 0, outcome / 2)] == [
        1,
        0,
        0.75,
    ]


def test_values_need_a_critic_and_a_critic_needs_no_gae(train):
    with pytest.raises(wb.WorkbenchError, match="trains no critic"):
        train(wb.method("grpo").replace(credit=wb.method("ppo").stage("credit")))
    run = train(wb.method("grpo").replace(update=wb.method("ppo").stage("update")), steps=4)
    assert run.tokens.query("step == 4").value.mean() > 0.05
