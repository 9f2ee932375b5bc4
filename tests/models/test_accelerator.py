import pytest
import torch

from tests.helpers import HOME, PROCEDURES, STAGED

pytest.importorskip("triton")
from tests.models.accelerator import Accelerator, DeviceMistake
from workbench.models.fast.layers import GatedMLP

SMALL = {"steps": 2, "prompts_per_step": 4, "eval_problems": 2, "eval_samples": 2, "lora_rank": 2}
COPY_EACH_WEIGHT = ("workbench.training.encoding", "workbench.training.checkpoints")
QUICK = ("grpo", "ppo")


@pytest.fixture
def accelerator(monkeypatch):
    with Accelerator(monkeypatch) as accelerator:
        yield accelerator


@pytest.mark.parametrize(
    "method",
    [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in STAGED + PROCEDURES],
)
def test_a_method_keeps_to_its_device_and_seldom_waits_for_it(train, accelerator, method):
    run = train(method, **SMALL | HOME.get(method, {}))
    assert run.status == "finished" and accelerator.networks
    # No line waits for each row or token.
    waits = {
        place: count for place, count in accelerator.syncs.items() if not place.startswith(COPY_EACH_WEIGHT)
    }
    assert 0 < max(waits.values()) <= 4 * accelerator.passes, waits


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda weight: weight[0] + torch.ones(weight.shape[1]), "two devices"),
        (lambda weight: torch.ones(9)[weight[0].argmax(keepdim=True) % 9], "indexes the host's"),
        (lambda weight: weight.detach().numpy(), "NumPy"),
    ],
)
def test_it_catches_what_a_gpu_would(accelerator, mistake, message):
    weight = torch.nn.Linear(3, 3).to("cpu").weight
    mistake(weight.cpu())
    with pytest.raises(DeviceMistake, match=message):
        mistake(weight)


def test_it_catches_a_wait_that_no_graph_could_hold(train, accelerator, monkeypatch):
    forward = GatedMLP.forward
    monkeypatch.setattr(GatedMLP, "forward", lambda own, x: forward(own, x) if x.any() else x)
    with pytest.raises(DeviceMistake, match="inside a model's body"):
        train()
