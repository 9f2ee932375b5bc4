"""Keys and values for decoding: one copy of each prompt's, and preallocated room for what follows it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from workbench.models.fast.attention import Rule

FIRST_CAPACITY = 256


class SharedCache:
    """Each state, a distinct sequence so far, has a slot. The slots in use are always the first ones.

    It is held in fp32, because attention scores made in bf16 are too coarse for some models.
    """

    def __init__(self, paths: Sequence[Sequence[int]], slots: int, limit: int, device: torch.device) -> None:
        self._slots, self._limit, self._device = slots, limit, device
        self._lengths = np.array([len(path) for path in paths])
        width = self._lengths.max()
        # Padded on the left, so that a sliding window is the same slice of every prompt.
        self._nodes = torch.tensor([[0] * (width - len(path)) + list(path) for path in paths], device=device)
        padding = torch.from_numpy(np.arange(width) < (width - self._lengths)[:, None]).to(device)
        self._padding = torch.zeros(padding.shape, device=device).masked_fill_(padding, -math.inf)
        # By layer, keys then values: [prompts × heads, width, size] and [slots, heads, capacity, size].
        self._prompts: dict[int, list[Tensor]] = {}
        self._own: dict[int, list[Tensor]] = {}
        self._prompt_of = np.arange(len(paths))
        self._layouts: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        self._length = 0

    def store_prompts(self, layer: int, key: Tensor, value: Tensor) -> None:
        """Keep the prompts' part of a tree's [nodes, heads, size]."""
        pair = key.float(), value.float()
        self._prompts[layer] = [rows[self._nodes].transpose(1, 2).flatten(0, 1).contiguous() for rows in pair]
        capacity = min(self._limit, FIRST_CAPACITY)
        self._own[layer] = [
            rows.new_empty(self._slots, rows.shape[1], capacity, rows.shape[2]) for rows in pair
        ]

    def branch(self, parents: np.ndarray) -> np.ndarray:
        """Make a state, one token longer, from each of the sorted `parents`. Returns the new states' slots.

        A first child stays in its parent's slot where it can, so only forks and gaps cost a copy.
        """
        count = len(parents)
        stays = (np.diff(parents, prepend=-1) > 0) & (parents < count)
        slots = parents.copy()
        if count != len(self._prompt_of) or not stays.all():
            free = np.ones(count, dtype=bool)
            free[parents[stays]] = False
            slots[~stays] = np.flatnonzero(free)
            self._copy(parents[~stays], slots[~stays])
            self._prompt_of = self._prompt_of[parents][slots.argsort()]
            self._layouts.clear()
        self._length += 1
        return slots

    @property
    def positions(self) -> np.ndarray:
        """Of each state's newest token."""
        return self._lengths[self._prompt_of] + self._length - 1

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        """Store each state's newest key and value, and attend. Tensors are [states, heads, size]."""
        count, heads, _ = key.shape
        window = rule.window or math.inf
        keys, values = (
            self._append(rule.layer, part, rows)[:, int(max(0, self._length - window)) :]
            for part, rows in enumerate((key, value))
        )
        first = int(max(0, self._nodes.shape[1] + self._length - window))
        prompt_keys, prompt_values = (rows[:, first:] for rows in self._prompts[rule.layer])
        by_prompt, by_state, padding = self._layout(heads)
        with torch.autocast(self._device.type, enabled=False):
            # The query heads that share a key head are that head's queries, and so are a prompt's states.
            query = (query.float() * rule.scale).reshape(count * heads, -1, query.shape[2])
            group, batches, width = query.shape[1], *prompt_keys.shape[:2]

            def for_prompts(rows: Tensor) -> Tensor:
                return rows.index_select(0, by_prompt).view(batches, len(by_prompt) // batches * group, -1)

            def for_states(rows: Tensor) -> Tensor:
                return rows.view(len(by_prompt), group, -1).index_select(0, by_state)

            scores = query.bmm(keys.mT)
            if width:
                scores = torch.cat([for_states(for_prompts(query).bmm(prompt_keys.mT)), scores], 2)
            if rule.cap:
                scores.div_(rule.cap).tanh_().mul_(rule.cap)
            scores[..., :width].add_(padding[..., first:])
            weights = scores.softmax(2)
            output = weights[..., width:].bmm(values)
            if width:
                output += for_states(for_prompts(weights[..., :width]).bmm(prompt_values))
        return output.view(count, -1, output.shape[2]).to(value.dtype)

    def _append(self, layer: int, part: int, rows: Tensor) -> Tensor:
        store = self._own[layer][part]
        if self._length > store.shape[2]:
            capacity = min(self._limit, 2 * store.shape[2])
            larger = store.new_empty(self._slots, store.shape[1], capacity, store.shape[3])
            larger[: len(rows), :, : store.shape[2]] = store[: len(rows)]
            store = self._own[layer][part] = larger
        store[: len(rows), :, self._length - 1] = rows
        return store.flatten(0, 1)[: len(rows) * rows.shape[1], : self._length]

    def _copy(self, sources: np.ndarray, targets: np.ndarray) -> None:
        if len(sources) and self._length:
            source, target = (torch.from_numpy(slots).to(self._device) for slots in (sources, targets))
            for pair in self._own.values():
                for store in pair:
                    used = store[:, :, : self._length]
                    used.index_copy_(0, target, used.index_select(0, source))

    def _layout(self, heads: int) -> tuple[Tensor, Tensor, Tensor]:
        """Indices from [state, head] to [prompt, head, member] and back, and each state's padding mask."""
        if heads not in self._layouts:
            prompts, order = self._prompt_of, self._prompt_of.argsort(kind="stable")
            member = np.empty_like(prompts)
            member[order] = np.arange(len(prompts)) - np.searchsorted(prompts[order], prompts[order])
            members = member.max() + 1
            by_state = ((prompts[:, None] * heads + np.arange(heads)) * members + member[:, None]).ravel()
            by_prompt = np.zeros(len(self._lengths) * heads * members, dtype=np.int64)
            by_prompt[by_state] = np.arange(len(by_state))
            there, back, rows = (
                torch.from_numpy(index).to(self._device)
                for index in (by_prompt, by_state, prompts.repeat(heads))
            )
            self._layouts[heads] = there, back, self._padding.index_select(0, rows)[:, None]
        return self._layouts[heads]
