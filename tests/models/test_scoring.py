import random

import pytest
import torch
import transformers

import workbench as wb
from tests.helpers import ARCHITECTURES, plain_log_probs, random_model
from workbench.models import network as network_module
from workbench.models import scoring
from workbench.models.network import Network, entropy_of
from workbench.models.scoring import Row, pack, score
from workbench.models.tree import Tree


def random_rows(longest):
    """Few distinct tokens, so that rows share prefixes and some are equal."""
    chooser = random.Random(0)
    prompts = [tuple(chooser.choices([0, 7], k=count)) for count in (1, 2, longest)]
    tails = [tuple(chooser.choices([0, 7], k=chooser.randint(1, longest))) for _ in range(12)]
    return [Row(chooser.choice(prompts), tail, tuple(i != 1 for i in range(len(tail)))) for tail in tails]


@pytest.mark.parametrize("longest", [3, 9])
@pytest.mark.parametrize("most_nodes", [0, 1000], ids=["padded", "tree"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_pitfalls_7_and_24_shared_padded_and_chunked_scores_equal_a_plain_pass(
    architecture, most_nodes, longest, monkeypatch
):
    monkeypatch.setattr(network_module, "MOST_TREE_NODES", most_nodes)
    monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 300 * 4)
    model, rows = random_model(architecture), random_rows(longest)
    scores = score(Network(model), rows, 0.7, entropy=True)

    plain = torch.cat([plain_log_probs(model, r.prompt, r.tail, 0.7)[torch.tensor(r.scored)] for r in rows])
    targets = torch.cat([torch.tensor(row.tail)[torch.tensor(row.scored)] for row in rows])
    expected = plain.gather(1, targets[:, None])[:, 0], entropy_of(plain)
    torch.testing.assert_close(tuple(scores), expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn(len(targets))
    ours, theirs = (
        torch.autograd.grad((weights * (logprob + entropy)).mean(), list(model.parameters()))
        for logprob, entropy in (scores, expected)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_pitfall_24_logits_are_made_a_chunk_at_a_time_and_not_kept(monkeypatch):
    monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 300 * 4)
    model, made, kept = random_model("llama"), [], []
    network = Network(model)
    model.lm_head.register_forward_hook(lambda module, inputs, logits: made.append(len(logits)))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t):
        score(network, random_rows(9), 1.0).logprob.sum().backward()
    assert len(made) > 2 and max(made) == 4
    assert not [shape for shape in kept if shape[-1:] == (300,)]


@pytest.mark.parametrize(("most_nodes", "read"), [(1000, [5 + 3]), (0, [5, 4 * 2])])
def test_a_prompt_is_read_once_for_its_group(most_nodes, read, monkeypatch):
    monkeypatch.setattr(network_module, "MOST_TREE_NODES", most_nodes)
    model, sizes = random_model("llama"), []
    network = Network(model)
    model.get_input_embeddings().register_forward_hook(lambda module, ids, _: sizes.append(ids[0].numel()))
    tails = [(8, 9, 1), (8, 9, 1), (8, 7, 1), (8, 1)]
    score(network, [Row((2, 3, 4, 5, 6), tail, (True,) * len(tail)) for tail in tails], 1.0)
    assert sizes == read


def test_a_node_sees_its_ancestors_and_nothing_else():
    tree = Tree.of([(1, 2, 3), (1, 4), (1, 2), (5,)])
    assert tree.tokens == [1, 2, 3, 4, 5]
    seen = [row.nonzero()[:, 0].tolist() for row in tree.visibility("cpu")]
    assert seen == [[0], [0, 1], [0, 1, 2], [0, 3], [4]]


def test_a_model_whose_logits_we_cannot_reproduce_is_refused():
    model = random_model("llama")
    model.register_forward_hook(lambda module, inputs, output: type(output)(logits=output.logits * 3))
    with pytest.raises(wb.WorkbenchError, match="LlamaForCausalLM models are not supported"):
        Network(model)
    config = transformers.MambaConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1)
    with pytest.raises(wb.WorkbenchError, match="MambaForCausalLM models are not supported"):
        Network(transformers.MambaForCausalLM(config))


def test_packing_respects_the_limit_and_never_splits_a_unit():
    def unit(*lengths):
        return [Row((1, 1), (1,) * length, (True,) * length) for length in lengths]

    spans = pack([unit(2), unit(3), unit(1), unit(9, 9), unit(1), unit(1)], token_limit=10)
    assert [list(span) for span in spans] == [[0, 1], [2], [3], [4, 5]]
