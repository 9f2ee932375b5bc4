"""A second set of modules over a model's own weights, with our attention and layers in place of its own.

The model itself is left as it was, so it stays the standard that the twin is checked against.
"""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from workbench.models.builtin.reader import UnsupportedError
from workbench.models.fast.attention import Rule
from workbench.models.fast.layers import GatedMLP, Linear, RMSNorm

Attend = Callable[[Tensor, Tensor, Tensor, Rule], Tensor]
_NAME = "workbench"
_LAYER_TYPES = {"full_attention", "sliding_attention"}


def twin_of(model: Any, linear: Callable[[Any], Linear] = Linear) -> Any:
    """The model's body. Call it with one row of tokens and `attend=`, which answers for every layer."""
    from transformers import AttentionInterface

    config = model.config.get_text_config()
    if not model.is_backend_compatible():
        raise UnsupportedError("its attention cannot be replaced")
    if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise UnsupportedError(f"it has {min(others)} layers")
    AttentionInterface.register(_NAME, _attention)
    return _twin(model.base_model, linear, {})


def _twin(module: Any, linear: Callable[[Any], Linear], configs: dict[int, Any]) -> nn.Module:
    from transformers.activations import ACT2FN
    from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

    if Linear.serves(module):
        return linear(module)
    if _same_code(module, LlamaRMSNorm):
        return RMSNorm(module)
    if _same_code(module, LlamaMLP) and type(module.act_fn) is type(ACT2FN["silu"]):
        layers = module.gate_proj, module.up_proj, module.down_proj
        if all(map(Linear.serves, layers)):
            return GatedMLP(*map(linear, layers))
    if hasattr(module, "base_layer") or not module._modules:
        return module
    twin = copy.copy(module)
    twin._modules = {
        name: child if child is None else _twin(child, linear, configs)
        for name, child in module._modules.items()
    }
    if hasattr(config := getattr(module, "config", None), "_attn_implementation"):
        if id(config) not in configs:
            configs[id(config)] = copy.deepcopy(config)
            configs[id(config)]._attn_implementation = _NAME
        twin.config = configs[id(config)]
    return twin


def _same_code(module: nn.Module, kind: Any) -> bool:
    """Most architectures hold a copy of Llama's code under a name of their own. Only an exact one will do."""
    code, other = getattr(type(module).forward, "__code__", None), kind.forward.__code__
    return all(
        getattr(code, part, None) == getattr(other, part) for part in ("co_code", "co_names", "co_consts")
    )


def window_of(attention: Any) -> int | None:
    kinds = getattr(attention.config, "layer_types", None)
    if kinds and kinds[attention.layer_idx] != "sliding_attention":
        return None
    return getattr(attention.config, "sliding_window", None) or None


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    window = window_of(module)
    # A short probe would not notice a window that only the model's own mask applies.
    if window != (options.get("sliding_window") or None):
        raise UnsupportedError("its sliding window is applied by a mask")
    if mask is not None or any(options.get(name) is not None for name in ("s_aux", "position_bias")):
        raise UnsupportedError("its attention has sinks or a bias")
    rule = Rule(
        module.layer_idx, options.get("scaling") or query.shape[-1] ** -0.5, options.get("softcap"), window
    )
    query, key, value = (rows.squeeze(0).transpose(0, 1) for rows in (query, key, value))
    return attend(query, key, value, rule)[None], None
