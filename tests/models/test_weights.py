"""What was trained is what is loaded: from an adapter, a run or an export, in every precision."""

import pytest
import torch
import transformers
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

import workbench as wb
from tests.bytewise import PLAIN, SIZES, built, loaded, logged_beside, saved, sums, tokenizer, train, variety
from workbench.interop.export import export
from workbench.models.backends.rounding import dithered

pytestmark = pytest.mark.usefixtures("project")
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MAMBA = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 8}


def one_step(model, **settings):
    return train(**PLAIN | {"model": model, "task": sums(), "steps": 1, "rewards": variety} | settings)


def with_lora(model, targets=("q_proj", "v_proj"), **options):
    return get_peft_model(model, LoraConfig(r=4, target_modules=targets, init_lora_weights=False, **options))


def assert_starts_as(folder, model, words=None):
    logged, expected = logged_beside(one_step(folder), model, words=words)
    torch.testing.assert_close(logged, expected, atol=1e-3, rtol=0)


def share_kept(run, base, tuned):
    """How far from `base` to `tuned` the run's log-probs go. A slope averages out the noise of bf16."""
    logged, before, after = logged_beside(run, loaded(base), loaded(tuned))
    assert (after - before).std() > 1e-3
    return float((logged - before) @ (after - before) / (after - before).square().sum())


@pytest.mark.filterwarnings("ignore:.*(tie|embedding)")
@pytest.mark.parametrize(
    ("tied", "options"),
    [
        (False, {}),
        (False, {"use_dora": True}),
        (False, {"use_rslora": True, "rank_pattern": {"v_proj": 2}}),
        (True, {"targets": ["q_proj", "lm_head"]}),
        (True, {"targets": ["q_proj", "embed_tokens"]}),
        (True, {"modules_to_save": ["lm_head"]}),
    ],
)
def test_a_run_starts_with_an_adapters_log_probs(tied, options):
    adapted = with_lora(loaded(saved(built(tie_word_embeddings=tied))), **options)
    for name, weight in adapted.named_parameters():
        weight.data = weight.data + 0.1 * torch.randn_like(weight) * ("modules_to_save" in name)
    assert_starts_as(saved(adapted, "adapter"), adapted)


@pytest.mark.filterwarnings("ignore:.*embedding")
def test_an_adapter_may_have_added_tokens():
    model, words = loaded("base"), tokenizer()
    words.add_tokens(["<plan>", "</plan>"])
    model.resize_token_embeddings(len(words))
    adapted = with_lora(model, modules_to_save=["embed_tokens", "lm_head"])
    assert_starts_as(saved(adapted, "adapter", words), adapted, words)


def test_an_adapter_may_come_from_the_multimodal_class():
    text = SIZES | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    kind = transformers.Qwen3_5ForConditionalGeneration
    base = saved(kind(transformers.Qwen3_5Config(text_config=text, vision_config=vision)), "multimodal")
    adapted = with_lora(kind.from_pretrained(base), ["q_proj", "v_proj", "up_proj"])
    assert_starts_as(saved(adapted, "adapter"), adapted)


def rewrite(file, change):
    save_file({name: one.clone() for name, one in change(load_file(file)).items()}, file, {"format": "pt"})


def test_an_adapter_whose_keys_lack_a_wrapper_still_loads():
    folder = saved(adapted := with_lora(loaded("base")), "adapter")
    rewrite(
        "adapter/adapter_model.safetensors",
        lambda weights: {name.replace(".model.model.", ".model."): one for name, one in weights.items()},
    )
    assert_starts_as(folder, adapted)


@pytest.mark.filterwarnings("ignore:.*missing adapter keys")
@pytest.mark.parametrize("file", ["base/model.safetensors", "adapter/adapter_model.safetensors"])
@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {name.replace("layers", "blocks"): one for name, one in weights.items()},
        lambda weights: {name: one for name, one in weights.items() if ".1.self_attn.q_proj" not in name},
        lambda weights: weights | {name.replace(".1.", ".2."): one for name, one in weights.items()},
        lambda weights: {name: one[:2] if "q_proj" in name else one for name, one in weights.items()},
    ],
    ids=["renamed", "missing", "unused", "misshapen"],
)
def test_weights_that_do_not_match_are_refused(file, change):
    saved(with_lora(loaded("base")), "adapter")
    rewrite(file, change)
    with pytest.raises(wb.WorkbenchError, match=r"do not match|cannot be merged"):
        one_step(file.partition("/")[0])


