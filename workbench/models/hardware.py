"""Settle `auto` for this machine, refuse what it cannot run, and explain running out of memory."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from workbench.core.errors import WorkbenchError, installing
from workbench.core.settings import Settings
from workbench.runs.lineage import is_built_in

INSTALL = {
    "unsloth": installing("unsloth"),
    "vllm": installing("vllm"),
    "bitsandbytes": installing("4bit"),
    "vllm_bnb_plugin": "pip install vllm-bnb-plugin",
}
VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_VLLM_TEMPERATURES = (0.01, 2.0)
_TO_SAVE_MEMORY = {
    "loading": "Set lora_rank above 0 or load_in_4bit, choose a smaller model, or change vllm_memory_share",
    "sampling": "Lower sample_batch_size or max_new_tokens; with vLLM, change vllm_memory_share",
    "scoring": "Lower micro_batch_tokens or max_new_tokens",
    "training": (
        "Lower micro_batch_tokens or max_new_tokens, or set gradient_checkpointing, lora_rank above 0 or "
        "load_in_4bit; with vLLM, set vllm_sleep or lower vllm_memory_share"
    ),
}
# Only CUDA's allocator has an exception of its own. These are the CPU's, MPS's, cuBLAS's and vLLM's words.
_NO_MEMORY = ("allocate memory", "out of memory", "alloc_failed", "bad_alloc", "gpu_memory_utilization")


def installed(package: str) -> bool:
    return sys.modules.get(package) is not None or find_spec(package) is not None


def resolve_hardware(settings: Settings) -> Settings:
    """Replace each `auto` by this machine's choice."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(kind for kind in present if present[kind]) if settings.device == "auto" else settings.device
    kind, _, index = device.partition(":")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise WorkbenchError(f"The device {device} is not available here. Use device auto or cpu.")
    precision = settings.precision
    if precision == "auto":
        # A built-in model is too small to gain from bf16.
        precision = "bf16" if has_bf16(kind) and not is_built_in(settings) else "fp32"
    settings = settings.model_copy(update={"device": device, "precision": precision})
    for name, package, otherwise in (("backend", "unsloth", "transformers"), ("sampler", "vllm", "builtin")):
        if getattr(settings, name) == "auto":
            wanted = settings.model_copy(update={name: package})
            suits = kind == "cuda" and settings.lora_rank and not is_built_in(settings)
            settings = (
                wanted
                if suits and not _obstacle(package, wanted)
                else settings.model_copy(update={name: otherwise})
            )
    for name in ("unsloth", "vllm"):
        if name in (settings.backend, settings.sampler) and (obstacle := _obstacle(name, settings)):
            raise WorkbenchError(obstacle)
    if settings.load_in_4bit and not settings.lora_rank:
        raise WorkbenchError("4-bit weights cannot be trained. With load_in_4bit, set lora_rank above 0.")
    if settings.load_in_4bit and not installed("bitsandbytes"):
        raise WorkbenchError(_missing("load_in_4bit", "bitsandbytes"))
    if settings.optimizer == "adamw_8bit" and not installed("bitsandbytes"):
        raise WorkbenchError(_missing("optimizer adamw_8bit", "bitsandbytes"))
    most = {"cuda": torch.cuda.device_count() - int(index or 0), "mps": 1}.get(kind)
    if most is not None and settings.devices > most:
        raise WorkbenchError(f"devices is {settings.devices}, but from {device} on there are only {most}.")
    return settings


def _obstacle(package: str, settings: Settings) -> str | None:
    asked, instead = ("sampler vllm", "the built-in sampler (sampler builtin)")
    if package == "unsloth":
        asked, instead = ("backend unsloth", "backend transformers")
    if package == "unsloth" and not settings.lora_rank:
        return f"{asked} serves LoRA runs only. For full fine-tuning (lora_rank 0), use {instead}."
    if settings.lora_modules_to_save:
        return f"{asked} serves adapters alone, without lora_modules_to_save. Use {instead}."
    if not installed(package):
        return _missing(asked, package)
    if settings.device not in ("cpu", "cuda", "cuda:0"):
        return f"{asked} runs on the first visible GPU. Choose that with CUDA_VISIBLE_DEVICES, not device."
    if package == "unsloth":
        return None
    if settings.lora_rank and settings.device != "cpu" and settings.precision != "bf16":
        return f"vLLM's LoRA kernels do not take fp32. Use precision bf16, or {instead}."
    if settings.load_in_4bit and settings.backend != "unsloth":
        return f"vLLM samples 4-bit weights only where it shares them. Use backend unsloth, or {instead}."
    if settings.load_in_4bit and not installed("vllm_bnb_plugin"):
        return _missing("load_in_4bit with sampler vllm", "vllm_bnb_plugin")
    if settings.lora_rank > VLLM_RANKS[-1]:
        return f"vLLM serves a lora_rank of at most {VLLM_RANKS[-1]}. Use {instead}."
    return vllm_refuses([settings.temperature, settings.eval_temperature])


def vllm_refuses(temperatures: Iterable[float]) -> str | None:
    lowest, highest = _VLLM_TEMPERATURES
    for temperature in temperatures:
        if temperature and not lowest <= temperature <= highest:
            return f"vLLM takes a temperature from {lowest} to {highest}. Use sampler builtin."
    return None


def _missing(asked: str, package: str) -> str:
    everything = ", or `make setup-gpu`" if package in ("unsloth", "vllm") else ""
    return f"{asked} needs {package}, which is not installed. Run `{INSTALL[package]}`{everything}."


def has_bf16(kind: str) -> bool:
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if kind == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # Without these instructions a CPU emulates bf16, several times slower than fp32.
    return torch.cpu._is_avx512_bf16_supported()


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, WorkbenchError):
        return False
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error).lower() for words in _NO_MEMORY
    )


@contextmanager
def memory_for(activity: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise WorkbenchError(f"Out of memory while {activity}. {_TO_SAVE_MEMORY[activity]}.") from error
