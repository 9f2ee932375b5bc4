import json
from pathlib import Path

import huggingface_hub as hub
import peft
import pytest
import torch
from safetensors.torch import load_file

import workbench as wb
from tests.bytewise import PLAIN, built, loaded, logged_beside, saved, sums, train, variety
from tests.helpers import assert_same_run, edit_json, final_weights, gradients, python, start, workbench
from workbench.interop.export import export

MOVING = PLAIN | {"rewards": [variety], "learning_rate": 2e-2}


@pytest.fixture
def task(project):
    return MOVING | {"task": sums()}


def assert_export_is_what_was_trained(run, folder="exported"):
    """Exports the weights with which the last step was sampled. Returns the adapter's config."""
    export(run, Path(folder), checkpoint=run.last_step - 1)
    model = peft.PeftModel.from_pretrained(loaded(config_of(folder)["base_model_name_or_path"]), folder)
    ours, theirs, untrained = logged_beside(run, model, loaded("base"))
    assert (ours - theirs).abs().max() < 1e-4 and (ours - untrained).abs().max() > 0.05
    return config_of(folder)


def config_of(folder):
    return json.loads(Path(folder, "adapter_config.json").read_text())


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        ({"lora_targets": "q_proj,down_proj", "use_rslora": True}, 4),
        ({"lora_targets": ["1.mlp.up_proj"], "lora_modules_to_save": ["lm_head", "input_layernorm"]}, 1),
        ({"lora_modules_to_save": ["embed_tokens", "o_proj"]}, 12),
    ],
    ids=["targets", "head and norms", "embeddings"],
)
@pytest.mark.parametrize("tied", [False, True])
def test_an_adapters_shape_is_trained_exported_and_served(task, shape, count, tied):
    saved(built(initializer_range=0.1, tie_word_embeddings=tied))
    run = train(**task, **shape, lora_rank=4, steps=3, checkpoint_every=1, keep_checkpoints=3)
    config = assert_export_is_what_was_trained(run)
    assert config["use_rslora"] == run.settings.use_rslora
    adapted = {name.partition(".lora_")[0] for name in final_weights(run) if ".lora_" in name}
    assert len(adapted) == count
    last = run.tokens.query("step == 3").dropna(subset="ref_logprob")
    assert last.ref_logprob.tolist() == pytest.approx(
        logged_beside(run, loaded("base"))[1].tolist(), abs=1e-4
    )
    child = train(**task | {"model": f"{run.path}#2", "steps": 1})
    ours, theirs = logged_beside(child, peft.PeftModel.from_pretrained(loaded("base"), "exported"))
    assert (ours - theirs).abs().max() < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_tuned_paths_give_a_partial_adapter_the_plain_gradient(precision):
    shape = {"lora_targets": "k_proj,gate_proj", "lora_modules_to_save": "embed_tokens,norm,up_proj"}
    found = []
    for path in ("plain", "fast", "native"):
        context = start(**shape, lora_rank=2, fastest_path=path, precision=precision, updates_per_batch=1)
        assert context.models.policy.host.network.path == path
        for weight in context.models.policy.weights.values():
            weight.data += 0.05 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        episodes = found[0][1] if found else context.collect().episodes
        batch = context.reward(episodes)
        found.append((gradients(batch.replace(credit=torch.linspace(-1, 1, len(batch))))[0], episodes))
    for gradient, _ in found[1:]:
        assert (gradient - found[0][0]).norm() < (1e-3 if precision == "fp32" else 0.1) * found[0][0].norm()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora_targets": "q_proj,v_prj"}, "Did you mean 'v_proj'"),
        ({"lora_modules_to_save": "lmhead"}, "Did you mean 'lm_head'"),
        ({"lora_targets": "lm_head"}, "lora_modules_to_save trains any module whole"),
        ({"lora_modules_to_save": "norm", "sampler": "vllm"}, "serves adapters alone"),
        ({"continue_adapter": True}, "a LoRA run or a PEFT adapter"),
    ],
)
def test_a_shape_that_cannot_be_had_is_refused(task, settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(**task, lora_rank=2, **settings)


def test_one_adapter_goes_on_from_sft_into_rl_and_further(task):
    shape = {
        "lora_rank": 3,
        "lora_targets": "v_proj,up_proj",
        "use_rslora": True,
        "lora_modules_to_save": "norm",
    }
    sft = train("sft", **task | shape | {"rewards": None})
    further = task | {"continue_adapter": True, "checkpoint_every": 1}
    unmoved = train(**further | {"model": sft.path, "learning_rate": 0})
    torch.testing.assert_close(final_weights(unmoved), final_weights(sft), rtol=0, atol=0)
    rl = train(**further, model=sft.path)
    assert rl.metrics.kl[0] < 1e-8 < rl.metrics.kl[1]
    merged = train(**task, model=sft.path, steps=1)
    assert rl.at("episodes", 1).response.tolist() == merged.episodes.response.tolist()
    last = train(**further, model=rl.path, seed=1)
    config = assert_export_is_what_was_trained(last)
    assert (config["r"], Path(config["base_model_name_or_path"]).name) == (3, "base")
    assert_same_run(wb.resume(last, step=1), last)
    # As the start of a run that merges it, it is still the model that was trained.
    assert train(**task, model=last.path, steps=0).evaluations.entropy.mean() == pytest.approx(
        last.at("evaluations", 2).entropy.mean(), rel=0.05
    )
    with pytest.raises(wb.WorkbenchError, match="has lora_rank 3, not 8"):
        train(**further, model=sft.path, lora_rank=8)


def from_peft(folder="adapter", **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, lora_alpha=5, init_lora_weights=False, **options)
    (adapted := peft.get_peft_model(loaded("base"), config)).save_pretrained(folder)
    return adapted


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["q_proj", "absent"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["v_proj"], "layers_to_transform": [1]},
        {"target_modules": "all-linear"},
    ],
    ids=["with a head", "one layer", "all"],
)
def test_a_peft_adapter_goes_on_as_it_is(task, options):
    adapted = from_peft(**options)
    run = train(**task | {"learning_rate": 0}, model="adapter", continue_adapter=True)
    ours, theirs = logged_beside(run, adapted)
    assert (ours - theirs).abs().max() < 1e-4
    export(run, Path("exported"))
    torch.testing.assert_close(
        *(load_file(f"{name}/adapter_model.safetensors") for name in ("exported", "adapter"))
    )


