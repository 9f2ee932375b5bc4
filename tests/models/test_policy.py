import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import workbench as wb
from tests.helpers import assert_same_weights, edit_json, final_weights, random_model, start
from workbench.core.episode import Row
from workbench.core.errors import OfflineError
from workbench.training.step import train_step


def largest_gap(batch, logprob):
    return float((batch.sampler_logprob - logprob).abs().max())


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_sampler_follows_each_update_and_the_reference_does_not(lora_rank):
    context = start(lora_rank=lora_rank, learning_rate=1e-2)
    first, _ = train_step(context)
    second = context.collect()
    assert largest_gap(second, context.columns.logprob(context.models.policy, second)) < 1e-4
    assert largest_gap(second, context.columns.ref_logprob(second)) > 0.05
    assert largest_gap(first, context.columns.logprob(context.models.reference, first)) < 1e-4


def test_sampler_policy_and_reference_agree_at_any_temperature():
    context = start(temperature=0.6)
    batch = context.collect()
    assert largest_gap(batch, context.columns.logprob(context.models.policy, batch)) < 1e-4
    assert largest_gap(batch, context.columns.ref_logprob(batch)) < 1e-4
    assert largest_gap(batch, context.columns.logprob(start().models.policy, batch)) > 0.1


def test_a_shipped_generation_config_changes_no_sample(train, model_copy):
    edit_json(model_copy / "generation_config.json", do_sample=True, top_k=1, repetition_penalty=1.05)
    assert list(train(model=model_copy).episodes.response) == list(train().episodes.response)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_bf16_keeps_log_softmax_and_trainable_weights_in_fp32(train, lora_rank):
    policy = start(precision="bf16", lora_rank=lora_rank).models.policy
    frozen = {weight.dtype for weight in policy.host.network.model.parameters() if not weight.requires_grad}
    assert frozen == ({torch.bfloat16} if lora_rank else set())
    assert {weight.dtype for weight in policy.weights.values()} == {torch.float32}
    logprob = policy.logprobs([[Row((1, 2), (token,), (True,)) for token in range(287)]])
    assert logprob.dtype == torch.float32 and logprob.exp().sum().item() == pytest.approx(1, abs=1e-5)
    assert train(precision="bf16", lora_rank=lora_rank).metrics.logprob_gap.between(0, 0.05).all()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_configured_dropout_leaves_the_initial_kl_at_0(train, model_copy, lora_rank):
    random_model("gpt2", vocab_size=287, resid_pdrop=0.1, attn_pdrop=0.1).save_pretrained(model_copy)
    first = train(model=model_copy, lora_rank=lora_rank).metrics.iloc[0]
    assert first.kl < 1e-9 and first.logprob_gap < 1e-4


def test_the_closing_token_gets_gradient_when_it_is_also_the_pad(train, model_copy):
    edit_json(model_copy / "tokenizer_config.json", pad_token="<end>")
    closing = train("nsr", model=model_copy).tokens.query("token == '<end>' and credit != 0 and step == 1")
    assert len(closing) > 5 and (closing["mask"] == 1).all() and (closing.push < 0).any()


def test_every_declared_id_ends_a_completion(model_copy):
    text = start().models.policy.text
    edit_json(model_copy / "generation_config.json", eos_token_id=[*text.encode("+"), *text.encode("=")])
    episodes = start(model=model_copy).collect().episodes
    assert {text.pieces(episode.turns[0].sampled)[-1] for episode in episodes} >= {"+", "="}
    assert not any(episode.truncated or "=" in episode.response for episode in episodes)


def test_from_a_trained_adapter_the_initial_kl_is_0(train, micro, tmp_path):
    torch.manual_seed(0)
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=1)
    get_peft_model(AutoModelForCausalLM.from_pretrained(micro), config).save_pretrained(tmp_path / "adapter")
    run = train(model=tmp_path / "adapter", lora_rank=4)
    assert run.metrics.kl[0] < 1e-9
    assert run.metrics.entropy[0] != pytest.approx(train(lora_rank=4).metrics.entropy[0], rel=0.01)


@pytest.mark.slow
def test_a_hundred_tiny_steps_move_a_bf16_model_as_in_fp32(train, model_copy):
    stored = AutoModelForCausalLM.from_pretrained(model_copy, dtype=torch.bfloat16)
    stored.save_pretrained(model_copy)
    name = "model.layers.0.mlp.up_proj.weight"
    options = {"steps": 1, "epochs_per_batch": 100, "updates_per_batch": 1, "prompts_per_step": 2}
    runs = [
        train("nsr", model=model_copy, learning_rate=1e-6, precision=p, **options) for p in ("bf16", "fp32")
    ]
    half, full = (
        (final_weights(run)[name] - stored.get_parameter(name).float()).abs().mean() for run in runs
    )
    # Weights kept in bf16 would hardly move at all. What differs here is the rounding of the gradients.
    assert full > 3e-5 and 0.6 < half / full < 1.6


def test_lora_starts_from_the_runs_seed(train):
    assert_same_weights(train(lora_rank=2), train(lora_rank=2, fresh=True))


def test_pickled_weights_are_refused(train, model_copy):
    (model_copy / "model.safetensors").rename(model_copy / "pytorch_model.bin")
    with pytest.raises(wb.WorkbenchError, match="safetensors"):
        train(model=model_copy)


def test_a_missing_model_or_device_is_named(train):
    with pytest.raises(OfflineError, match="nobody/nothing is not cached"):
        train(model="nobody/nothing")
    with pytest.raises(wb.WorkbenchError, match="neither a folder nor a Hub name"):
        train(model="/no/such/folder")
    with pytest.raises(wb.WorkbenchError, match="cuda:99 is not available"):
        train(device="cuda:99")
