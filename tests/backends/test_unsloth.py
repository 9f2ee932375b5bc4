import os

import pytest
import torch
from safetensors.torch import load_file, save_file

import workbench as wb
from tests.helpers import edit_json, final_weights, random_model, start
from workbench.core.episode import Row
from workbench.interop.export import export
from workbench.models import hardware
from workbench.runs import provenance
from workbench.runs.run import checkpoints

LORA = {"lora_rank": 4, "learning_rate": 1e-3, "temperature": 2, "seed": 3}


@pytest.mark.parametrize("checkpointing", [False, True])
def test_despite_its_traps_it_trains_as_transformers_does(train, model_copy, request, checkpointing):
    edit_json(model_copy / "config.json", attention_dropout=0.3)
    expected = train("nsr", **LORA, model=model_copy)
    unsloth = request.getfixturevalue("unsloth")
    run = train("nsr", **LORA, model=model_copy, backend="unsloth", gradient_checkpointing=checkpointing)
    assert run.episodes.length.nunique() > 2 and list(run.episodes.response) == list(
        expected.episodes.response
    )
    assert run.metrics.grad_norm.tolist() == pytest.approx(expected.metrics.grad_norm.tolist(), rel=1e-3)
    assert run.metrics.kl[1] == pytest.approx(expected.metrics.kl[1], rel=0.01) and run.metrics.kl[1] > 0
    torch.testing.assert_close(final_weights(run), final_weights(expected), rtol=0, atol=1e-4)
    (model,) = unsloth.LOADED
    assert (
        model.is_gradient_checkpointing == checkpointing and "UNSLOTH_RETURN_HIDDEN_STATES" not in os.environ
    )
    assert model.forward.most_logits <= 6  # The probe's, and never a whole batch's.


@pytest.mark.parametrize("sleep", [False, True])
def test_its_vllm_engine_gets_the_live_adapter(train, unsloth, vllm, sleep):
    sizes = {"prompts_per_step": 4, "eval_problems": 1, "learning_rate": 2e-2, "lora_rank": 4}
    run = train("nsr", **sizes, backend="unsloth", sampler="vllm", vllm_sleep=sleep)
    assert run.metrics.logprob_gap.max() < 1e-4 and run.metrics.kl[1] > 1e-3
    assert [engine.naps > 0 for engine in vllm.ENGINES] == [sleep]


def test_prompts_of_unequal_lengths_are_sampled_and_scored_as_if_alone(unsloth):
    context, prompts = start(backend="unsloth", **LORA), [(5, 6, 7, 8, 9), (40,), (20, 21)]
    for _ in range(2):
        samples = context.rollouts.generate(prompts)
        rows = [Row(ids, one.ids, (True,) * len(one.ids)) for ids, one in zip(prompts, samples, strict=True)]
        alone = context.models.policy.logprobs([[row] for row in rows]).tolist()
        assert [value for one in samples for value in one.logprob] == pytest.approx(alone, abs=1e-4)
        assert context.models.policy.logprobs([rows]).tolist() == pytest.approx(alone, abs=1e-4)


def test_its_adapter_is_trained_in_fp32(unsloth):
    policy = start(backend="unsloth", lora_rank=2, precision="bf16").models.policy
    assert {weight.dtype for weight in policy.weights.values()} == {torch.float32}


def test_what_it_would_cut_short_is_refused(unsloth):
    context = start(backend="unsloth", lora_rank=2, max_prompt_tokens=20, max_new_tokens=10)
    context.models.policy.logprobs([[Row((1,) * 20, (2,) * 10, (True,) * 10)]])
    with pytest.raises(wb.WorkbenchError, match=r"31 tokens does not fit .* 30"):
        context.models.policy.logprobs([[Row((1,) * 21, (2,) * 10, (True,) * 10)]])
    with pytest.raises(wb.WorkbenchError, match="31 tokens does not fit"):
        context.rollouts.generate([(1,) * 21])


