"""Sample from only the likeliest tokens, and give log-probs of that same distribution in training.

The sampler notes each token's `support`: how many tokens it was drawn among. A later pass normalises over as
many: the token itself and the likeliest others. Under the sampler's weights those are the very same tokens.
"""

import math

import torch
from torch import Tensor

from workbench.models.protocols import Request

# How far a token that is left out lies below the likeliest. −inf would make entropies NaN.
_LEFT_OUT = 1e4


def least_kept(logits: Tensor, request: Request) -> Tensor:
    """Return [rows, 1]: the lowest logit that `min_p`, then `top_k`, then `top_p` keep, as in vLLM."""
    top = logits.amax(1, keepdim=True)
    least = top + request.temperature * math.log(request.min_p) if request.min_p else top - math.inf
    if not request.top_k and request.top_p == 1:
        return least
    ranked = logits.topk(min(request.top_k or logits.shape[1], logits.shape[1])).values
    kept = ranked >= least
    if request.top_p < 1:
        probs = (ranked / request.temperature).masked_fill(~kept, -math.inf).softmax(1)
        kept &= probs.cumsum(1) - probs < request.top_p
    return ranked.gather(1, kept.sum(1, keepdim=True).clamp(min=1) - 1)


def truncate(logits: Tensor, request: Request) -> tuple[Tensor, Tensor, Tensor]:
    """Return logits under which no other token is drawn, with each row's support and whole entropy."""
    log_probs, kept = (logits / request.temperature).log_softmax(1), logits >= least_kept(logits, request)
    floor = logits.amax(1, keepdim=True) - _LEFT_OUT * request.temperature
    return logits.where(kept, floor), kept.sum(1), -(log_probs.exp() * log_probs).sum(1)


def log_mass(log_probs: Tensor, target: Tensor, support: Tensor) -> Tensor:
    """Return the log of the probability in each token's support. A support of 0 is the whole vocabulary."""
    others = log_probs.scatter(1, target[:, None], -math.inf).topk(max(int(support.max()) - 1, 0)).values
    beyond = torch.arange(others.shape[1], device=others.device) >= support[:, None] - 1
    members = torch.cat([log_probs.gather(1, target[:, None]), others.masked_fill(beyond, -math.inf)], 1)
    return members.logsumexp(1).where(support > 0, 0)
