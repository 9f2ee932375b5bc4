import dataclasses
import random

import pytest
import torch

from benchmarks.largest import LargestTensor
from tests.helpers import ARCHITECTURES, FAST, entropy_of, plain_log_probs, random_model, with_adapter
from workbench.core.episode import Row
from workbench.models.builtin.network import Network
from workbench.models.builtin.scoring import pack, score
from workbench.models.fast import attention, head
from workbench.models.fast.cpu import body, compiler
from workbench.models.fast.tree import Tree


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_QUERIES", 6)
    monkeypatch.setattr(attention, "MOST_MASKED_QUERIES", 10)
    monkeypatch.setattr(head, "LOGITS_PER_BLOCK", {"cpu": 1})
    monkeypatch.setattr(head, "FEWEST_WORDS", 128)


def random_rows(seed=0):
    """Few distinct tokens, so that rows share prefixes and some are equal; chains both short and long."""
    chooser = random.Random(seed)
    words = [0, 7, 299]
    prompts = [tuple(chooser.choices(words, k=count)) for count in (1, 2, 9)]
    tails = [tuple(chooser.choices(words, k=chooser.choice([1, 2, 3, 4, 11, 13]))) for _ in range(14)]
    return [Row(chooser.choice(prompts), tail, tuple(i != 1 for i in range(len(tail)))) for tail in tails]


