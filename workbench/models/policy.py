"""The model being trained, with LoRA or in full, and the frozen reference that it started from."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.network import Network
from workbench.models.sources import Source
from workbench.models.text import Text
from workbench.runs.settings import Settings


def resolve_hardware(settings: Settings) -> Settings:
    """Replace `auto` by this machine's device and precision."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(kind for kind in present if present[kind]) if settings.device == "auto" else settings.device
    kind, _, index = device.partition(":")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise WorkbenchError(f"The device {device} is not available here. Use device auto or cpu.")
    precision = settings.precision
    if precision == "auto":
        # A built-in model is too small to gain from bf16.
        precision = "bf16" if _has_bf16(kind) and not settings.builds_model else "fp32"
    return settings.model_copy(update={"device": device, "precision": precision})


def _has_bf16(kind: str) -> bool:
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if kind == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # Without these instructions a CPU emulates bf16, several times slower than fp32.
    return torch.cpu._is_avx512_bf16_supported()


class Policy:
    def __init__(self, source: Source, settings: Settings, instruction: str = "") -> None:
        self._source, self._settings = source, settings
        self._bf16 = settings.precision == "bf16"
        # Trainable weights stay fp32, where small updates do not round away; frozen ones need not.
        model = self._load(frozen=settings.lora_rank > 0)
        self.network = Network(model, bf16=self._bf16)
        self._adapted = _add_lora(model, settings) if settings.lora_rank else None
        self._reference: Network | None = None
        self.text = Text(
            _load_tokenizer(source),
            system_prompt=instruction if settings.system_prompt is None else settings.system_prompt,
            template_kwargs=settings.chat_template_kwargs,
            stop_ids=[model.generation_config.eos_token_id, getattr(model.config, "eos_token_id", None)],
        )

    def trainable(self) -> dict[str, Tensor]:
        return {
            name: weight for name, weight in self.network.model.named_parameters() if weight.requires_grad
        }

    @contextmanager
    def reference(self) -> Iterator[Network]:
        """The model as it was before step 1. Only full fine-tuning needs a second copy, loaded on demand."""
        if self._adapted is not None:
            with self._adapted.disable_adapter():
                yield self.network
            return
        if self._reference is None:
            with torch.random.fork_rng(devices=[]):
                self._reference = Network(self._load(frozen=False).requires_grad_(False), bf16=self._bf16)
        yield self._reference

    def _load(self, *, frozen: bool) -> Any:
        dtype = torch.bfloat16 if frozen and self._bf16 else torch.float32
        return _load_weights(self._source, dtype).to(self._settings.device).requires_grad_(not frozen)


def _load_weights(source: Source, dtype: torch.dtype) -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    if source.base is not None:
        from peft import PeftModel

        # Merged, so that switching off the run's own adapter gives this model and not its base.
        return PeftModel.from_pretrained(_load_weights(source.base, dtype), source.folder).merge_and_unload()
    try:
        return AutoModelForCausalLM.from_pretrained(
            source.folder, dtype=dtype, use_safetensors=True, trust_remote_code=False
        )
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise WorkbenchError(f"{source.folder} does not load as a causal language model: {cause}") from error


def _load_tokenizer(source: Source) -> Any:
    from transformers import AutoTokenizer

    if not any(source.folder.glob("tokenizer*")):
        if source.base is None:
            raise WorkbenchError(f"{source.folder} holds no tokenizer. Save one beside the weights.")
        return _load_tokenizer(source.base)
    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)


def _add_lora(model: Any, settings: Settings) -> Any:
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(settings.seed)
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha or 2 * settings.lora_rank,
        target_modules="all-linear",
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
    )
    return get_peft_model(model, config, autocast_adapter_dtype=True).eval()
