"""What a user does with a GPU's runs, there and on a machine that has none."""

import pytest
import torch

import workbench as wb
from tests.helpers import final_weights, python, workbench
from tests.sweeps.helpers import sweep_file
from workbench.interop.export import export
from workbench.interop.score import score
from workbench.launch.tiny import random_model
from workbench.tasks.loading import load_task

MOVED = {"device": "cuda", "steps": 4, "checkpoint_every": 2, "learning_rate": 2e-3}
PROBES = """
import sys, workbench as wb
run = wb.load_run(sys.argv[1])
wb.what_if(run, "dr_grpo", "forking_tokens", step=3)
wb.fork(run, step=3, episode=0, position=1, samples=4)
assert len(wb.audit(run, "grpo", problems=4, samples=4).scores) and len(wb.sample(run, samples=2))
print(wb.evaluate(run).settings.device)
"""


@pytest.mark.parametrize("method", ["grpo", "ppo"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_resumed_run_equals_an_unbroken_one_up_to_rounding(train, method, first, then):
    resumed = wb.resume(train(method, device=first, steps=2), steps=4, device=then)
    whole = train(method, device="cpu", steps=4, fresh=True)
    assert list(resumed.episodes.response) == list(whole.episodes.response)
    torch.testing.assert_close(final_weights(resumed), final_weights(whole), rtol=0, atol=5e-4)


@pytest.mark.parametrize(("visible", "device"), [("0", "cuda"), ("", "cpu")])
def test_a_gpus_run_is_probed_on_either_machine(train, visible, device):
    done = python("-c", PROBES, train(lora_rank=4, **MOVED).path, CUDA_VISIBLE_DEVICES=visible)
    assert done.stdout.split()[-1:] == [device], done.stderr


def test_an_export_scores_the_runs_text_as_the_run_did(train, tmp_path):
    run = train(lora_rank=4, **MOVED)
    scored = score(run, str(export(run, tmp_path / "out", merged=True, checkpoint=2)), {"device": "cuda"})
    # Step 3 was sampled by the weights of step 2.
    assert scored.at("tokens", 3).logprob.mean() == pytest.approx(
        run.at("tokens", 3).logprob.mean(), abs=1e-4
    )


@pytest.mark.parametrize("method", ["grpo", "ppo", "reward_model", "pure"])
def test_a_finished_run_gives_its_memory_back(train, method):
    train(method, device="cuda")  # cuBLAS keeps a workspace from its first use on.
    before = torch.cuda.memory_allocated()
    train(method, device="cuda", seed=1)
    assert torch.cuda.memory_allocated() <= before


def test_running_out_of_memory_names_the_settings_to_lower(train, tmp_path):
    random_model(load_task("countdown_easy"), tmp_path / "model", width=1024)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**28) / total)
    try:
        with pytest.raises(wb.WorkbenchError, match=r"Out of memory while sampling.*sample_batch_size"):
            train(
                device="cuda",
                model=tmp_path / "model",
                eval_samples=256,
                sample_batch_size=2048,
                max_new_tokens=64,
            )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_sweep_shares_the_gpu(tmp_path):
    pytest.importorskip("papermill")
    file = sweep_file(tmp_path, methods=["grpo", "dr_grpo"], seeds=[0, 1])
    done = workbench("sweep", file, "--runs-per-gpu", 4, cwd=tmp_path, CUDA_VISIBLE_DEVICES="0")
    assert done.returncode == 0 and "at most 4 on each of 1 GPU" in done.stderr, done.stderr
    assert [wb.load_run(one).settings.device for one in tmp_path.glob("runs/*-seed*")] == ["cuda"] * 4