def test_its_quiet_fallbacks_are_errors(unsloth, vllm, monkeypatch):
    with pytest.raises(wb.WorkbenchError, match="room for 256 tokens"):
        start(backend="unsloth", sampler="vllm", lora_rank=2, vllm_memory_share=0.01)
    load = unsloth.FastLanguageModel.from_pretrained
    monkeypatch.setattr(
        unsloth.FastLanguageModel, "from_pretrained", lambda **o: load(**o | {"fast_inference": False})
    )
    with pytest.raises(wb.WorkbenchError, match="started no vLLM engine"):
        start(backend="unsloth", sampler="vllm", lora_rank=2)
    monkeypatch.setattr(hardware, "installed", lambda package: True)
    monkeypatch.setattr(provenance, "_version", lambda package: "1")
    with pytest.raises(wb.WorkbenchError, match="could not load 4-bit"):
        start(backend="unsloth", lora_rank=2, load_in_4bit=True)


def test_a_process_that_it_has_patched_refuses_the_other_back_end(unsloth):
    with pytest.raises(wb.WorkbenchError, match="Restart the kernel"):
        start(backend="transformers")


@pytest.mark.parametrize("method", ["ppo", "rover"])
def test_a_critic_a_lag_and_the_vocabularys_mean_are_as_with_transformers(train, request, method):
    options = LORA | {"steps": 3, "sampler_lag": 1, "rewards": [lambda response: sum(map(ord, response)) % 3]}
    expected = train(method, **options).tokens
    request.getfixturevalue("unsloth")
    tokens = train(method, **options, backend="unsloth").tokens
    assert tokens.push.any() and list(tokens.push) == pytest.approx(list(expected.push), abs=1e-4)


def test_its_engine_runs_the_whole_batch_and_a_frozen_model_starts_none(unsloth, vllm, model_copy):
    models = start(backend="unsloth", sampler="vllm", lora_rank=2, sample_batch_size=256).models
    models.frozen("other", str(model_copy))
    assert [engine.options.max_num_seqs >= 256 for engine in vllm.ENGINES] == [True]


def test_a_stop_token_that_only_the_generation_config_lists_is_kept(unsloth, vllm, model_copy):
    edit_json(model_copy / "generation_config.json", eos_token_id=[7, 9])
    assert {7, 9} < start(
        backend="unsloth", sampler="vllm", lora_rank=2, model=model_copy
    ).models.policy.text.stop_ids


def test_an_engine_that_it_would_never_wake_is_not_put_to_sleep(unsloth, vllm, model_copy, capsys):
    edit_json(model_copy / "config.json", vision_config={})
    start(
        backend="unsloth", sampler="vllm", lora_rank=2, model=model_copy, vllm_sleep=True
    ).rollouts.generate([(5,)])
    assert vllm.ENGINES[0].naps == 0 and "vllm_sleep has no effect" in capsys.readouterr().err


def test_it_adapts_the_layers_that_transformers_does(model_copy, request):
    random_model("phi3", vocab_size=287).save_pretrained(model_copy)
    expected = start(model=model_copy, lora_rank=2).models.policy.weights.keys()
    request.getfixturevalue("unsloth")
    assert start(model=model_copy, lora_rank=2, backend="unsloth").models.policy.weights.keys() == expected


def test_an_adapter_on_fewer_layers_and_under_other_names_loads_as_it_was_trained(train, tmp_path):
    run = train("nsr", **LORA)
    file = checkpoints(run.path)[-1] / "weights.safetensors"
    weights = load_file(file)
    save_file({name: weight * ("q_proj" not in name) for name, weight in weights.items()}, file)
    expected = load_file(export(run, tmp_path / "whole", merged=True) / "model.safetensors")
    renamed = {name.replace("model.", "model.language_model."): weight for name, weight in weights.items()}
    save_file({name: weight for name, weight in renamed.items() if "q_proj" not in name}, file)
    found = load_file(export(run, tmp_path / "fewer", merged=True) / "model.safetensors")
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    save_file(weights | {"model.experts.lora_A.default.weight": torch.ones(1)}, file)
    with pytest.raises(wb.WorkbenchError, match="weights of another model"):
        export(run, tmp_path / "more", merged=True)


@pytest.mark.parametrize("method", ["reward_model", "dpo"])
def test_a_fully_fine_tuned_run_serves_it_as_a_reward(train, request, method):
    options = LORA | {"rewards": train(method), "steps": 1}
    expected = train(**options).episodes.reward
    request.getfixturevalue("unsloth")
    found = train(**options, backend="unsloth").episodes.reward
    assert expected.std() > 0 and list(found) == pytest.approx(list(expected), abs=1e-4)
