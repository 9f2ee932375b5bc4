"""Between fp32 and bf16, without losing what fine-tuning has changed."""

import torch
from torch import Tensor

_AT_ONCE = 2**22
_GOLDEN_RATIO = 2_654_435_769  # Of 2³², so that its multiples spread evenly.


def dithered(weight: Tensor) -> Tensor:
    """Round to bf16, such that each entry of a matrix goes up as often as it lies towards the value above.

    Fine-tuning moves most weights by under half a step of bf16, so the nearest value would be the old one
    again. This keeps the change on average, and adds noise of the size of any other rounding to bf16. The
    offsets follow from an entry's place alone, so every machine gives the same.
    """
    if weight.ndim < 2 or weight.dtype == torch.bfloat16:
        return weight.bfloat16()
    rounded = torch.empty(weight.numel(), dtype=torch.bfloat16, device=weight.device)
    for number, part in enumerate(weight.detach().reshape(-1).split(_AT_ONCE)):
        places = torch.arange(len(part), device=weight.device) + number * _AT_ONCE
        offsets = (places * _GOLDEN_RATIO >> 16 & 0xFFFF).int()
        upper_half = (part.float().view(torch.int32) + offsets) >> 16
        rounded[number * _AT_ONCE :][: len(part)] = upper_half.short().view(torch.bfloat16)
    return rounded.view(weight.shape)


def carried_over(weight: Tensor, trained_in: str, used_in: str) -> Tensor:
    """Convert a whole model's trainable weight, such that it acts in one precision as it did in the other."""
    if trained_in == used_in or weight.ndim < 2:
        return weight
    # Under bf16 the run multiplied by the nearest value, whatever more its fp32 copy held.
    return (weight.bfloat16() if trained_in == "bf16" else dithered(weight)).float()
