"""The CUDA decoder on a CPU: its kernels in Triton's interpreter, and a traced graph in place of CUDA's."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.helpers import FAST, python, random_model, with_adapter
from tests.models.test_sampling import assert_samples_equal_a_plain_pass, draw
from workbench.models.builtin import network as networks
from workbench.models.builtin.network import Network
from workbench.models.builtin.sampling import sample
from workbench.models.protocols import Request

pytest.importorskip("triton")
from workbench.models.fast.cuda import kernels, pages, reader

PROMPTS = [(3, 4, 5, 6, 7, 8, 9)] * 2 + [(9,), (3, 4), (0, 2, 0)]


class TracedGraphs:
    """As in a CUDA graph, only the operations and the tensors that they met are replayed, and no Python."""

    def __init__(self, device):
        self.captures = 0

    def warm_up(self, step):
        step()

    def capture(self, step):
        self.captures += 1
        # Tracing raises at any operation that hands a value to the host.
        return make_fx(lambda: step())()


@pytest.fixture
def paged(monkeypatch):
    def paged(model, captured=False, **options):
        candidates = {"native": [lambda: reader.PagedReader(model, captured=captured)], "fast": []}
        with monkeypatch.context() as patch:
            patch.setattr(networks, "_tuned_candidates", lambda model: candidates)
            return Network(model, **options)

    monkeypatch.setattr(reader, "Graphs", TracedGraphs)
    monkeypatch.setattr(reader, "FEWEST_ROWS", 1)
    monkeypatch.setattr(pages, "TOKENS_PER_PAGE", 3)
    return paged


@pytest.mark.slow
@pytest.mark.parametrize("architecture", FAST)
def test_replayed_steps_equal_a_plain_pass(paged, architecture):
    dense = architecture != "qwen3_moe"
    # Triton's interpreter is slow, so only those whose layers differ have two.
    layers = 2 if architecture in ("gemma2", "gemma3_text", "qwen2") else 1
    model = random_model(
        architecture, **{"n_layer" if architecture == "gpt2" else "num_hidden_layers": layers}
    )
    network = paged(with_adapter(model) if dense else model, captured=dense)
    assert network.path == "native", network.ruled_out
    assert_samples_equal_a_plain_pass(network, PROMPTS)
    assert not dense or network.reader.graphs.captures > 1


@pytest.mark.slow
def test_refilled_rows_draw_what_they_would_alone(paged, monkeypatch):
    model, waves, admit = random_model("llama", num_hidden_layers=1), [], reader.PagedDecoder.admit
    network = paged(model, captured=True)
    monkeypatch.setattr(reader.PagedDecoder, "admit", lambda *given: waves.append(given) or admit(*given))
    # The longest comes late, so that the table of places is replaced under a captured graph.
    prompts = [*PROMPTS, *PROMPTS, tuple(range(50, 70)), (9,)]
    refilled, expected = draw(network, prompts, batch_size=4), draw(model, prompts)
    assert [one.ids for one in refilled] == [one.ids for one in expected]
    for one, other in zip(refilled, expected, strict=True):
        assert one.logprob == pytest.approx(other.logprob, abs=1e-4)
    assert len({id(decoder) for decoder, _ in waves}) < len(waves) - 2


@pytest.mark.slow
def test_remembered_prefixes_and_new_weights_reach_the_step(paged):
    network = paged(with_adapter(random_model("llama", num_hidden_layers=1)), captured=True)
    network.reader.remember(True)
    samples = assert_samples_equal_a_plain_pass(network, PROMPTS)
    assert_samples_equal_a_plain_pass(
        network, [(*p, *one.ids) for p, one in zip(PROMPTS, samples, strict=True)]
    )
    network.reader.remember(False)
    with torch.no_grad():
        for weight in network.model.parameters():
            weight.mul_(1.5 if weight.requires_grad else 1)
    assert_samples_equal_a_plain_pass(network, PROMPTS)


@pytest.mark.slow
def test_two_decoders_of_one_network_do_not_disturb_each_other(paged):
    network = paged(model := random_model("llama", num_hidden_layers=1), captured=True)
    request = Request(PROMPTS, np.random.default_rng(0).random((len(PROMPTS), 5), np.float32), [])
    blended, alone = (
        sample([(network, 0.25), (network, 0.75)], request, 8),
        sample([(Network(model), 1)], request, 8),
    )
    assert [one.ids for one in blended] == [one.ids for one in alone]


def test_a_step_that_keeps_a_value_from_its_capture_is_ruled_out(paged, monkeypatch):
    def capture(self, step):
        inputs = step.func.inputs.clone()
        return lambda: (step.func.inputs.copy_(inputs), step())

    monkeypatch.setattr(TracedGraphs, "capture", capture)
    monkeypatch.setattr(reader, "FEWEST_ROWS", 16)
    network = paged(random_model("llama", num_hidden_layers=1), captured=True)
    assert network.path == "plain" and "log-probs differ" in network.ruled_out["native"]


@pytest.mark.parametrize(("window", "cap", "size"), [(0, 0.0, 16), (70, 0.0, 24), (0, 2.0, 10)])
def test_a_context_in_many_parts_and_slabs_gives_plain_attention(window, cap, size):
    torch.manual_seed(0)
    lengths, layout = [1, 65, 500], pages.Layout(2, 2, size, torch.float32)
    cache = pages.PagedCache(layout, 3, 0, torch.device("cpu"))
    paths = [list(range(length)) for length in lengths]
    slots, places = cache.admit(paths, 0)
    query, (key, value) = torch.randn(3, 6, size), torch.randn(2, 500, 2, size)
    for slab in cache.slabs:
        slab.fill_(torch.nan)
    by_place = {int(place): node for node, place in enumerate(places)}
    for slab in cache.slabs:
        first = (slab.data_ptr() - cache.slabs[0].data_ptr()) // 4
        for token in range(slab.shape[3]):
            if (node := by_place.get(first + token * size)) is not None:
                slab[1, :, :, token] = torch.stack([key[node], value[node]])
    rows = torch.from_numpy(slots), torch.tensor(lengths) - 1
    found = kernels.attend(query, cache.slabs[0][1], cache.table, *rows, 0.3, cap, window)
    assert len(cache.slabs) > 10
    for own, length, output in zip(query, lengths, found, strict=True):
        keys, values = (one[:length][-window:].repeat_interleave(3, 1) for one in (key, value))
        scores = 0.3 * torch.einsum("hd,thd->ht", own, keys)
        weights = (cap * (scores / cap).tanh() if cap else scores).softmax(1)
        torch.testing.assert_close(output, torch.einsum("ht,thd->hd", weights, values))


def test_the_cache_holds_little_more_than_the_live_tokens_and_none_is_overwritten():
    rng, rows, prompt_length = np.random.default_rng(0), 32, 90
    cache = pages.PagedCache(
        pages.Layout(1, 1, 4, torch.bfloat16), rows, 4 * prompt_length, torch.device("cpu")
    )
    first_slab, running, most_live = cache.slabs[0], {}, 0
    for wave in range(1500):
        if len(running) <= rows - 8:
            slots, places = cache.admit([list(range(prompt_length))] * 8, 600)
            assert not running.keys() & set(slots) and not set(places.tolist()) & live_places(running)
            running |= {slot: (places.tolist(), int(rng.integers(50, 600))) for slot in slots}
        before = live_places(running) if wave % 50 == 0 else set()
        positions, places = cache.extend(slots := np.array(list(running)))
        assert len(set(places.tolist()) - before - {cache.spare_place}) == len(slots)
        for slot, position, place in zip(slots, positions, places.tolist(), strict=True):
            own, room = running[slot]
            assert position == len(own)
            running[slot] = [*own, place], room - 1
        most_live = max(most_live, len(live_places(running)))
        cache.release(ended := np.array([slot for slot in slots if not running[slot][1]]))
        running = {slot: row for slot, row in running.items() if slot not in ended}
    assert cache.slabs[0] is first_slab
    assert most_live < sum(slab.shape[3] for slab in cache.slabs) < 1.2 * most_live


def live_places(running):
    return set().union(*(places for places, _ in running.values()))


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from workbench.models.fast.cuda import kernels

kinds = dict.fromkeys(["query", "cache", "key", "value", "output"], "*bf16") | {"scale": "fp32"}
kinds |= dict.fromkeys(["table", "slots", "positions", "places"], "*i64")
kinds |= dict.fromkeys(["means", "log_masses"], "*fp32")
sizes = dict(CAP=50.0, GROUP=6, PADDED_GROUP=16, SIZE=128, PADDED_SIZE=128, ALIGNMENT=8, BLOCK=64)
sizes |= dict(HEADS=2, MOST_PARTS=16)
for kernel in (kernels._store, kernels._attend_to_part, kernels._join_parts):
    signature = {name: "constexpr" if name in sizes else kinds.get(name, "i32") for name in kernel.arg_names}
    constants = {name: sizes[name] for name in sizes if name in signature}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    for capability in (80, 90):
        print("mma" in triton.compile(source, GPUTarget("cuda", capability, 32)).asm["ptx"])
"""


@pytest.mark.slow
def test_the_kernels_compile_for_an_a100_and_an_h100(tmp_path):
    done = python("-c", COMPILE, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    assert done.stdout.split()[2:4] == ["True"] * 2 and done.returncode == 0, done.stderr
