"""Real Unsloth on the CPU, and the fakes held to the released packages. `make test-all` fetches both."""

import ast
import inspect
import json
import os
import subprocess
import zipfile
from datetime import date

import pytest
import torch
from transformers import AutoTokenizer

import workbench as wb
from tests.helpers import ROOT, final_weights, workbench
from workbench.launch.tiny import random_model
from workbench.models.text import Text
from workbench.tasks.loading import load_task

pytestmark = pytest.mark.slow


def in_unsloths_environment(*arguments, cwd, **environment):
    usual = {"PYTHONPATH": "", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    environment = os.environ | usual | environment
    command = [ROOT / ".envs/unsloth/bin/python", *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def train_there(folder, **settings):
    code = """
import json, sys
imports = []
sys.addaudithook(lambda event, details: event == "import" and imports.append(details[0]))
import workbench as wb
run = wb.train("nsr", **json.loads(sys.argv[1]))
assert run.settings.backend != "unsloth" or imports.index("unsloth") < imports.index("transformers")
print(run.path)
"""
    settings |= {"preset": "smoke", "runs_dir": folder / "runs"}
    done = in_unsloths_environment("-c", code, json.dumps(settings, default=str), cwd=folder)
    return wb.load_run(done.stdout.splitlines()[-1])


def test_real_unsloth_trains_as_transformers_does(train, micro, tmp_path):
    settings = {"model": micro, "lora_rank": 4, "steps": 3, "temperature": 1.5, "precision": "fp32"}
    run = train_there(tmp_path, **settings, backend="unsloth", gradient_checkpointing=True)
    expected = train("nsr", **settings)
    assert run.info["environment"]["packages"]["unsloth"] and run.metrics.logprob_gap.max() < 1e-4
    assert list(run.episodes.response) == list(expected.episodes.response) and run.metrics.kl[2] > 1e-5
    torch.testing.assert_close(final_weights(run), final_weights(expected), rtol=0, atol=1e-4)


@pytest.mark.parametrize("backend", ["transformers", "unsloth"])
def test_4_bit_weights_train(train, tmp_path, backend):
    random_model(load_task("countdown_easy"), tmp_path / "model")
    settings = {"model": tmp_path / "model", "lora_rank": 4, "learning_rate": 1e-2, "precision": "fp32"}
    run = train_there(tmp_path, **settings, backend=backend, load_in_4bit=True)
    assert run.metrics.logprob_gap.max() < 0.02 and run.metrics.kl[1] > 0.01
    whole = train("nsr", **settings)
    assert 1e-4 < abs(run.tokens.entropy[0] - whole.tokens.entropy[0]) < 0.3
    assert run.metrics.grad_norm[0] == pytest.approx(whole.metrics.grad_norm[0], rel=0.3)


def test_the_self_test_passes_on_real_unsloth(tmp_path):
    done = in_unsloths_environment("-m", "workbench", "doctor", "--selftest", cwd=tmp_path)
    assert "passed: backend transformers" in done.stdout and "passed: backend unsloth" in done.stdout


def test_the_self_test_fails_a_sampler_that_ignores_the_adapter(vllm, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import vllm\nmodel = vllm.LLM._model\nvllm.LLM._model = lambda self, request: model(self, None)\n"
    )
    done = workbench("doctor", "--selftest", PYTHONPATH=f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}")
    assert done.returncode == 1 and "passed: backend transformers, sampler builtin" in done.stdout
    assert "FAILED: backend transformers, sampler vllm" in done.stdout and "current weights" in done.stdout


def defaults_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {one.name: None if one.default is one.empty else one.default for one in parameters}


def test_real_unsloth_finds_the_self_tests_pad_token_and_has_the_fakes_names_and_defaults(unsloth, tmp_path):
    random_model(load_task("countdown_easy"), tmp_path)
    code = """
import inspect, json, transformers, unsloth
from unsloth_zoo.pad_token import fix_pad_token
tokenizer = transformers.AutoTokenizer.from_pretrained(".")
assert not fix_pad_token(tokenizer, model_config=transformers.AutoConfig.from_pretrained("."))["changed"]
from unsloth.models.llama import FastLlamaModel
from unsloth_zoo.vllm_utils import load_lora, load_vllm
assert {"max_logprobs", "max_num_seqs"} <= set(inspect.getfullargspec(load_vllm).args)
assert inspect.signature(load_vllm).parameters["max_num_seqs"].default == 256
assert issubclass(unsloth.FastLanguageModel, FastLlamaModel)
names = ("from_pretrained", "get_peft_model", "for_inference", "for_training")
functions = {name: getattr(unsloth.FastLanguageModel, name) for name in names} | {"load_lora": load_lora}
found = {name: inspect.signature(function).parameters.values() for name, function in functions.items()}
found = {name: {one.name: one.default for one in parameters} for name, parameters in found.items()}
print(json.dumps(found, default=repr))
"""
    done = in_unsloths_environment(
        "-c", code, cwd=tmp_path, UNSLOTH_ALLOW_CPU="1", UNSLOTH_DISABLE_STATISTICS="1"
    )
    real = json.loads(done.stdout.splitlines()[-1])
    assert list(real.pop("load_lora"))[:3] == ["model", "save_directory", "load_tensors"]
    for name, parameters in real.items():
        assert_agree(defaults_of(getattr(unsloth.FastLanguageModel, name)), parameters)


def assert_agree(fake, real):
    """Every name exists. So does every default that is a literal on both sides."""
    assert fake.keys() <= real.keys()
    stated = [name for name in fake if fake[name] is not None and real[name] is not ...]
    assert {name: fake[name] for name in stated} == {name: real[name] for name in stated}


def test_the_fake_vllm_has_the_wheels_names_and_defaults(vllm):
    from vllm.lora.request import LoRARequest

    (path,) = (ROOT / ".envs/vllm").glob("*.whl")

    def members(file, name):
        with zipfile.ZipFile(path) as wheel:
            module = ast.parse(wheel.read(f"vllm/{file}"))
        return next(node for node in module.body if getattr(node, "name", "") == name).body

    def literal(node):
        return node.value if isinstance(node, ast.Constant) else ...

    def fields(file, name):
        nodes = (node for node in members(file, name) if isinstance(node, ast.AnnAssign))
        return {node.target.id: literal(node.value) for node in nodes}

    def method(name, file="entrypoints/llm.py", owner="LLM"):
        given = next(node for node in members(file, owner) if getattr(node, "name", "") == name).args
        defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
        return {
            one.arg: literal(value)
            for one, value in zip(given.args + given.kwonlyargs, defaults, strict=True)
        }

    engine = fields("engine/arg_utils.py", "EngineArgs")
    configured = fields("config/model.py", "ModelConfig") | fields("config/lora.py", "LoRAConfig")
    assert_agree(
        defaults_of(vllm.LLM),
        {name: configured.get(name, value) for name, value in engine.items()} | method("__init__"),
    )
    for name in ("generate", "sleep", "wake_up", "apply_model", "reset_prefix_cache"):
        assert_agree(defaults_of(getattr(vllm.LLM, name)), method(name))
    assert_agree(defaults_of(vllm.SamplingParams), fields("sampling_params.py", "SamplingParams"))
    assert_agree(defaults_of(vllm.CompletionOutput), fields("outputs.py", "CompletionOutput"))
    assert_agree(defaults_of(vllm.Logprob), fields("logprobs.py", "Logprob"))
    assert list(defaults_of(LoRARequest))[:3] == list(fields("lora/request.py", "LoRARequest"))[:3]
    assert_agree(defaults_of(LoRARequest), fields("lora/request.py", "LoRARequest"))
    assert "enable_sleep_mode" in fields("config/model.py", "ModelConfig")
    assert "self" in method("shutdown", "v1/engine/core_client.py", "InprocClient")
    with zipfile.ZipFile(path) as wheel:
        for attribute in (b"self.engine_core = ", b"self.model_config = "):
            assert attribute in wheel.read("vllm/v1/engine/llm_engine.py")
        assert b"self.llm_engine = " in wheel.read("vllm/entrypoints/llm.py")
        assert all(
            name in wheel.read("vllm/envs.py")
            for name in (b"VLLM_NO_USAGE_STATS", b"VLLM_ENABLE_V1_MULTIPROCESSING")
        )


@pytest.mark.parametrize(
    ("template", "answered"),
    [
        ("qwen2_5", "assistant\n5"),
        ("qwen3", "assistant\n5"),
        ("qwen3_thinking_2507", "<think>\n\n</think>\n\n5"),
        ("qwen3_5_think", "<think>\n\n</think>\n\n5"),
        ("deepseek_r1_distill", "<think>\n</think>\n\n5"),
        ("olmo3_think", "<think></think>\n\n5"),
        ("glm4_7", "<think></think>\n\n5"),
        ("gptoss", "assistant<|channel|>final<|message|>5"),
        ("llama3_2", "<|end_header_id|>\n\n5"),
    ],
)
def test_real_chat_templates_take_a_direct_answer_and_state_no_todays_date(micro, template, answered):
    tokenizer = AutoTokenizer.from_pretrained(micro)
    (file,) = ROOT.glob(f".envs/trl/lib/*/site-packages/trl/chat_templates/{template}.jinja")
    tokenizer.chat_template = file.read_text()
    text = Text(tokenizer)
    reply = text.reply_ids("5", ended=False)
    assert tokenizer.decode(text.prompt_ids("2+3?") + reply).endswith(answered)
    assert template == "gptoss" or wb.check_answer(text.response(reply), "5")
    asked = tokenizer.decode(text.for_questions("").asking("Is it?"))
    assert asked.count("</think>") == ("think>" in asked) and asked.endswith(answered[:-1]) >= (
        template == "gptoss"
    )
    assert str(date.today().year) not in text.render("2+3?")
