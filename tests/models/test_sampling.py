import copy

import numpy as np
import pytest
import torch

from tests.helpers import ARCHITECTURES, FAST, entropy_of, plain_log_probs, random_model, with_adapter
from workbench.models.builtin.network import Network
from workbench.models.builtin.sampling import sample
from workbench.models.fast import cache, choice, layers
from workbench.models.fast.cpu import compiler
from workbench.models.protocols import Request

NATIVE = ["llama", "qwen2", "qwen3", "mistral"]
PROMPTS = [(3, 4, 5, 6, 7, 8, 9)] * 5 + [(9,)] * 5 + [(0, 2, 0), (3, 4, 9)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(cache, "FIRST_CAPACITY", 2)
    monkeypatch.setattr(choice, "WORDS_PER_BLOCK", 7)
    monkeypatch.setattr(choice, "LOGITS_AT_ONCE", 1000)
    monkeypatch.setattr(layers, "FEWEST_WEIGHTS", 2000)


def draw(model, prompts=PROMPTS, max_new_tokens=12, stop_ids=range(40), batch_size=256, **options):
    draws = np.random.default_rng(0).random((len(prompts), max_new_tokens), np.float32)
    network = model if isinstance(model, Network) else Network(model)
    return sample([(network, 1)], Request(prompts, draws, list(stop_ids), **options), batch_size)


def assert_samples_equal_a_plain_pass(network, prompts=PROMPTS, temperature=0.6, within=1e-4):
    samples = draw(network, prompts, temperature=temperature, top=3)
    assert len({len(one.ids) for one in samples}) > 2
    for prompt, one in zip(prompts, samples, strict=True):
        plain = plain_log_probs(network.model, prompt, one.ids, temperature).detach()
        assert one.logprob == pytest.approx(plain[range(len(one.ids)), list(one.ids)].tolist(), abs=within)
        assert one.entropy == pytest.approx(entropy_of(plain).tolist(), abs=within)
        assert one.top_logprobs == pytest.approx(plain.topk(3).values.flatten().tolist(), abs=within)
        listed = plain.gather(1, torch.tensor(one.top_ids).view(-1, 3))
        assert one.top_logprobs == pytest.approx(listed.flatten().tolist(), abs=within)
        assert all(token >= 40 for token in one.ids[:-1]) and one.finished == (one.ids[-1] < 40)
    return samples


@pytest.mark.parametrize(
    ("architecture", "path"), [*((name, "fast") for name in FAST), *((name, "native") for name in NATIVE)]
)
def test_remembered_prefixes_change_no_log_prob(architecture, path):
    network, rng = Network(random_model(architecture), fastest=path), np.random.default_rng(0)
    assert network.path == path, network.ruled_out
    network.reader.remember(True)
    prompts = PROMPTS
    for _ in range(3):
        samples = assert_samples_equal_a_plain_pass(network, prompts)
        grown = [
            (*one, *own.ids, *rng.integers(9, size=2).tolist())
            for one, own in zip(prompts, samples, strict=True)
        ]
        # Beside those that grew: one as it was, a beginning of one, one that turns off, and new ones.
        prompts = [*grown[:10], prompts[0], prompts[1][:4], (*prompts[0][:3], 77), (88, 5), (3, *[7] * 270)]


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_the_kernel_reads_a_few_new_tokens_on_each_of_many_long_branches(architecture):
    network, rng = Network(random_model(architecture)), np.random.default_rng(1)
    assert network.path == "native", network.ruled_out
    network.reader.remember(True)
    prompts = [tuple(rng.integers(3, size=rng.integers(1, 60)).tolist()) for _ in range(40)]
    for _ in range(3):
        assert_samples_equal_a_plain_pass(network, prompts)
        prompts = [(*prompt, *rng.integers(3, size=rng.integers(3)).tolist()) for prompt in prompts]


def test_each_row_can_have_a_limit_of_its_own():
    limits = [1 + row % 5 for row in range(len(PROMPTS))]
    whole, cut = (draw(random_model("llama"), stop_ids=range(90), **own) for own in ({}, {"limits": limits}))
    for one, own, limit in zip(whole, cut, limits, strict=True):
        assert own.ids == one.ids[:limit] and own.finished == (one.finished and len(one.ids) <= limit)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_log_probs_and_entropies_equal_a_plain_pass(architecture):
    assert_samples_equal_a_plain_pass(Network(random_model(architecture), fastest="fast"))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gemma2", "gpt2"])
def test_so_do_those_of_an_adapter(architecture):
    network = Network(with_adapter(random_model(architecture)), fastest="fast")
    assert network.path == "fast"
    assert_samples_equal_a_plain_pass(network)


@pytest.mark.parametrize("adapt", [with_adapter, lambda model: model], ids=["lora", "full"])
@pytest.mark.parametrize("architecture", NATIVE)
def test_so_do_those_of_the_native_kernel(architecture, adapt):
    network = Network(adapt(random_model(architecture, vocab_size=301)))
    assert network.path == "native", network.ruled_out
    assert_samples_equal_a_plain_pass(network)


@pytest.mark.parametrize("lanes", [4, 16])
def test_the_kernel_is_right_at_other_processors_vector_widths(lanes, monkeypatch):
    monkeypatch.setattr(compiler, "LANES", lanes)
    network = Network(with_adapter(random_model("qwen3", head_dim=10)))
    assert network.path == "native", network.ruled_out
    assert_samples_equal_a_plain_pass(network, PROMPTS * 4)


@pytest.mark.parametrize(
    ("lanes", "width", "adapted"), [(16, 64, True), (16, 64, False), (16, 40, True), (8, 40, True)]
)
def test_in_bf16_it_is_as_near_to_fp32_as_the_models_own_pass(lanes, width, adapted, monkeypatch):
    """Where the processor has them, a width of 64 runs on AMX, and one of 40 on bf16 vectors."""
    monkeypatch.setattr(compiler, "LANES", lanes)
    model = random_model("qwen2", vocab_size=301, hidden_size=width, head_dim=16, initializer_range=0.1)
    network = Network(with_adapter(model.bfloat16()) if adapted else model, bf16=True)
    assert network.path == "native", network.ruled_out
    prompts, exact, errors = PROMPTS * 4, copy.deepcopy(network.model).float(), []
    for prompt, one in zip(prompts, draw(network, prompts, max_new_tokens=30, stop_ids=[5]), strict=True):
        sampled = range(len(one.ids)), list(one.ids)
        with network.autocast():
            own = plain_log_probs(network.model, prompt, one.ids)[sampled]
        found = torch.stack([torch.tensor(one.logprob), own])
        errors.append((found - plain_log_probs(exact, prompt, one.ids)[sampled]).abs())
    ours, theirs = torch.cat(errors, 1).mean(1)
    assert ours < 1.1 * theirs < 0.05


@pytest.mark.parametrize("bf16", [False, True])
def test_the_kernels_threads_change_no_bit(bf16):
    model = random_model("llama")
    network = Network(with_adapter(model.bfloat16() if bf16 else model), bf16=bf16)
    assert network.path == "native", network.ruled_out
    alone = draw(network, PROMPTS * 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 3)
        assert draw(network, PROMPTS * 4) == alone


def test_without_a_compiler_the_fast_path_serves(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    network = Network(random_model("llama"))
    assert (network.path, network.ruled_out) == ("fast", {"native": "it needs a C compiler with OpenMP"})


@pytest.mark.parametrize("path", ["native", "fast"])
def test_rows_that_fork_late_keep_their_own_history(path):
    samples = assert_samples_equal_a_plain_pass(
        Network(random_model("llama"), fastest=path), temperature=0.15, within=5e-4
    )
    assert any(a.ids[:3] == b.ids[:3] and a.ids[:6] != b.ids[:6] for a in samples for b in samples)


def test_every_path_draws_the_same_samples():
    model = random_model("llama")
    expected = [one.ids for one in draw(model)]
    assert [one.ids for one in draw(Network(model, fastest="fast"))] == expected
    network = Network(model, fastest="plain")
    for network.reader.caching in ("editable", "fixed", "none"):
        assert [one.ids for one in draw(network)] == expected


@pytest.mark.parametrize("words", [7, 14, 17])
def test_the_most_extreme_draws_never_pick_an_impossible_token(words):
    logits = torch.full((1, words), -1e4)
    logits[0, [2, 4, words - 2]] = 0
    draws = np.array([0, 0.5, 1 - 2**-24], dtype=np.float32)
    assert choice.choose(logits, np.zeros(3, dtype=np.int64), draws, 1, 0)[0][:, 0].tolist() == [
        words - 2,
        4,
        2,
    ]


def test_the_batch_size_changes_no_sample():
    model = random_model("llama")
    assert [one.ids for one in draw(model)] == [one.ids for one in draw(model, batch_size=3)]


@pytest.mark.parametrize("top_p", [1.0, 0.7])
def test_pairs_of_tokens_follow_the_models_distribution(top_p):
    model = random_model("llama", vocab_size=8).eval()

    def chances(*ids):
        probs = plain_log_probs(model, (3, *ids), (0,))[0].exp().detach()
        above = (probs[None] * (probs[None] > probs[:, None])).sum(1)
        return probs * (above < top_p) / probs[above < top_p].sum()

    expected = torch.stack([chances()[first] * chances(first) for first in range(8)])
    samples = draw(model, [(3,)] * 20_000, max_new_tokens=2, stop_ids=[], top_p=top_p, batch_size=20_000)
    seen = torch.tensor([8 * one.ids[0] + one.ids[1] for one in samples]).bincount(minlength=64).view(8, 8)
    assert (seen / 20_000 - expected).abs().max() < 0.01
    assert seen[expected == 0].sum() == 0


def test_temperature_0_is_greedy():
    model = random_model("llama")
    (one,) = draw(model, PROMPTS[:1], temperature=0, stop_ids=[])
    assert list(one.ids) == plain_log_probs(model, PROMPTS[0], one.ids).argmax(1).tolist()


def test_prompts_are_read_once_and_finished_rows_are_dropped():
    model, shapes = random_model("llama"), []
    network = Network(model)
    model.get_input_embeddings().register_forward_hook(lambda module, ids, _: shapes.append(ids[0].shape))
    samples = draw(network)
    assert shapes[0] == (1, 7 + 1 + 3 + 1)
    for position, shape in enumerate(shapes[1:], start=1):
        going = {
            (p, one.ids[:position])
            for p, one in zip(PROMPTS, samples, strict=True)
            if len(one.ids) > position
        }
        assert shape == (1, len(going))
    assert shapes[-1][1] < shapes[1][1]


@pytest.mark.parametrize("temperature", [0, 0.6, 1])
@pytest.mark.parametrize("words", [5, 256, 1000])
def test_the_native_kernel_chooses_as_torch_does(words, temperature):
    reader, rng = Network(random_model("llama")).reader, np.random.default_rng(0)
    logits = torch.from_numpy(rng.normal(0, 3, (6, words)).astype(np.float32))
    logits[:, [0, -1]] = -1e4
    state, draws = rng.integers(6, size=200), rng.random(200, np.float32)
    draws[:2] = 0, np.nextafter(np.float32(1), 0)
    (ours, measures), (theirs, expected) = (
        choose(logits.clone(), state, draws, temperature, 3) for choose in (reader.choose, choice.choose)
    )
    assert reader.choose is not choice.choose and not np.isin(ours, [0, words - 1]).any()
    # At the extremes, rounding decides among the rarest tokens.
    assert (ours[2:] == theirs[2:]).all() and measures[2:] == pytest.approx(expected[2:], abs=1e-4)
    logits[0, 2] = torch.nan
    assert np.isnan(reader.choose(logits, np.zeros(1, int), draws[:1], temperature, 3)[1][0, 0])
