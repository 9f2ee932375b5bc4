import os

import pytest
import torch

import workbench as wb
from tests.helpers import random_model, workbench
from workbench.cli import doctor
from workbench.launch import plan
from workbench.launch.request import resolve
from workbench.launch.settings import resolve_settings
from workbench.models import hardware, host
from workbench.models.builtin import sampling
from workbench.models.hardware import resolve_hardware


def resolved(**given):
    settings = resolve_hardware(resolve_settings({"preset": "small"} | given))
    return settings.backend, settings.sampler


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(hardware, "has_bf16", lambda kind: True)


@pytest.mark.parametrize(
    ("given", "command"),
    [
        ({"backend": "unsloth"}, "pip install 'rl-workbench[unsloth]'"),
        ({"sampler": "vllm"}, "pip install 'rl-workbench[vllm]'"),
        ({"load_in_4bit": True}, "pip install 'rl-workbench[4bit]'"),
        ({"preset": "gpu", "sampler": "vllm"}, "make setup-gpu"),
    ],
)
def test_a_missing_back_end_is_an_error_that_names_the_install_command(given, command, monkeypatch):
    monkeypatch.setattr(hardware, "installed", lambda package: False)
    with pytest.raises(wb.WorkbenchError, match="not installed") as refusal:
        resolved(**given)
    assert command in str(refusal.value)


def test_auto_takes_them_for_lora_on_a_gpu_only(two_gpus, monkeypatch):
    monkeypatch.setattr(hardware, "installed", lambda package: True)
    assert resolved() == resolved(preset="gpu") == resolved(devices=2) == ("unsloth", "vllm")
    assert resolved(precision="fp32") == resolved(temperature=3) == ("unsloth", "builtin")
    for given in ({"device": "cpu"}, {"device": "cuda:1"}, {"lora_rank": 0}, {"model": "tiny"}):
        assert resolved(**given) == ("transformers", "builtin")
    monkeypatch.setattr(hardware, "installed", lambda package: package == "vllm")
    assert resolved() == ("transformers", "vllm")


@pytest.mark.parametrize(
    "method", ["attention_rhythm", "implicit_vs_explicit_rm", "long_to_short", "mixing_po", "peo", "reta"]
)
def test_a_method_that_unsloth_cannot_serve_never_gets_it(method, two_gpus, monkeypatch, model_copy):
    monkeypatch.setattr(hardware, "installed", lambda package: True)
    monkeypatch.setattr(plan, "versions", lambda *packages: {})
    given = {"preset": "gpu", "model": model_copy, "task": "sums"}
    chosen = plan.make_plan(*resolve(method, given)).settings
    assert (chosen.backend, chosen.sampler) == ("transformers", "vllm")
    with pytest.raises(wb.WorkbenchError, match=f"{method} needs transformers' own model"):
        plan.make_plan(*resolve(method, given | {"backend": "unsloth"}))


def test_more_devices_than_there_are_is_refused(two_gpus):
    with pytest.raises(wb.WorkbenchError, match="devices is 2, but from cuda:1 on there are only 1"):
        resolved(device="cuda:1", devices=2)


def test_the_run_records_its_path_and_why(train, model_copy, capsys):
    assert train().info["engine"] == {
        "backend": "transformers",
        "sampler": "builtin",
        "path": "native",
        "ruled_out": {},
    }
    random_model("bloom", vocab_size=287).save_pretrained(model_copy)
    run = train(model=model_copy)
    assert run.info["engine"]["path"] == "plain" and run.metrics.logprob_gap.max() < 1e-4
    assert "plain path: its attention cannot be replaced" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "function", "message"),
    [
        (sampling, "_decode", "while sampling. Lower sample_batch_size"),
        (host, "score", "while scoring. Lower micro_batch_tokens"),
    ],
)
def test_running_out_of_memory_names_the_settings_to_lower(train, monkeypatch, module, function, message):
    monkeypatch.setattr(module, function, lambda *_, **__: torch.empty(2**58))
    with pytest.raises(wb.WorkbenchError, match=message):
        train()


def test_so_does_a_gpus_running_out_in_the_backward_pass(train):
    def hungry(batch):
        raise torch.OutOfMemoryError("CUDA")

    with pytest.raises(
        wb.WorkbenchError, match=r"while training.* micro_batch_tokens.* gradient_checkpointing"
    ):
        train(wb.method("grpo").replace(objective=hungry))


@pytest.mark.slow
def test_doctor_names_what_is_missing_and_what_conflicts(vllm):
    lines = dict(line.split(maxsplit=1) for line in workbench("doctor").stdout.splitlines())
    assert (
        lines["torch"].startswith(torch.__version__)
        and "pip install 'rl-workbench[unsloth]'" in lines["unsloth"]
    )
    assert lines["vllm"].startswith("0.33.0")
    assert ("needs torch==2.14.0" in lines["vllm"]) == (torch.__version__ != "2.14.0")


def test_doctor_explains_a_driver_that_is_too_old(two_gpus, monkeypatch, tmp_path):
    def too_old(index):
        raise RuntimeError("The NVIDIA driver on your system is too old.")

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 550.54.15\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_properties", too_old)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    finding = dict(doctor.examine())["cuda"]
    assert "The driver is 550.54.15" in finding and "CUDA 13.0, which needs driver 580 or later" in finding
