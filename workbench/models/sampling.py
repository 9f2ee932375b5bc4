"""Sample continuations: rows share one state until they differ, and finished rows leave the batch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.network import Ids, Network, distinct_prompts


@dataclass(frozen=True)
class Sample:
    """Sampled ids, the stop token included. Log-probs and entropies are after temperature, before top-p."""

    ids: Ids
    logprob: tuple[float, ...]
    entropy: tuple[float, ...]
    finished: bool


@torch.no_grad()
def sample(
    network: Network,
    prompts: Sequence[Ids],
    *,
    max_new_tokens: int,
    stop_ids: Collection[int],
    rng: np.random.Generator,
    temperature: float = 1.0,
    top_p: float = 1.0,
    batch_size: int = 256,
) -> list[Sample]:
    """One sample per entry of `prompts`. Temperature 0 is greedy. No `generation_config` plays a part."""
    samples: list[Sample] = []
    stops = torch.tensor(sorted(stop_ids), dtype=torch.long, device=network.device)
    with network.autocast():
        for start in range(0, len(prompts), batch_size):
            rows = prompts[start : start + batch_size]
            # Each row owns its random numbers, so neither the batch size nor its neighbours change it.
            draws = torch.from_numpy(rng.random((len(rows), max_new_tokens), dtype=np.float32))
            samples += _decode(network, rows, draws.to(network.device), stops, temperature, top_p)
    return samples


def _decode(
    network: Network, prompts: Sequence[Ids], draws: Tensor, stops: Tensor, temperature: float, top_p: float
) -> list[Sample]:
    count, limit = draws.shape
    ids = torch.zeros_like(draws, dtype=torch.long)
    logprob, entropy = torch.zeros_like(draws), torch.zeros_like(draws)
    lengths = torch.zeros(count, dtype=torch.long, device=draws.device)
    running = torch.arange(count, device=draws.device)
    distinct, state = distinct_prompts(prompts, draws.device)
    hidden, prefix = network.prefill(distinct)
    for position in range(limit):
        log_probs = network.log_softmax(hidden, temperature or 1.0)
        probs = log_probs.exp()
        chosen = (
            _pick(probs, state, draws[running, position], top_p) if temperature else probs.argmax(-1)[state]
        )
        ids[running, position] = chosen
        logprob[running, position] = log_probs[state, chosen]
        entropy[running, position] = -(probs * log_probs).sum(-1)[state]
        lengths[running] += 1
        going = ~torch.isin(chosen, stops)
        running = running[going]
        if len(running) == 0 or position == limit - 1:
            break
        branches, state = (state * probs.shape[1] + chosen)[going].unique(return_inverse=True)
        parents = branches // probs.shape[1]
        if not parents.equal(torch.arange(len(probs), device=parents.device)):
            prefix.keep(parents)
        hidden = network.extend(prefix, branches[:, None] % probs.shape[1])[:, 0]
    if not logprob.isfinite().all():
        raise WorkbenchError(
            "The model's log-probs are not finite. Lower learning_rate, or use precision fp32."
        )
    stop_ids = set(stops.tolist())
    columns = zip(ids.tolist(), logprob.tolist(), entropy.tolist(), lengths.tolist(), strict=True)
    return [Sample(tuple(i[:n]), tuple(p[:n]), tuple(h[:n]), i[n - 1] in stop_ids) for i, p, h, n in columns]


def _pick(probs: Tensor, state: Tensor, draws: Tensor, top_p: float) -> Tensor:
    """Inverse-CDF sampling of one token per row, from the distribution of its state."""
    if top_p < 1:
        ranked, order = probs.sort(-1, descending=True)
        probs = probs.scatter(1, order, ranked * (ranked.cumsum(-1) - ranked < top_p))
    cumulative = probs.cumsum(-1)[state]
    # 1 - draw lies in (0, 1], so a token of probability 0 is never the first to reach it.
    chosen = torch.searchsorted(cumulative, ((1 - draws) * cumulative[:, -1])[:, None])
    return chosen[:, 0].clamp(max=probs.shape[1] - 1)