def assert_scores_equal_a_plain_pass(network, rows, entropy):
    model = network.model
    scores = score(network, rows, 0.7, entropy=entropy)
    plain = torch.cat([plain_log_probs(model, r.prompt, r.tail, 0.7)[torch.tensor(r.scored)] for r in rows])
    targets = torch.cat([torch.tensor(row.tail)[torch.tensor(row.scored)] for row in rows])
    whole = (entropy_of(plain), plain.mean(-1)) if entropy else (None, None)
    expected = (plain.gather(1, targets[:, None])[:, 0], *whole)
    torch.testing.assert_close(scores[:3], expected, rtol=1e-4, atol=1e-4)
    pulls = torch.randn(2, len(targets))
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    ours, theirs = (
        torch.autograd.grad(
            (pulls * torch.stack(parts[:2]) if entropy else pulls[0] * parts[0]).sum(0).mean(), trainable
        )
        for parts in (scores, expected)
    )
    assert max(gradient.abs().max() for gradient in theirs) > 1e-2
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("entropy", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_scores_and_gradients_equal_a_plain_pass(architecture, entropy):
    network = Network(random_model(architecture), fastest="fast")
    assert (network.path != "plain") == (architecture in FAST)
    assert_scores_equal_a_plain_pass(network, random_rows(), entropy)


@pytest.mark.parametrize("entropy", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma2", "granite", "phi", "gpt2"])
def test_so_do_those_of_an_adapter(architecture, entropy):
    network = Network(with_adapter(random_model(architecture)), fastest="fast")
    assert network.path == "fast"
    assert_scores_equal_a_plain_pass(network, random_rows(), entropy)


@pytest.mark.parametrize("seed", range(1, 9))
def test_any_tree_in_blocks_of_any_size_equals_a_plain_pass(seed, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_QUERIES", [1, 3, 10, 1000][seed % 4])
    network = Network(random_model("qwen2"), fastest="fast")
    assert_scores_equal_a_plain_pass(network, random_rows(seed), False)


@pytest.mark.parametrize("adapt", [with_adapter, lambda model: model], ids=["lora", "full"])
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen2", "qwen3"])
def test_the_native_kernels_scores_and_gradients_equal_a_plain_pass(architecture, adapt, monkeypatch):
    monkeypatch.setattr(body, "MOST_ROWS", 64)
    network = Network(adapt(random_model(architecture)))
    assert network.path == "native", network.ruled_out
    for seed in range(3):
        assert_scores_equal_a_plain_pass(network, random_rows(seed) + random_rows(seed + 3), seed == 0)


@pytest.mark.parametrize("lanes", [4, 16])
def test_they_do_at_other_processors_vector_widths(lanes, monkeypatch):
    monkeypatch.setattr(compiler, "LANES", lanes)
    network = Network(with_adapter(random_model("qwen3", head_dim=10)))
    assert network.path == "native", network.ruled_out
    assert_scores_equal_a_plain_pass(network, random_rows(), False)


@pytest.mark.parametrize("bf16", [False, True])
def test_threads_change_no_bit_of_them(bf16, monkeypatch):
    model, rows = random_model("llama"), random_rows() + random_rows(1)
    network, found = Network(model, bf16=bf16), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        found.append(torch.autograd.grad(score(network, rows, 1.0).logprob.sum(), list(model.parameters())))
    assert network.path == "native" and all(map(torch.equal, *found))


@pytest.mark.parametrize("path", ["native", "fast", "plain"])
@pytest.mark.parametrize("adapt", [with_adapter, lambda model: model], ids=["lora", "full"])
def test_gradient_checkpointing_keeps_less_and_changes_nothing(adapt, path):
    def kept(checkpointing):
        network = Network(adapt(random_model("llama")), checkpointing=checkpointing, fastest=path)
        assert_scores_equal_a_plain_pass(network, random_rows(), False)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            score(network, random_rows(), 1.0)
        return sum(sizes)

    assert kept(True) < kept(False) / 3


def test_a_model_with_a_head_of_its_own_takes_the_plain_path_and_is_right():
    model = random_model("llama")
    model.register_forward_hook(
        lambda module, inputs, output: dataclasses.replace(output, logits=output.logits * 3)
    )
    network = Network(model)
    assert "log-probs differ" in network.ruled_out["fast"]
    assert_scores_equal_a_plain_pass(network, random_rows(), True)


@pytest.mark.parametrize(
    "adapt", [lambda model: with_adapter(model.bfloat16()), lambda model: model], ids=["lora", "full"]
)
@pytest.mark.parametrize(
    ("architecture", "path"),
    [
        *((name, "native") for name in ("llama", "qwen3")),
        *((name, "fast") for name in ("llama", "qwen3", "gemma2", "gpt2")),
    ],
)
def test_bf16_takes_a_tuned_path_and_stays_near_fp32(architecture, path, adapt):
    model, rows = adapt(random_model(architecture)), random_rows()
    trainable = [weight for weight in model.parameters() if weight.requires_grad]

    def scores_and_gradient(network):
        logprob = score(network, rows, 1.0).logprob
        return logprob, torch.cat([part.flatten() for part in torch.autograd.grad(logprob.sum(), trainable)])

    network = Network(model, bf16=True, fastest=path)
    assert network.path == path, network.ruled_out
    rounded = scores_and_gradient(network)
    exact = scores_and_gradient(Network(model.float(), fastest="plain"))
    assert 0 < (rounded[0] - exact[0]).abs().mean() < 0.05
    assert torch.cosine_similarity(rounded[1], exact[1], 0) > 0.99


def test_in_bf16_too_a_head_that_differs_mildly_is_noticed():
    model = random_model("llama")
    model.register_forward_hook(lambda _, __, output: dataclasses.replace(output, logits=output.logits * 1.3))
    assert Network(model, bf16=True).reader.head is None


def test_a_window_that_only_a_mask_applies_rules_out_the_tuned_paths():
    ruled_out = Network(random_model("llama", sliding_window=100)).ruled_out
    assert "window" in ruled_out["native"] and "window" in ruled_out["fast"]


@pytest.mark.parametrize("entropy", [False, True])
def test_no_tensor_grows_with_tokens_times_vocabulary_or_a_groups_square(entropy):
    network, chooser = Network(random_model("llama", vocab_size=2000), fastest="fast"), random.Random(0)
    rows = [Row((1,) * 20, tuple(chooser.choices(range(2000), k=100)), (True,) * 100) for _ in range(16)]
    with LargestTensor() as largest:
        score(network, rows, 1.0, entropy=entropy).logprob.sum().backward()
    assert 1500 * 64 < largest.bytes / 4 <= 1600 * head.FEWEST_WORDS < 1600**2 / 10


def test_a_prompt_is_read_once_for_its_group_and_a_shared_opening_once_for_all():
    model, sizes = random_model("llama"), []
    network = Network(model)
    model.get_input_embeddings().register_forward_hook(lambda module, ids, _: sizes.append(ids[0].numel()))
    tails = [(8, 9, 1), (8, 9, 1), (8, 7, 1), (8, 1)]
    score(network, [Row((2, 3, 4, 5, last), t, (True,) * len(t)) for t in tails for last in (6, 7)], 1.0)
    assert sizes == [4 + 2 * (1 + 3)]


def test_a_nodes_descendants_follow_it():
    tree = Tree.of([(1, 2, 3), (1, 4), (1, 2), (5,)])
    assert (tree.tokens, tree.depths, tree.ends) == ([1, 2, 3, 4, 5], [0, 1, 2, 1, 0], [4, 3, 3, 4, 5])


def unit(*lengths, prompt=(1, 1)):
    return [Row(prompt, (1,) * length, (True,) * length) for length in lengths]


def test_packing_respects_the_limit_and_never_splits_a_unit():
    units = [unit(2), unit(3), unit(1), unit(9, 9), unit(1), unit(1)]
    assert [list(span) for span in pack(units, 10, padded=True)] == [[0, 1], [2], [3], [4, 5]]


def test_packing_counts_a_shared_prompt_once_and_evens_out_the_runs():
    units = [unit(2, prompt=(1,) * 10)] * 8
    assert [len(span) for span in pack(units, 26, padded=False)] == [8]
    assert [len(span) for span in pack(units, 24, padded=False)] == [4, 4]
    assert [len(span) for span in pack(units, 26, padded=False, shares=3)] == [3, 3, 2]
