"""Give a model its LoRA adapter: a new one, or the one that a run or a PEFT folder holds."""

import json
import re
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.settings import OF_THE_ADAPTER, Settings
from workbench.models.sources import Source

# PEFT refuses their `out_proj`, which a fused kernel reads without calling it.
_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
# With any of these, PEFT's adapter is more than the settings can describe.
_BEYOND_PLAIN_LORA = (
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "lora_bias",
    "target_parameters",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
_OTHERWISE = "Without continue_adapter, it is merged into its base and a new adapter is trained."


def add_lora(model: Any, settings: Settings, *, saved_apart: bool = False) -> Any:
    """Return the PEFT model. `lora_modules_to_save` train in place, unless PEFT keeps them `saved_apart`."""
    from peft import LoraConfig, get_peft_model

    whole = modules_named(model, settings.lora_modules_to_save or [])
    excluded = [*whole, *["out_proj"] * (model.config.model_type in _MAMBAS)]
    whole_weights = {weight for module in whole.values() for weight in module.parameters()}
    if not all(weight.is_floating_point() for weight in whole_weights):
        raise WorkbenchError("lora_modules_to_save names a module in 4 bits, which cannot be trained.")
    # A head that is tied to trained embeddings is trained with them.
    sharing = [
        name for name, module in model.named_modules() if whole_weights.intersection(module.parameters(False))
    ]
    torch.manual_seed(settings.seed)
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.resolved_lora_alpha,
        use_rslora=settings.use_rslora,
        target_modules=checked_targets(model, settings) or "all-linear",
        target_parameters=None if settings.lora_targets else _experts_of(model) or None,
        exclude_modules=[*excluded, *sharing] or None,
        modules_to_save=sharing if saved_apart and sharing else None,
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
    )
    adapted = get_peft_model(model, config, autocast_adapter_dtype=True).eval()
    for weight in () if saved_apart else whole_weights:
        weight.data = weight.data.float()
        weight.requires_grad_(True)
    return adapted


def modules_named(model: Any, names: list[str]) -> dict[str, Any]:
    """Find the modules whose paths end in those names. PEFT would pass over a misspelt one."""
    modules, found = dict(model.named_modules()), dict[str, Any]()
    for name in names:
        own = {path: module for path, module in modules.items() if f".{path}".endswith(f".{name}")}
        if not own:
            weighted = (path for path, module in modules.items() if list(module.parameters(False)))
            raise unknown("module", name, {path.rpartition(".")[2] for path in weighted})
        found |= own
    return found


def checked_targets(model: Any, settings: Settings) -> list[str] | None:
    for path, module in modules_named(model, settings.lora_targets or []).items():
        is_linear = isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"
        if not is_linear or module is model.get_output_embeddings():
            raise WorkbenchError(
                f"lora_targets takes the layers' linear modules, and not {path}. "
                "lora_modules_to_save trains any module whole."
            )
    return settings.lora_targets


def _experts_of(model: Any) -> list[str]:
    """Name the weights of the model's experts, which in each layer are one stack of matrices, and no linear
    layers.
    """
    stacks = (name for name, weight in model.named_parameters() if weight.ndim == 3)
    return sorted({".".join(name.split(".")[-2:]) for name in stacks if "expert" in name or "moe" in name})


def frozen_part(start: Source, settings: Settings) -> Source:
    """Return the model beneath a run's adapter: its start, unless it goes on with the start's adapter."""
    if not settings.continue_adapter:
        return start
    assert start.base
    return frozen_part(start.base, run.weights_settings) if (run := start.run) else start.base


def shape_of_adapter(source: Source) -> dict[str, Any]:
    """Return the settings that make an adapter like the one which `source` holds."""
    if (run := source.run) and run.weights_settings.lora_rank:
        return {name: getattr(run.settings, name) for name in OF_THE_ADAPTER}
    if run or source.base is None:
        raise WorkbenchError("continue_adapter needs a model that is a LoRA run or a PEFT adapter.")
    config = json.loads((source.folder / "adapter_config.json").read_bytes())
    unusual = [name for name in _BEYOND_PLAIN_LORA if config.get(name)] + ["bias"] * (
        config.get("bias", "none") != "none"
    )
    unusual += ["peft_type"] * (config.get("peft_type") != "LORA")
    unusual += ["init_lora_weights"] * (
        config.get("init_lora_weights", True) not in (True, False, "gaussian")
    )
    if unusual:
        raise WorkbenchError(f"{source.folder} is no plain LoRA adapter: it sets {unusual[0]}. {_OTHERWISE}")
    keys = list(_peft_weights(source))
    return {
        "lora_rank": config["r"],
        "lora_alpha": float(config["lora_alpha"]),
        "use_rslora": bool(config.get("use_rslora")),
        "lora_targets": _shortest({key.partition(".lora_")[0] for key in keys if ".lora_" in key}, config),
        "lora_modules_to_save": sorted({key.rpartition(".")[0] for key in keys if ".lora_" not in key})
        or None,
    }


def _shortest(paths: set[str], config: dict[str, Any]) -> list[str]:
    """Name the adapted modules as the adapter's list does, unless something narrows that."""
    listed, is_narrowed = config.get("target_modules"), config.get("layers_to_transform") is not None
    if not isinstance(listed, list) or is_narrowed or config.get("exclude_modules"):
        return sorted(paths)
    return sorted(name for name in listed if any(f".{path}".endswith(f".{name}") for path in paths))


def adapter_weights(source: Source, model: Any) -> dict[str, Tensor]:
    """Read the adapter that `source` holds, under the names that a checkpoint of `model` has."""
    if source.run:
        return load_file(source.folder / "weights.safetensors")
    stored, first_names = _peft_weights(source), {weight: name for name, weight in model.named_parameters()}
    for name, weight in model.named_parameters(remove_duplicate=False):
        if (first := first_names[weight]) == name or not stored.keys() & {name, first}:
            continue
        if name not in stored or first not in stored or not stored.pop(name).equal(stored[first]):
            raise WorkbenchError(f"{source.folder} has untied {name} from {first}. {_OTHERWISE}")
    return stored


def _peft_weights(source: Source) -> dict[str, Tensor]:
    stored = load_file(source.folder / "adapter_model.safetensors")
    return {
        re.sub(r"(\.lora_[AB])\.", r"\1.default.", key.removeprefix("base_model.model.")): weight.float()
        for key, weight in stored.items()
    }