def test_an_adapter_that_is_more_than_plain_lora_is_not_continued(task):
    from_peft("dora", use_dora=True, target_modules=["q_proj"])
    saved(built(tie_word_embeddings=True))
    from_peft("untied", target_modules=["q_proj"], modules_to_save=["embed_tokens"])
    for name, message in (("dora", "it sets use_dora"), ("untied", "has untied lm_head")):
        with pytest.raises(wb.WorkbenchError, match=message):
            train(**task, model=name, continue_adapter=True)


def test_a_revision_stays_with_the_run_and_its_export(task, monkeypatch):
    repository = Path("hub/models--some--model")
    (repository / "refs").mkdir(parents=True)
    for seed, (name, commit) in enumerate({"main": "a" * 40, "v1": "b" * 40}.items()):
        saved(built(seed=seed), repository / "snapshots" / commit)
        (repository / "refs" / name).write_text(commit)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(repository.parent.resolve()))
    newest, pinned = (train(**task, model="some/model", lora_rank=2, revision=name) for name in (None, "v1"))
    assert [run.info["determinants"]["model"] for run in (newest, pinned)] == ["a" * 40, "b" * 40]
    assert wb.resume(pinned, steps=3).last_step == 3
    export(pinned, Path("exported"), for_others=True)
    assert [config_of("exported")[key] for key in ("base_model_name_or_path", "revision")] == [
        "some/model",
        "v1",
    ]
    assert train(**task, model="exported", continue_adapter=True).metrics.kl[0] < 1e-8


OWN_MODEL = """import pathlib
import transformers
pathlib.Path("code has run").touch()
class Config(transformers.LlamaConfig):
    model_type = "own"
class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""


@pytest.mark.slow
def test_a_models_own_code_runs_only_when_this_user_asks(task, tmp_path):
    Path("base/own.py").write_text(OWN_MODEL)
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(Path("base/config.json"), model_type="own", auto_map=classes)
    marker, apart = (
        Path("code has run"),
        {"HF_MODULES_CACHE": str(tmp_path / "modules"), "cwd": tmp_path, "cold": True},
    )
    with pytest.raises(wb.WorkbenchError, match="set trust_remote_code"):
        train(**task)
    assert not marker.exists()
    code = "from tests.bytewise import train; print(train(task='sums.jsonl', trust_remote_code=True).path)"
    done = python("-c", code, **apart)
    assert done.returncode == 0 and marker.exists(), done.stderr
    marker.unlink()
    # The run is passed on to someone who has not asked.
    refused = workbench(
        "export", done.stdout.split()[-1], "out", WORKBENCH_CACHE=str(tmp_path / "theirs"), **apart
    )
    assert "nobody has on this machine" in refused.stderr and not marker.exists()
