"""Scores, gradients and samples on a GPU, held to a plain fp32 pass on the CPU."""

import copy
import random

import numpy as np
import pytest
import torch

from tests.helpers import ARCHITECTURES, FAST, entropy_of, plain_log_probs, random_model, with_adapter
from workbench.core.episode import Row
from workbench.models.builtin.network import Network
from workbench.models.builtin.sampling import sample
from workbench.models.builtin.scoring import score
from workbench.models.fast.head import LOGITS_PER_BLOCK
from workbench.models.parallel.devices import Devices
from workbench.models.protocols import Request

CASES = [(name, lora) for name in ARCHITECTURES for lora in (False, True) if not lora or name in FAST]
CASES.remove(("qwen3_moe", True))
# Mean error of a log-prob, and the gradient's relative error.
WITHIN = {"fp32": (1e-4, 1e-3), "bf16": (0.1, 0.25)}


def on_both(architecture, lora, precision):
    # Heads as wide as a real model's, since the width decides which attention kernel serves.
    wide = {"hidden_size": 256, "head_dim": 64, "initializer_range": 0.05}
    model = random_model(architecture, **wide if "head_dim" in ARCHITECTURES[architecture] else {})
    if lora:
        model = with_adapter(model.bfloat16() if precision == "bf16" else model)
    network = Network(copy.deepcopy(model).to("cuda"), bf16=precision == "bf16")
    # A mixture of experts may ask the host which experts to run, and then has no graph.
    paths = ("native", "fast") if architecture == "qwen3_moe" else ("native",)
    assert network.path in (paths if architecture in FAST else ("plain",)), network.ruled_out
    return model.float(), network


def rows_of_many_lengths():
    chooser = random.Random(0)
    prompts = [tuple(chooser.choices(range(300), k=count)) for count in (1, 9, 70)]
    tails = [tuple(chooser.choices([0, 7, 299], k=count)) for count in (1, 2, 3, 5, 11, 13, 40, 90, 300, 333)]
    return [Row(chooser.choice(prompts), tail, (True,) * len(tail)) for tail in tails]


def gradient(loss, model):
    parts = torch.autograd.grad(loss, [weight for weight in model.parameters() if weight.requires_grad])
    return torch.cat([part.flatten().cpu() for part in parts])


@pytest.mark.parametrize("precision", WITHIN)
@pytest.mark.parametrize(("architecture", "lora"), CASES)
def test_scores_and_gradients_are_the_cpus(architecture, lora, precision, monkeypatch):
    monkeypatch.setitem(LOGITS_PER_BLOCK, "cpu", 1)  # Or so few logits would be made whole.
    (model, network), rows = on_both(architecture, lora, precision), rows_of_many_lengths()
    plain = torch.cat([plain_log_probs(model, row.prompt, row.tail, 0.7) for row in rows])
    targets = [token for row in rows for token in row.tail]
    expected = torch.stack([plain[range(len(targets)), targets], entropy_of(plain)])
    found = torch.stack(score(network, rows, 0.7, entropy=True)[:2])
    assert found.is_cuda and (found.cpu() - expected).abs().mean() < WITHIN[precision][0]
    ours, theirs = gradient(found.mean(), network.model), gradient(expected.mean(), model)
    assert (ours - theirs).norm() < WITHIN[precision][1] * theirs.norm()


@pytest.mark.parametrize("precision", WITHIN)
@pytest.mark.parametrize(("architecture", "lora"), CASES)
def test_samples_have_the_cpus_log_probs(architecture, lora, precision):
    model, network = on_both(architecture, lora, precision)
    prompts = [row.prompt for row in rows_of_many_lengths()]
    draws = np.random.default_rng(0).random((len(prompts), 24), np.float32)
    request = Request(prompts, draws, range(20), temperature=0.7, top_p=0.95, top=3)
    samples = sample([(network, 1)], request, batch_size=6)
    errors = [
        plain_log_probs(model, prompt, one.ids, 0.7)[range(len(one.ids)), list(one.ids)]
        - torch.tensor(one.logprob)
        for prompt, one in zip(prompts, samples, strict=True)
    ]
    assert len(set(map(len, errors))) > 1 and torch.cat(errors).abs().mean() < WITHIN[precision][0]


@pytest.mark.parametrize("precision", WITHIN)
@pytest.mark.parametrize("path", ["native", "fast"])
def test_long_samples_in_a_refilled_and_shrinking_batch_do_too(path, precision):
    model, network = on_both("llama", True, precision)
    network = Network(network.model, bf16=network.bf16, fastest=path)
    rng, prompts = np.random.default_rng(0), [row.prompt for row in rows_of_many_lengths()] * 10
    limits = [600, *rng.geometric(0.02, len(prompts) - 1).clip(max=600).tolist()]
    request = Request(prompts, rng.random((len(prompts), 600), np.float32), [], limits=limits)
    for prompt, one in zip(prompts, sample([(network, 1)], request, batch_size=64), strict=True):
        expected = plain_log_probs(model, prompt, one.ids)[range(len(one.ids)), list(one.ids)]
        assert (expected - torch.tensor(one.logprob)).abs().mean() < 2 * WITHIN[precision][0]


def test_a_model_that_waits_for_the_gpu_decodes_without_a_graph():
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10_000.0}
    network = Network(random_model("llama", rope_parameters=rope).to("cuda"))
    assert network.path == "fast" and "waits for the GPU" in network.ruled_out["native"]
    assert type(network.reader).__name__ == "PagedReader" and not torch.cuda.get_sync_debug_mode()


def test_sampling_again_and_again_takes_no_more_memory():
    network, reserved = on_both("llama", True, "bf16")[1], []
    request = Request([(1, 2, 3)] * 32, np.random.default_rng(0).random((32, 20), np.float32), [])
    for _ in range(12):
        sample([(network, 1)], request, 32)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= reserved[2]


def test_nccl_starts_and_carries_weights_and_gradients(tmp_path):
    weights = [torch.arange(6.0, device="cuda").requires_grad_(), torch.ones(2, 2, device="cuda")]
    weights[0].grad = 2 * weights[0].detach()
    alone = Devices(torch.distributed.FileStore(str(tmp_path / "meeting"), 1), 0, 1)
    alone.share_weights(weights)
    alone.sum_gradients(weights)
    assert weights[0].grad.tolist() == [0, 2, 4, 6, 8, 10] and not weights[1].grad.any()
