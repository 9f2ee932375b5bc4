import json
import re

import pytest

from tests.helpers import ROOT, python, random_model
from tests.sweeps.helpers import sweep_file
from workbench.cli.doctor import examine
from workbench.launch import memory
from workbench.launch.settings import resolve_settings
from workbench.methods.catalog import catalog
from workbench.sweeps.sweep import SweepRun, Where

# After a first run, so that neither imports nor workspaces count.
MEASURE = """
import json, sys, workbench as wb
from benchmarks.worker import peak_resident_bytes
from workbench.cli.selftest import even_ids
method, settings = sys.argv[1], json.loads(sys.argv[2])
method = wb.method(method) if method == "aligndistil" else wb.method(method).replace(reward=even_ids)
wb.train("grpo", preset="smoke", runs_dir=settings["runs_dir"], lora_rank=2, precision=settings["precision"])
before = peak_resident_bytes()
wb.train(method, **settings)
print(peak_resident_bytes() - before)
"""


def test_the_shape_of_the_gpu_presets_model_is_as_published():
    shape = memory.shape_of("Qwen/Qwen2.5-1.5B-Instruct")
    assert (shape.parameters, 16 * shape.adapted, shape.keys) == (1_543_714_304, 18_464_768, 256)


@pytest.mark.parametrize("sampler", ["builtin", "vllm"])
def test_every_method_fits_the_gpu_preset_on_80_gb(sampler):
    settings = resolve_settings({"preset": "gpu", "device": "cuda", "sampler": sampler})
    shape = memory.shape_of(settings.model)
    beside_vllm = 80e9 * (1 - settings.vllm_memory_share * (sampler == "vllm"))
    needs = {name: memory.estimate(entry.load(), settings, shape) for name, entry in catalog().items()}
    assert all(one.peak < 80e9 and one.of_a_run < beside_vllm for one in needs.values())
    assert needs["grpo"].peak < needs["aligndistil"].peak


def test_a_dry_run_shows_it(tmp_path, capsys):
    file = sweep_file(tmp_path, methods=["grpo", "dr_grpo"], settings={"preset": "gpu", "task": "sums"})
    SweepRun(file, Where()).rehearse()
    assert "Memory for a run of grpo, dr_grpo: up to " in capsys.readouterr().out
    file = sweep_file(tmp_path, methods=["grpo"], settings={"model": "nobody/nothing"})
    SweepRun(file, Where()).rehearse()
    assert "Memory for a run of grpo: unknown" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("grpo", {"steps": 2}),
        ("grpo", {"fastest_path": "fast"}),
        ("grpo", {"fastest_path": "fast", "gradient_checkpointing": True}),
        ("grpo", {"lora_rank": 0, "steps": 2}),
        ("ppo", {"lora_rank": 0, "micro_batch_tokens": 300}),
        ("aligndistil", {"samples_per_prompt": 2, "prompts_per_step": 4}),
    ],
)
def test_it_holds_a_measured_peak(model_copy, tmp_path, method, changes):
    shape = {"vocab_size": 16_000, "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 8}
    model = random_model("llama", **shape, head_dim=64, num_attention_heads=6, initializer_range=0.02)
    model.save_pretrained(model_copy)
    given = {"preset": "smoke", "model": str(model_copy), "runs_dir": str(tmp_path), "precision": "fp32"}
    given |= {"lora_rank": 8, "prompts_per_step": 4, "max_new_tokens": 96, "max_prompt_tokens": 32}
    given |= {"sample_batch_size": 16, "eval_problems": 1, "eval_samples": 1, "eval_max_new_tokens": 2}
    given |= {"steps": 1, "progress": False} | changes
    done = python("-c", MEASURE, method, json.dumps(given), cwd=ROOT)
    assert done.returncode == 0, done.stderr
    estimate = memory.estimate(
        catalog()[method].load(), resolve_settings(given), memory.shape_of(given["model"])
    )
    assert 0.4 < int(done.stdout.split()[-1]) / estimate.peak < 1, (done.stdout, estimate)


def test_doctor_shows_the_gpu_presets():
    assert re.fullmatch(r"grpo takes up to \d+\.\d GB.*", dict(examine())["gpu preset"])
