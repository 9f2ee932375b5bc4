"""Read a model's folder, or an adapter's onto a model. Every stored weight is used, or none is."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from workbench.core.errors import WorkbenchError
from workbench.models.hardware import is_out_of_memory
from workbench.models.sources import BRINGS_CODE, Source

_IN_A_LAYER = re.compile(r"(.*?\.)\d+\..*(?:weight|proj\.bias)")
# A module's path in an adapter's key, and what follows it.
_ADAPTED = re.compile(r"(.+?)((?:\.base_layer)*\.(?:lora_|ia3_|token_adapter|weight$|bias$).*)")
_WRAPPERS = ("base_model", "model", "language_model")


def read_model(source: Source, dtype: torch.dtype, **options: Any) -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    folder = source.folder
    options |= {"use_safetensors": True, "trust_remote_code": source.is_trusted, "output_loading_info": True}
    try:
        model, found = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, ignore_mismatched_sizes=True, **options
        )
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error) and not source.is_trusted:
            raise WorkbenchError(
                f"{folder} {BRINGS_CODE} If you trust that, set trust_remote_code."
            ) from None
        cause = str(error).splitlines()[0]
        raise WorkbenchError(f"{folder} does not load as a causal language model: {cause}") from error
    stacks = {layer[1] for layer in map(_IN_A_LAYER.fullmatch, model.state_dict()) if layer}
    # Outside the layers a checkpoint may hold what no language model reads, such as a value head.
    unused = [
        key
        for key in found["unexpected_keys"]
        if (layer := _IN_A_LAYER.fullmatch(key)) and layer[1] in stacks
    ]
    _refuse_misfits(
        folder, model, found["missing_keys"], unused, [key for key, *_ in found["mismatched_keys"]]
    )
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # The default attention ignores the cap.
    return model


def stored_dtype(folder: Path) -> torch.dtype:
    """Return the type of a folder's largest weight. Quantised weights count as bf16."""
    with safe_open(
        min(folder.glob("model*.safetensors"), default=folder / "model.safetensors"), "pt"
    ) as file:
        slices = [file.get_slice(name) for name in file.keys()]  # noqa: SIM118 (it is no dict)
        largest = max(slices, key=lambda part: torch.Size(part.get_shape()).numel())
        return {"F32": torch.float32, "F16": torch.float16}.get(largest.get_dtype(), torch.bfloat16)


@torch.no_grad()
def with_adapter_merged(model: Any, folder: Path) -> Any:
    """Return the model, in fp32, with the PEFT adapter in `folder` as part of its weights."""
    from peft import PeftConfig, get_peft_model, set_peft_model_state_dict

    try:
        config, stored = PeftConfig.from_pretrained(folder), load_file(folder / "adapter_model.safetensors")
        config.inference_mode, config.base_model_name_or_path = True, model.name_or_path
        stored = _renamed(stored, model, config)
        with torch.random.fork_rng(devices=[]):
            _resize_vocabulary(model, stored)
            adapted = get_peft_model(model, config).eval()
        found = set_peft_model_state_dict(adapted, stored)
        missing = [key for key in found.missing_keys if ".default" in key and "lora_" in key]
        # PEFT stores a resized module a second time, under its wrapper's names.
        unused = [
            key for key in found.unexpected_keys if not re.search("modules_to_save|original_module", key)
        ]
        _refuse_misfits(folder, model, missing, unused, [])
        probe = torch.arange(len(model.get_input_embeddings().weight)).flip(0)[None, :8]
        unmerged = adapted(input_ids=probe).logits.log_softmax(-1)
        merged = _merged_apart(adapted)
    except Exception as error:  # PEFT raises all kinds for an adapter that does not suit a model.
        if isinstance(error, WorkbenchError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())
        raise WorkbenchError(f"The adapter {folder} cannot be merged into its base: {cause:.300}") from error
    if not torch.allclose(merged(input_ids=probe).logits.log_softmax(-1), unmerged, atol=0.02):
        raise WorkbenchError(f"Merging the adapter {folder} would change its log-probs. Give a whole model.")
    return merged


def _refuse_misfits(folder: Path, model: Any, missing: Any, unused: Any, misshapen: Any) -> None:
    faults = {"it lacks": missing, "nothing takes its": unused, "another shape is needed for": misshapen}
    said = [
        f"{fault} {min(keys)}" + f" and {len(keys) - 1} more" * (len(keys) > 1)
        for fault, keys in faults.items()
        if keys
    ]
    if said:
        raise WorkbenchError(
            f"The weights in {folder} do not match {type(model).__name__}: {'; '.join(said)}."
        )


def _renamed(stored: dict[str, Tensor], model: Any, config: Any) -> dict[str, Tensor]:
    """Rename an adapter's weights to this model's.

    One from another class, such as a multimodal one, has other wrappers.
    """

    def bare(path: str) -> str:
        return ".".join(part for part in path.split(".") if part not in _WRAPPERS)

    own = {bare(name): name for name, _ in model.named_modules(remove_duplicate=False)}
    keys = {key: found for key in stored if (found := _ADAPTED.fullmatch(key))}
    names = {
        key: f"base_model.model.{own[bare(found[1])]}{found[2]}"
        for key, found in keys.items()
        if bare(found[1]) in own
    }
    if all(old == new for old, new in names.items()):
        return stored
    adapted = {own[bare(keys[key][1])] for key in names if re.match(r"\.(lora|ia3)_", keys[key][2])}
    linear = {name for name in adapted if hasattr(model.get_submodule(name), "weight")}
    config.target_modules, config.exclude_modules, config.layers_to_transform = linear, None, None
    config.layers_pattern = None
    for pattern in (getattr(config, name, None) or {} for name in ("rank_pattern", "alpha_pattern")):
        pattern |= {own[bare(path)]: value for path, value in pattern.items() if bare(path) in own}
    # No text passes through what is left out here: the towers for images and sound.
    has_towers = any("language_model" in key for key in stored)
    return {
        names.get(key, key): weight
        for key, weight in stored.items()
        if key in names or "language_model" in key or not has_towers
    }


def _resize_vocabulary(model: Any, stored: dict[str, Tensor]) -> None:
    """Resize the embeddings to those of an adapter that added tokens."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    names = "|".join(
        re.escape(name) for name, module in model.named_modules() if any(module is end for end in ends)
    )
    whole = re.compile(rf"base_model\.model\.(?:{names})(?:\.token_adapter)?(?:\.base_layer)?\.weight")
    for words in {len(weight) for key, weight in stored.items() if whole.fullmatch(key)}:
        model.resize_token_embeddings(words, mean_resizing=False)


def _merged_apart(adapted: Any) -> Any:
    """Merge the adapter, after untying the head, since merging into a tied one would change the embeddings
    too.
    """
    model = adapted.get_base_model()
    if not getattr(
        model.config,
        "tie_word_embeddings",
        getattr(model.config.get_text_config(), "tie_word_embeddings", False),
    ):
        return adapted.merge_and_unload()
    for module in model.get_output_embeddings().modules():
        if isinstance(weight := module._parameters.get("weight"), Tensor):
            module.weight = torch.nn.Parameter(weight.clone())
    model = adapted.merge_and_unload()
    embeddings, head = model.get_input_embeddings(), model.get_output_embeddings()
    is_tied = head.weight.equal(embeddings.weight)
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = is_tied
    if is_tied:
        head.weight = embeddings.weight
    return model
