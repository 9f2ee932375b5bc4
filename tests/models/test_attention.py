import weakref

import pytest
import torch

import workbench as wb
from tests.helpers import ARCHITECTURES, random_model
from workbench.components.attention import attention_layers, visit_attention
from workbench.models.builtin.network import Network

SEQUENCES = [tuple(range(5, 16)), (7, 8, 9)]


@pytest.mark.parametrize("architecture", sorted(ARCHITECTURES.keys() - {"mamba"}))
def test_maps_equal_those_of_transformers_and_the_model_is_left_as_it_was(architecture):
    network, seen = Network(random_model(architecture)), {0: [], 1: []}
    usual, layers = network.model.config._attn_implementation, range(len(attention_layers(network)))
    visit_attention(network, SEQUENCES, layers, lambda index, maps: seen[index].append(maps.clone()))
    assert network.model.config._attn_implementation == usual
    eager = random_model(architecture, attn_implementation="eager")
    for index, ids in enumerate(SEQUENCES):
        expected = eager(torch.tensor([ids]), output_attentions=True, use_cache=False).attentions
        torch.testing.assert_close(seen[index], [maps[0] for maps in expected if maps is not None])


def test_one_layers_maps_are_freed_before_the_next_and_the_pass_ends_at_the_last_that_is_wanted():
    network, made, alive = Network(random_model("llama", num_hidden_layers=6)), [], []
    for module in attention_layers(network):
        module.register_forward_hook(lambda _module, _inputs, output: made.append(weakref.ref(output[1])))
    visit_attention(
        network, SEQUENCES[:1], [1, 2, 3], lambda *_: alive.append(sum(one() is not None for one in made))
    )
    assert alive == [1, 1, 1] and len(made) == 4


def test_a_model_without_attention_is_refused():
    with pytest.raises(wb.WorkbenchError, match="no attention layers"):
        attention_layers(Network(random_model("mamba")))
