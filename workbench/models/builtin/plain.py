"""The plain path: a model's own forward pass on ordinary padded rows."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.builtin.reader import Decoder, Scores
from workbench.models.fast.choice import choose
from workbench.models.fast.head import Head, scores_of

# editable: finished rows leave the cache. fixed: they stay. none: each token reads its row again.
Caching = Literal["editable", "fixed", "none"]


class PlainReader:
    """With a `head`, states are the body's output. Without, they are the model's whole logits."""

    choose = staticmethod(choose)

    def __init__(self, model: Any, head: Head | None, caching: Caching) -> None:
        self.model, self.head, self.caching = model, head, caching
        self.body = model
        accepted = inspect.signature(model.forward).parameters
        self.last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        # Transformers has renamed it.
        self.cache_name = "cache" if "cache" in accepted else "past_key_values"

    def states(self, ids: Tensor) -> Tensor:
        return (self.model.base_model if self.head else self.model)(input_ids=ids, use_cache=False)[0]

    def read(self, sequences: Sequence[Ids]) -> tuple[Tensor, list[range]]:
        # Padding on the right needs no mask: nothing before it can see it.
        width = max(map(len, sequences))
        ids = torch.tensor([row + (0,) * (width - len(row)) for row in sequences], device=self.model.device)
        places = [range(index * width, index * width + len(row)) for index, row in enumerate(sequences)]
        return self.states(ids).flatten(0, 1), places

    def score(
        self, states: Tensor, state: Tensor, target: Tensor, temperature: float, entropy: bool
    ) -> Scores:
        if self.head:
            return self.head.score(states, state, target, temperature, entropy)
        return scores_of(states.float() / temperature, state, target, entropy)

    def logits(self, states: Tensor) -> Tensor:
        return self.head.logits(states) if self.head else states.float()

    def remember(self, on: bool) -> None:
        """Do nothing: a model's own cache cannot take rows of unlike lengths further, so each turn is read
        afresh.
        """

    @contextmanager
    def decoding(self, prompts: Sequence[Ids], limit: int) -> Iterator[Decoder]:
        yield (_Rereading if self.caching == "none" else _Cached)(self, prompts)


class _Cached:
    def __init__(self, reader: PlainReader, prompts: Sequence[Ids]) -> None:
        self._reader, self._cache, self.state = reader, None, np.arange(len(prompts))
        width, device = max(map(len, prompts)), reader.model.device
        padding = [width - len(prompt) for prompt in prompts]
        self._mask = (torch.arange(width) >= torch.tensor(padding)[:, None]).long().to(device)
        self._forward(torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts]))

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        ids = np.zeros((len(self._mask), 1), dtype=np.int64)
        ids[self.state, 0] = tokens
        self.state = self.state[going]
        if self._reader.caching == "editable" and not going.all():
            kept = torch.from_numpy(self.state).to(self._mask.device)
            self._cache.reorder_cache(kept)  # type: ignore[attr-defined]
            ids, self._mask, self.state = ids[self.state], self._mask[kept], np.arange(len(kept))
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._forward(torch.from_numpy(ids))

    def _forward(self, ids: Tensor) -> None:
        output = self._reader.model(
            input_ids=ids.to(self._mask.device),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(1)[:, -ids.shape[1] :] - 1).clamp(min=0),
            use_cache=True,
            return_dict=True,  # Unsloth's decoding step returns a tuple otherwise.
            **self._reader.last_only | {self._reader.cache_name: self._cache},
        )
        self._cache = getattr(output, self._reader.cache_name)
        self.logits = output.logits[:, -1].to(torch.float32, copy=True)


class _Rereading:
    def __init__(self, reader: PlainReader, prompts: Sequence[Ids]) -> None:
        self._reader = reader
        self._forward(prompts)

    def advance(self, going: np.ndarray, tokens: np.ndarray) -> None:
        rows = zip(self._rows, tokens.tolist(), going, strict=True)
        self._forward([(*row, token) for row, token, goes in rows if goes])

    def _forward(self, rows: Sequence[Ids]) -> None:
        model, options = self._reader.model, {"use_cache": False, **self._reader.last_only}
        self._rows, self.state = rows, np.arange(len(rows))
        outputs = (model(input_ids=torch.tensor([row], device=model.device), **options) for row in rows)
        self.logits = torch.stack([output.logits[0, -1].to(torch.float32, copy=True) for output in outputs])