def test_a_checkpoint_under_pefts_names_is_refused():
    rewrite("base/model.safetensors", lambda _: with_lora(loaded("base")).state_dict())
    with pytest.raises(wb.WorkbenchError, match="do not match LlamaForCausalLM: it lacks"):
        one_step("base")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt_oss", EXPERTS),
        pytest.param("granitemoe", EXPERTS, marks=pytest.mark.slow),
        pytest.param("mixtral", EXPERTS, marks=pytest.mark.slow),
        pytest.param("falcon_h1", MAMBA, marks=pytest.mark.slow),
    ],
)
def test_lora_moves_experts_and_hybrid_layers_and_the_exports_are_the_run(project, kind, options):
    run = one_step(saved(built(kind, **options), "odd"), lora_rank=4, learning_rate=0.01)
    before, after = loaded("odd"), loaded(export(run, project / "merged", merged=True))
    adapter = AutoPeftModelForCausalLM.from_pretrained(export(run, project / "adapter"))
    stacks = [name for name, one in before.named_parameters() if one.ndim == 3 and "conv" not in name]
    for name in stacks or ["model.layers.0.mamba.in_proj.weight"]:
        assert not before.get_parameter(name).equal(after.get_parameter(name))
    for continued in (one_step(run), wb.resume(run, steps=2)):
        logged, *exported = logged_beside(continued, after, adapter)
        torch.testing.assert_close(exported, [logged, logged], atol=1e-3, rtol=0)


def test_dithering_keeps_on_average_what_rounding_would_lose():
    torch.manual_seed(0)
    old = torch.randn(300, 300).bfloat16().float()
    change = old.abs() * 2**-11 * torch.randn_like(old).sign()
    assert (old + change).bfloat16().float().equal(old) and dithered(old).float().equal(old)
    moved = dithered(old + change).float() - old
    assert float((moved * change).sum() / change.square().sum()) == pytest.approx(1, abs=0.05)
    assert (moved.abs() <= old.abs() * 2**-7).all()


def test_in_bf16_a_faint_adapter_keeps_its_effect():
    """It moves each weight by under half a step of bf16, but its layer's output by about 3%."""
    model = built(hidden_size=256, head_dim=64, num_hidden_layers=1, initializer_range=0.02)
    values = model.model.layers[0].self_attn.v_proj
    values.weight.data = values.weight.data.sign() * 3 / 64
    model.model.embed_tokens.weight.data += 0.05
    adapted = get_peft_model(
        loaded(saved(model.bfloat16())), LoraConfig(r=1, lora_alpha=1, target_modules=["v_proj"])
    )
    for name, weight in adapted.named_parameters():
        if "lora_" in name:
            weight.data = (
                torch.ones_like(weight) if "lora_A" in name else torch.randn_like(weight).sign() * 1e-4
            )
    saved(adapted, "adapter")
    saved(adapted.merge_and_unload(), "merged")
    settings = {"lora_rank": 16, "precision": "bf16", "prompts_per_step": 32, "max_new_tokens": 16}
    for start in ("adapter", "merged"):
        assert share_kept(one_step(start, **settings), "base", "merged") == pytest.approx(1, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("lora_rank", [16, 0])
def test_in_bf16_a_run_starts_from_all_that_its_parent_learnt(project, lora_rank):
    shared = PLAIN | {"task": sums(count=200, solution="Add one to {n}."), "precision": "bf16"}
    shared |= {"max_new_tokens": 32}
    sft = train("sft", **shared, lora_rank=lora_rank, steps=3, learning_rate=1e-4)
    tuned = export(sft, project / "tuned", merged=True)
    for start in (sft, str(tuned)):
        child = train(**shared, model=start, lora_rank=16, steps=1, prompts_per_step=64, learning_rate=0)
        assert share_kept(child, "base", tuned) == pytest.approx(1, abs=0.12)
