"""Decoding attention that does not copy the cache once per query head, as the stock one does under a mask."""

from typing import Any

import torch
from torch import Tensor

_NAME = "workbench_sdpa"


def use_grouped_decoding(model: Any) -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    rows, heads, length, width = query.shape
    per_head = options.get("position_bias") is not None or (
        attention_mask is not None and attention_mask.shape[1] > 1
    )
    if length > 1 or per_head:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # The heads that share a key head become that head's queries.
    grouped = query.reshape(rows, key.shape[1], -1, width)
    output = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attn_mask=attention_mask, scale=options.get("scaling")
    )
    return output.reshape(rows, 1, heads, -1), None
