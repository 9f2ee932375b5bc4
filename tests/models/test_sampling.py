import numpy as np
import pytest
import torch

from tests.helpers import ARCHITECTURES, plain_log_probs, random_model
from workbench.models.network import Network, entropy_of
from workbench.models.sampling import sample

PROMPTS = [(3, 4, 5, 6, 7, 8, 9)] * 5 + [(9,)] * 5 + [(0, 2, 0)]


def draw(model, prompts=PROMPTS, **options):
    defaults = {"max_new_tokens": 9, "stop_ids": range(60), "rng": np.random.default_rng(0)}
    return sample(model if isinstance(model, Network) else Network(model), prompts, **defaults | options)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_log_probs_and_entropies_equal_a_plain_pass(architecture):
    model = random_model(architecture)
    samples = draw(model, temperature=0.6)
    assert len({len(one.ids) for one in samples}) > 2
    for prompt, one in zip(PROMPTS, samples, strict=True):
        plain = plain_log_probs(model, prompt, one.ids, 0.6).detach()
        assert one.logprob == pytest.approx(plain[range(len(one.ids)), list(one.ids)].tolist(), abs=1e-4)
        assert one.entropy == pytest.approx(entropy_of(plain).tolist(), abs=1e-4)
        assert all(token >= 60 for token in one.ids[:-1]) and one.finished == (one.ids[-1] < 60)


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
    assert shapes[0] == (3, 7)
    for position, shape in enumerate(shapes[1:], start=1):
        going = {
            (p, one.ids[:position])
            for p, one in zip(PROMPTS, samples, strict=True)
            if len(one.ids) > position
        }
        assert shape == (len(going), 1)
    assert shapes[-1][0] < shapes[1][0]
