"""Inverse-CDF sampling, first of a block of the vocabulary and then within it."""

import numpy as np
import torch
from torch import Tensor

WORDS_PER_BLOCK = 512
# States at a time on a CPU, counted in logits, so that every pass over them stays in its cache.
LOGITS_AT_ONCE = 2**20


def choose(
    logits: Tensor, state: np.ndarray, draws: np.ndarray, temperature: float, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, a token from its state's distribution.

    Returns [rows, 1 + top] ids: that token, then the likeliest ones. And [rows, 2 + top]: their
    log-probs, then the entropy.
    """
    size = max(1, LOGITS_AT_ONCE // logits.shape[1]) if logits.is_cpu else len(logits)
    tokens, measures = np.empty((len(state), 1 + top), np.int64), np.empty((len(state), 2 + top), np.float32)
    for start in range(0, len(logits), size):
        rows = (state >= start) & (state < start + size)
        own, uniform = (
            torch.from_numpy(part).to(logits.device, non_blocking=logits.is_cuda)
            for part in (state[rows] - start, draws[rows])
        )
        part = logits[start : start + size]
        log_probs = (part if temperature in (0, 1) else part.div_(temperature)).log_softmax(1)
        probs = torch.exp(log_probs, out=part)
        chosen = _draw(probs, own, uniform) if temperature else probs.argmax(1)[own]
        ids = torch.cat([chosen[:, None], _likeliest(probs, top)[own]], 1) if top else chosen[:, None]
        measured = [log_probs[own[:, None], ids], -log_probs.mul_(probs).sum(1, keepdim=True)[own]]
        tokens[rows], measures[rows] = ids.cpu().numpy(), torch.cat(measured, 1).cpu().numpy()
    return tokens, measures


def _likeliest(probs: Tensor, count: int) -> Tensor:
    """They lie in the blocks with the highest peaks, and a block's peak costs far less than its ranking."""
    words = probs.shape[1]
    if words <= count * WORDS_PER_BLOCK:
        return probs.topk(count).indices
    whole = words - words % WORDS_PER_BLOCK
    blocks = probs[:, :whole].unflatten(1, (-1, WORDS_PER_BLOCK)).amax(2).topk(count).indices
    inside = blocks[:, :, None] * WORDS_PER_BLOCK + torch.arange(WORDS_PER_BLOCK, device=probs.device)
    rest = torch.arange(whole, words, device=probs.device).expand(len(probs), -1)
    members = torch.cat([inside.flatten(1), rest], 1)
    return members.gather(1, probs.gather(1, members).topk(count).indices)


def _draw(probs: Tensor, state: Tensor, uniform: Tensor) -> Tensor:
    # This share lies in (0, 1], so a token of probability 0 is never the first to reach it.
    share, words = 1 - uniform[:, None], probs.shape[1]
    if words <= WORDS_PER_BLOCK:
        return _reach(probs.cumsum(1).index_select(0, state), share)[0][:, 0]
    whole = words - words % WORDS_PER_BLOCK
    masses = [
        probs[:, :whole].unflatten(1, (-1, WORDS_PER_BLOCK)).sum(2),
        probs[:, whole:].sum(1, keepdim=True),
    ]
    cumulative = torch.cat(masses, 1).cumsum(1).index_select(0, state)
    block, goal = _reach(cumulative, share)
    before = cumulative.gather(1, (block - 1).clamp(min=0)) * (block > 0)
    share = (goal - before) / (cumulative.gather(1, block) - before)
    members = block * WORDS_PER_BLOCK + torch.arange(WORDS_PER_BLOCK, device=probs.device)
    inside = probs[state[:, None], members.clamp(max=words - 1)] * (members < words)
    return members.gather(1, _reach(inside.cumsum(1), share)[0])[:, 0].clamp(max=words - 1)


def _reach(cumulative: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The first column that holds `share` of each row's total, and that amount."""
    goal = share * cumulative[:, -1:]
    return torch.searchsorted(cumulative, goal).clamp(max=cumulative.shape[1] - 1), goal
