"""Every method on a GPU. Rows own their random numbers, so a run there samples what one on the CPU does."""

import pytest

import workbench as wb
from tests.helpers import HOME, PROCEDURES, STAGED

FIRST_STEP = ["reward", "accuracy", "entropy", "loss", "grad_norm"]


@pytest.mark.parametrize("method", STAGED + PROCEDURES)
def test_a_method_begins_as_it_does_on_the_cpu(train, method):
    runs = [train(method, device=device, **HOME.get(method, {})) for device in ("cuda", "cpu")]
    assert runs[0].info["environment"]["hardware"]["gpu"] and runs[0].status == "finished"
    ours, theirs = (run.at("evaluations", 0) for run in runs)
    assert list(ours.correct) == list(theirs.correct)
    ours, theirs = (run.metrics.filter(FIRST_STEP)[:1].to_numpy(float) for run in runs)
    assert ours == pytest.approx(theirs, rel=1e-2, abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("method", STAGED)
def test_a_method_trains_an_adapter_in_bf16_and_resumes(train, method):
    settings = {"device": "cuda", "precision": "bf16", "lora_rank": 4, "gradient_checkpointing": True}
    run = wb.resume(train(method, **settings, **HOME.get(method, {})), steps=3)
    assert list(run.metrics.step) == [1, 2, 3] and not (run.metrics.logprob_gap > 0.08).any()
    assert not any("not finite" in warning for warning in run.info["warnings"])
