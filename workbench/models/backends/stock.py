"""Load a model with transformers, and give it an adapter with PEFT."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.files import atomic, cache_dir, locked
from workbench.models.network import Network
from workbench.models.sources import Source
from workbench.runs.settings import Settings


def load(source: Source, settings: Settings, *, trains: bool = True) -> tuple[Network, Any]:
    """The network, and its PEFT model if it has an adapter."""
    if "unsloth" in sys.modules:
        raise WorkbenchError(
            "Unsloth has patched transformers in this process, so backend transformers cannot run in it. "
            "Restart the kernel, or use backend unsloth with LoRA."
        )
    # Trainable weights stay fp32, where small updates do not round away; frozen ones need not.
    is_frozen = settings.lora_rank or not trains
    dtype = torch.bfloat16 if is_frozen and settings.precision == "bf16" else torch.float32
    if settings.load_in_4bit:
        from transformers import BitsAndBytesConfig

        config = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
        model = _read(
            whole_model(source), dtype, quantization_config=config, device_map={"": settings.device}
        )
        _keep_4bit_gradients(model)
    else:
        model = read_merged(source, dtype).to(settings.device).requires_grad_(not settings.lora_rank)
    adapted = add_lora(model, settings) if settings.lora_rank else None
    network = Network(
        model,
        bf16=settings.precision == "bf16",
        checkpointing=settings.gradient_checkpointing,
        fastest=settings.fastest_path,
    )
    return network, adapted


def _keep_4bit_gradients(model: Any) -> None:
    """On a CPU with bf16, bitsandbytes would switch to a kernel that passes no gradient back."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def whole_model(source: Source) -> Path:
    """A folder that needs no adapter, for loaders that cannot merge one. It is made once, in the cache."""
    if source.base is None:
        return source.folder
    folder = cache_dir() / f"merged-{source.identity[:16]}"
    with locked(folder.with_suffix(".lock"), "merging this adapter"):
        if not folder.exists():
            with atomic(folder) as scratch:
                read_merged(source, torch.float32).save_pretrained(scratch)
                load_tokenizer(source).save_pretrained(scratch)
    return folder


def load_tokenizer(source: Source) -> Any:
    from transformers import AutoTokenizer

    if not any(source.folder.glob("tokenizer*")):
        if source.base is None:
            raise WorkbenchError(f"{source.folder} holds no tokenizer. Save one beside the weights.")
        return load_tokenizer(source.base)
    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)


def stop_ids(source: Source) -> list[int | list[int] | None]:
    """From the model's folder, since a back end may rebuild the model without its generation config."""
    if source.base is not None:
        return stop_ids(source.base)
    files = filter(Path.exists, (source.folder / "generation_config.json", source.folder / "config.json"))
    configs = [json.loads(file.read_bytes()) for file in files]
    return [
        part.get("eos_token_id") for config in configs for part in (config, config.get("text_config") or {})
    ]


def read_merged(source: Source, dtype: torch.dtype) -> Any:
    if source.base is None:
        return _read(source.folder, dtype)
    if run := source.run:
        model, adapted = read_checkpoint(source.base, run.weights_settings, source.folder)
        return (adapted.merge_and_unload() if adapted else model).to(dtype)
    from peft import PeftModel

    # Merged, so that switching off the run's own adapter gives this model and not its base.
    return PeftModel.from_pretrained(read_merged(source.base, dtype), source.folder).merge_and_unload()


def read_checkpoint(start: Source, settings: Settings, checkpoint: Path | None) -> tuple[Any, Any]:
    """A run's model in fp32, and its PEFT model if it has an adapter."""
    with torch.random.fork_rng(devices=[]):
        model = read_merged(start, torch.float32).requires_grad_(not settings.lora_rank)
        adapted = add_lora(model, settings) if settings.lora_rank else None
    if checkpoint is not None:
        put_weights(model, load_file(checkpoint / "weights.safetensors"), checkpoint)
    return model, adapted


@torch.no_grad()
def put_weights(model: Any, stored: Mapping[str, Tensor], folder: Path) -> None:
    """Give the model's trainable weights the values that a run `stored` in `folder`."""
    own = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in fitted(stored, own, folder).items():
        own[name].copy_(weight)


def fitted(stored: Mapping[str, Tensor], own: Mapping[str, Tensor], folder: Path) -> dict[str, Tensor]:
    """Values for the trainable weights `own` that make the very model which `stored` made on any back end.

    Unsloth adapts fewer modules of some architectures, and loads others inside their multimodal wrapper.
    """
    names = {name.replace("language_model.", ""): name for name in own}
    found = {names.get(name.replace("language_model.", "")): weight for name, weight in stored.items()}
    misfit = any(name is None or weight.shape != own[name].shape for name, weight in found.items())
    if misfit or not found or any(".lora_" not in name for name in own.keys() - found.keys()):
        raise WorkbenchError(f"{folder} holds the weights of another model or LoRA rank.")
    # An adapter whose B is 0 changes nothing.
    return {
        name: found[name] if name in found else w.detach() * (".lora_B." not in name)
        for name, w in own.items()
    }


def _read(folder: Path, dtype: torch.dtype, **options: Any) -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise WorkbenchError(f"{folder} does not load as a causal language model: {cause}") from error
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # The default attention ignores the cap.
    return model


def add_lora(model: Any, settings: Settings) -> Any:
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(settings.seed)
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.resolved_lora_alpha,
        target_modules="all-linear",
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
    )
    return get_peft_model(model, config, autocast_adapter_dtype=True).eval()
