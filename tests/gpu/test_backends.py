"""Unsloth's kernels and 4-bit weights, where they are installed. Unsloth needs a process of its own."""

import json

import pytest
import transformers

import workbench as wb
from tests.helpers import python, random_model, workbench
from workbench.interop.export import export
from workbench.interop.score import score
from workbench.launch import tiny
from workbench.models.hardware import installed
from workbench.tasks.loading import load_task

TRAIN = """
import json, sys, workbench as wb
from workbench.cli.selftest import even_ids
print(wb.train(wb.method("grpo").replace(reward=even_ids), **json.loads(sys.argv[1])).path)
"""
needs_unsloth = pytest.mark.skipif(not installed("unsloth"), reason="This needs Unsloth.")


@pytest.fixture
def train_apart(tmp_path):
    def train_apart(architecture="llama", **settings):
        folder = tmp_path / architecture
        if not folder.exists():
            tiny.random_model(load_task("countdown_easy"), folder)
            words = transformers.AutoConfig.from_pretrained(folder).vocab_size
            wide = {"hidden_size": 256, "head_dim": 64, "intermediate_size": 512, "initializer_range": 0.05}
            usual = {"attention_bias": False, "mlp_bias": False, "use_sliding_window": False}
            random_model(architecture, vocab_size=words, **wide, **usual).save_pretrained(folder)
        shared = {"preset": "smoke", "model": folder, "runs_dir": tmp_path / "runs", "device": "cuda"}
        shared |= {
            "lora_rank": 8,
            "steps": 3,
            "learning_rate": 1e-2,
            "precision": "bf16",
            "sampler": "builtin",
        }
        done = python("-c", TRAIN, json.dumps(shared | settings, default=str), cwd=tmp_path)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return wb.load_run(done.stdout.splitlines()[-1])

    return train_apart


def test_the_self_test_passes_on_the_gpu():
    done = workbench("doctor", "--selftest", timeout=1800)
    assert done.returncode == 0 and "cuda, bf16, native path" in done.stdout, done.stdout + done.stderr


@needs_unsloth
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_unsloth_trains_as_transformers_does(train_apart, architecture, checkpointing):
    ours, stock = (
        train_apart(architecture, backend=backend, gradient_checkpointing=checkpointing).metrics
        for backend in ("unsloth", "transformers")
    )
    assert ours.logprob_gap.max() < 0.08 and ours.kl[2] > 0.01
    assert ours.entropy[0] == pytest.approx(stock.entropy[0], abs=0.05)
    assert ours.grad_norm[0] == pytest.approx(stock.grad_norm[0], rel=0.3)


@pytest.mark.skipif(not installed("bitsandbytes"), reason="This needs bitsandbytes.")
@pytest.mark.parametrize("backend", ["transformers", pytest.param("unsloth", marks=needs_unsloth)])
def test_4_bit_weights_train(train_apart, backend):
    metrics = train_apart(backend=backend, load_in_4bit=True).metrics
    assert metrics.logprob_gap.max() < 0.08 and metrics.kl[2] > 0.01


@needs_unsloth
@pytest.mark.parametrize("architecture", ["llama", "phi3", "qwen3_moe"])
def test_what_unsloth_trained_is_what_is_exported(train_apart, tmp_path, architecture):
    run = train_apart(architecture, backend="unsloth", checkpoint_every=1)
    exported = str(export(run, tmp_path / "out", merged=True, checkpoint=2))
    scored = score(run, exported, {"device": "cpu", "precision": "fp32"})
    # Step 3 was sampled by the weights of step 2.
    gap = (scored.at("tokens", 3).logprob - run.at("tokens", 3).logprob).abs().mean()
    assert gap < 0.08 and run.metrics.kl[2] > 0.01
