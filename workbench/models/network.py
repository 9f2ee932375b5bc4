"""A causal model split into its body and its output head, so that logits exist only where they are needed."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.attention import use_grouped_decoding
from workbench.models.tree import Ids, Tree

# A tree's attention is dense, so beyond this many nodes it costs more than sharing saves.
MOST_TREE_NODES = 1536
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


@dataclass
class Prefix:
    """What a batch of rows has read so far, left-padded."""

    cache: Any
    mask: Tensor

    def keep(self, rows: Tensor) -> None:
        """Reorder, repeat or drop rows. Gradients flow back to the rows that were copied."""
        self.cache.reorder_cache(rows)
        self.mask = self.mask[rows]


class Network:
    def __init__(self, model: Any, *, bf16: bool = False) -> None:
        # Always in eval mode: dropout would make sampler, policy and reference disagree.
        self.model = model.eval()
        use_grouped_decoding(model)
        self.bf16 = bf16
        self.device: torch.device = model.device
        self._body = model.base_model
        self._head = model.get_output_embeddings()
        self._config = model.config.get_text_config()
        self.vocabulary_size: int = self._head.weight.shape[0]
        self.positions: int | None = getattr(self._config, "max_position_embeddings", None)
        self._reads_trees = False
        self._verify()

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def prefill(self, prompts: Sequence[Ids]) -> tuple[Tensor, Prefix]:
        """Read distinct prompts. Returns each one's last hidden state, and their prefix."""
        width = max(map(len, prompts))
        ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=self.device)
        padding = torch.tensor([width - len(prompt) for prompt in prompts], device=self.device)
        mask = torch.arange(width, device=self.device) >= padding[:, None]
        prefix = Prefix(cache=None, mask=mask[:, :0])
        return self.extend(prefix, ids, mask)[:, -1], prefix

    def extend(self, prefix: Prefix, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        """Read `ids` after `prefix`, which grows. Returns their hidden states."""
        mask = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask
        prefix.mask = torch.cat([prefix.mask, mask], dim=1)
        positions = (prefix.mask.cumsum(1)[:, -ids.shape[1] :] - 1).clamp(min=0)
        output = self._body(
            input_ids=ids,
            attention_mask=prefix.mask,
            position_ids=positions,
            past_key_values=prefix.cache,
            use_cache=True,
        )
        prefix.cache = output.past_key_values
        return output.last_hidden_state

    def can_read(self, tree: Tree) -> bool:
        def limit(*names: str) -> float:
            return min(getattr(self._config, name, None) or math.inf for name in names)

        # One mask serves every layer, so it must be one that no local attention would narrow.
        deepest = limit("sliding_window", "attention_chunk_size")
        # Some models apply a mask of their own, by place in the input rather than by position.
        largest = min(MOST_TREE_NODES, limit("window_size", "max_position_embeddings"))
        return self._reads_trees and max(tree.depths) < deepest and len(tree.tokens) <= largest

    def read(self, tree: Tree) -> Tensor:
        """Each node's hidden state, with its ancestors as its context."""
        dtype = self._head.weight.dtype
        blocked = ~tree.visibility(self.device) * torch.tensor(torch.finfo(dtype).min, dtype=dtype)
        output = self._body(
            input_ids=torch.tensor([tree.tokens], device=self.device),
            position_ids=torch.tensor([tree.depths], device=self.device),
            attention_mask=blocked[None, None],
            use_cache=False,
        )
        return output.last_hidden_state[0]

    def log_softmax(self, hidden: Tensor, temperature: float) -> Tensor:
        """Log-probs of the whole vocabulary, in fp32 whatever the model's precision."""
        logits = self._head(hidden).float()
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        scale = (getattr(self._config, "logit_scale", 1) or 1) / getattr(self._config, "logits_scaling", 1)
        if scale != temperature:
            logits = logits * (scale / temperature)
        return logits.log_softmax(-1)

    @torch.no_grad()
    def _verify(self) -> None:
        """Hold both ways of reading to the model's own forward pass. Only trees are optional."""
        probe, other = (2, 3, 4, 5), (1, 6, 6, 6, 6, 6)
        ids = torch.tensor([probe], device=self.device)
        expected = self.model(ids).logits[0, -1].float().log_softmax(-1)

        def agrees(hidden: Tensor) -> bool:
            actual = self.log_softmax(hidden, 1.0)
            if self.model.dtype == torch.float32:
                return bool((actual - expected).abs().mean() < 1e-3)
            # bf16 rounds unlikely tokens' logits coarsely, so only probability that moves is counted.
            return bool((actual.exp() - expected.exp()).abs().sum() < 0.5)

        refusal = f"{type(self.model).__name__} models are not supported"
        try:
            _, prefix = self.prefill([other, probe[:2]])
            prefix.keep(torch.tensor([1], device=self.device))
            padded = self.extend(prefix, ids[:, 2:])[0, -1]
        except (AttributeError, TypeError) as error:
            raise WorkbenchError(
                f"{refusal}: they cannot continue from a shared prompt ({error})."
            ) from error
        if not agrees(padded):
            raise WorkbenchError(
                f"{refusal}: their logits differ when a prompt is padded and shared. "
                "If precision is bf16, try fp32."
            )
        layers = set(getattr(self._config, "layer_types", None) or ())
        with suppress(RuntimeError, ValueError):  # As from models that derive positions from a 2D mask.
            self._reads_trees = layers <= _ATTENTION_LAYERS and agrees(self.read(Tree.of([other, probe]))[-1])


def distinct_prompts(prompts: Sequence[Ids], device: torch.device) -> tuple[list[Ids], Tensor]:
    """Each prompt once, and every entry's index among those."""
    index = {prompt: place for place, prompt in enumerate(dict.fromkeys(prompts))}
    return list(index), torch.tensor([index[prompt] for prompt in prompts], device=device)


def entropy_of(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)
