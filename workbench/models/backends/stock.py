"""Load a model with transformers, and give it an adapter with PEFT."""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, cache_dir, locked
from workbench.core.settings import Settings
from workbench.models.backends.adapters import adapter_weights, add_lora, frozen_part
from workbench.models.backends.folders import read_model, stored_dtype, with_adapter_merged
from workbench.models.backends.rounding import carried_over, dithered
from workbench.models.builtin.network import Network
from workbench.models.sources import Source, refuse_merging_4bit
from workbench.runs.run import precision_of


def load(source: Source, settings: Settings, *, trains: bool = True) -> tuple[Network, Any]:
    """Load the network, and return it with its PEFT model if it has an adapter."""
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
        whole = replace(source, folder=whole_model(source, settings))
        model = read_model(whole, dtype, quantization_config=config, device_map={"": settings.device})
        _keep_4bit_gradients(model)
    else:
        model = _read_for_bf16(source, dtype) if settings.precision == "bf16" else read_merged(source)
        model.to(settings.device).requires_grad_(not settings.lora_rank)
    adapted = add_lora(model, settings) if settings.lora_rank else None
    network = Network(
        model,
        bf16=settings.precision == "bf16",
        checkpointing=settings.gradient_checkpointing,
        fastest=settings.fastest_path,
    )
    return network, adapted


def _keep_4bit_gradients(model: Any) -> None:
    """Keep bitsandbytes from switching, on a CPU with bf16, to a kernel that passes no gradient back."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def whole_model(source: Source, settings: Settings) -> Path:
    """Give other loaders a folder that needs no adapter and no rounding. It is made once, in the cache."""
    bf16 = settings.precision == "bf16" and not settings.load_in_4bit
    if source.base is None and (not bf16 or stored_dtype(source.folder) == torch.bfloat16):
        return source.folder
    folder = cache_dir() / f"whole-{'bf16' if bf16 else 'fp32'}-{source.identity[:16]}"
    with locked(folder.with_suffix(".lock"), "preparing this model"):
        if not folder.exists():
            with atomic(folder) as scratch:
                (_read_for_bf16(source, torch.bfloat16) if bf16 else read_merged(source)).save_pretrained(
                    scratch
                )
                load_tokenizer(source).save_pretrained(scratch)
    return folder


def _read_for_bf16(source: Source, dtype: torch.dtype) -> Any:
    """Read a model whose matrices hold only values that bf16 has, even where they are kept in fp32 to be
    trained.
    """
    if source.base is None and (stored := stored_dtype(source.folder)) == torch.bfloat16:
        return read_model(source, dtype)
    model = read_merged(source) if source.base else read_model(source, stored)
    precise = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    for name, weight in model.named_parameters():
        if not any(part in name for part in precise):
            weight.data = (dithered(weight.data) if weight.ndim > 1 else weight.data).to(dtype)
    model.config.dtype = model.config.get_text_config().dtype = dtype
    return model


def load_tokenizer(source: Source) -> Any:
    from transformers import AutoTokenizer

    if not any(source.folder.glob("tokenizer*")):
        if source.base is None:
            raise WorkbenchError(f"{source.folder} holds no tokenizer. Save one beside the weights.")
        return load_tokenizer(source.base)
    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=source.is_trusted)


def stop_ids(source: Source) -> list[int | list[int] | None]:
    """Read the stop tokens from the model's folder, since a back end may rebuild it without its generation
    config.
    """
    files = filter(Path.exists, (source.folder / "generation_config.json", source.folder / "config.json"))
    configs = [json.loads(file.read_bytes()) for file in files]
    own = [
        part.get("eos_token_id") for config in configs for part in (config, config.get("text_config") or {})
    ]
    return own + (stop_ids(source.base) if source.base else [])


def read_merged(source: Source) -> Any:
    """Read a model in fp32 with its adapters merged, so that switching off a run's own gives this model and
    not its base.
    """
    if source.base is None:
        return read_model(source, torch.float32)
    if run := source.run:
        refuse_merging_4bit(run)
        model, adapted = read_checkpoint(source.base, run.weights_settings, source.folder)
        return adapted.merge_and_unload() if adapted else model
    return with_adapter_merged(read_merged(source.base), source.folder)


def read_checkpoint(start: Source, settings: Settings, checkpoint: Path | None) -> tuple[Any, Any]:
    """Return a run's model in fp32, and its PEFT model if it has an adapter."""
    with torch.random.fork_rng(devices=[]):
        model = read_merged(frozen_part(start, settings)).requires_grad_(not settings.lora_rank)
        adapted = add_lora(model, settings) if settings.lora_rank else None
    if checkpoint is not None:
        put_weights(model, load_file(checkpoint / "weights.safetensors"), checkpoint)
    elif settings.continue_adapter:
        put_weights(model, adapter_weights(start, model), start.folder)
    return model, adapted


@torch.no_grad()
def put_weights(model: Any, stored: Mapping[str, Tensor], folder: Path) -> None:
    """Give the model's trainable weights the values that a run `stored` in `folder`."""
    own = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in fitted(stored, own, folder, "fp32").items():
        own[name].copy_(weight)


def fitted(
    stored: Mapping[str, Tensor], own: Mapping[str, Tensor], folder: Path, precision: str
) -> dict[str, Tensor]:
    """Return values for the trainable weights `own` that make the very model which `stored` made on any back
    end.

    Unsloth adapts fewer modules of some architectures, and loads others inside their multimodal wrapper.
    """
    names = {name.replace("language_model.", ""): name for name in own}
    found = {names.get(name.replace("language_model.", "")): weight for name, weight in stored.items()}
    misfit = any(name is None or weight.shape != own[name].shape for name, weight in found.items())
    if misfit or not found or any(".lora_" not in name for name in own.keys() - found.keys()):
        raise WorkbenchError(f"{folder} holds the weights of another model or LoRA rank.")
    if not any(".lora_" in name for name in own):
        trained_in = precision_of(folder) or precision
        return {name: carried_over(found[name], trained_in, precision) for name in own}
    # An adapter whose B is 0 changes nothing.
    return {
        name: found[name] if name in found else w.detach() * (".lora_B." not in name)
        for name, w in own.items()
    }
