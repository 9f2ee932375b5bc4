"""A causal model split into its body and its output head, so that logits exist only where they are needed."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.errors import WorkbenchError

Ids = tuple[int, ...]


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
        self.bf16 = bf16
        self.device: torch.device = model.device
        self._body = model.base_model
        self._head = model.get_output_embeddings()
        self._config = model.config.get_text_config()
        self.vocabulary_size: int = self._head.weight.shape[0]
        self.positions: int | None = getattr(self._config, "max_position_embeddings", None)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def prefill(self, prompts: Sequence[Ids]) -> tuple[Tensor, Prefix]:
        """Read each distinct prompt once. Returns every row's last hidden state, and its prefix."""
        distinct = {prompt: index for index, prompt in enumerate(dict.fromkeys(prompts))}
        width = max(map(len, distinct))
        ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in distinct], device=self.device)
        padding = torch.tensor([width - len(prompt) for prompt in distinct], device=self.device)
        mask = torch.arange(width, device=self.device) >= padding[:, None]
        prefix = Prefix(cache=None, mask=mask[:, :0])
        hidden = self.extend(prefix, ids, mask)[:, -1]
        rows = torch.tensor([distinct[prompt] for prompt in prompts], device=self.device)
        prefix.keep(rows)
        return hidden.index_select(0, rows), prefix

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
    def verify(self) -> None:
        """Refuse an architecture whose own forward pass this split does not reproduce."""
        ids = torch.arange(1, 7, device=self.device)[None]
        refusal = f"{type(self.model).__name__} models are not supported"
        expected = self.model(ids).logits[0, -1].float().log_softmax(-1)
        try:
            _, prefix = self.prefill([(1, 2, 3, 4), (5,) * 6])
            actual = self.log_softmax(self.extend(prefix, ids[:, 4:].expand(2, -1))[0, -1], 1.0)
        except (AttributeError, TypeError) as error:
            raise WorkbenchError(
                f"{refusal}: they cannot continue from a shared prompt ({error})."
            ) from error
        rounding = 1e-2 if self.model.dtype == torch.float32 else 0.3
        if (expected - actual).abs().mean() > rounding:
            raise WorkbenchError(f"{refusal}: their logits differ when a prompt is padded and shared.")


def entropy_of(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)
