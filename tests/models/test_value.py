import pytest
import torch

from tests.helpers import start
from workbench.components.value_model import ValueModel


@pytest.mark.parametrize("path", ["native", "fast"])
def test_growing_sequences_get_the_same_values_from_only_their_new_tokens(path):
    policy, read = start(lora_rank=2, fastest_path=path).models.policy, []
    torch.manual_seed(0)
    model = ValueModel(
        "critic", policy, {name: 0.1 * torch.randn_like(w) for name, w in policy.weights.items()}
    )
    model.head.data.normal_()
    following, rows = model.following(), [(3, 4, 5, 6), (3, 4, 7)]
    embedding = policy.host.network.model.get_input_embeddings()
    embedding.register_forward_hook(lambda module, ids, _: read.append(ids[0].numel()))
    for step in range(3):
        candidates = [(*row, token) for row in rows for token in (8, 9, 10)]
        found, count = following(candidates), read[-1]
        torch.testing.assert_close(found, model.after(candidates), rtol=1e-4, atol=1e-4)
        assert found.std() > 0.1 and count == len(candidates) + (0 if step else 5)
        rows = candidates[step::3]
