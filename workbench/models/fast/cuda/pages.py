"""Keys and values in pages, which rows share, give back when they end, and never move."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TOKENS_PER_PAGE = 8
# A slab has a page for each row, or this share of the first prompts' pages if that is more.
_SLAB_SHARE = 1 / 16


class Layout(NamedTuple):
    """What a model caches of one token."""

    layers: int
    heads: int
    head_size: int
    dtype: torch.dtype


class PagedCache:
    """It grows by a slab whenever every page is held. A running row has a slot, which is its row of `table`.

    `table` gives the place of each of a slot's tokens, as the kernels count places. Rows that only pad a
    step use the last slot, and write to `spare_place`.
    """

    def __init__(self, layout: Layout, rows: int, prompt_tokens: int, device: torch.device) -> None:
        self._layout = layout
        self._pages_per_slab = max(rows, int(_SLAB_SHARE * prompt_tokens / TOKENS_PER_PAGE))
        self.table = torch.zeros((rows + 1, 0), dtype=torch.int64, device=device)
        self.slabs: list[Tensor] = []
        # By page: the place of its first token, and how many slots hold it.
        self._page_starts, self._holders = np.zeros(0, np.int64), np.zeros(0, np.int64)
        # By slot.
        self._pages: dict[int, list[int]] = {}
        self._lengths, self._generated, self._last_page = np.zeros((3, rows), np.int64)
        self.spare_slot, (spare_page,) = rows, self._free_pages(1)
        self._holders[spare_page] = 1
        self.spare_place = int(self._page_starts[spare_page])

    def admit(self, paths: Sequence[Sequence[int]], limit: int) -> tuple[np.ndarray, Tensor]:
        """Make room for rows whose prompts are these paths through one tree, and for `limit` tokens each.

        Returns the rows' slots, and the place of each of the tree's nodes.
        """
        slots = np.setdiff1d(np.arange(self.spare_slot), list(self._pages))[: len(paths)]
        page_of, within = np.divmod(np.arange(max(path[-1] for path in paths) + 1), TOKENS_PER_PAGE)
        page_of = self._free_pages(page_of[-1] + 1)[page_of]
        places = self._page_starts[page_of] + within * self._layout.head_size
        prompts = np.zeros((len(paths), max(map(len, paths))), np.int64)
        for slot, path, prompt in zip(slots.tolist(), map(np.array, paths), prompts, strict=True):
            prompt[: len(path)] = places[path]
            self._pages[slot] = np.unique(page_of[path]).tolist()
            self._holders[self._pages[slot]] += 1
            self._lengths[slot], self._generated[slot] = len(path), 0
        if (missing := prompts.shape[1] + limit - self.table.shape[1]) > 0:
            self.table = torch.nn.functional.pad(self.table, (0, missing))
        self.table[self._on_device(slots), : prompts.shape[1]] = self._on_device(prompts)
        return slots, self._on_device(places)

    def extend(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The position and the place of one more token in each slot. The step enters it in `table`."""
        within = self._generated[slots] % TOKENS_PER_PAGE
        if len(full := slots[within == 0]):
            self._last_page[full] = pages = self._free_pages(len(full))
            self._holders[pages] = 1
            for slot, page in zip(full.tolist(), pages.tolist(), strict=True):
                self._pages[slot].append(page)
        positions = self._lengths[slots]
        self._lengths[slots] += 1
        self._generated[slots] += 1
        return positions, self._page_starts[self._last_page[slots]] + within * self._layout.head_size

    def release(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._holders[self._pages.pop(slot)] -= 1

    def _free_pages(self, count: int) -> np.ndarray:
        while len(free := np.flatnonzero(self._holders == 0)) < count:
            self._add_slab()
        return free[:count]

    def _add_slab(self) -> None:
        layers, heads, head_size, dtype = self._layout
        shape = layers, 2, heads, self._pages_per_slab * TOKENS_PER_PAGE, head_size
        self.slabs.append(slab := self.table.new_empty(shape, dtype=dtype))
        distance = (slab.data_ptr() - self.slabs[0].data_ptr()) // slab.element_size()
        starts = distance + np.arange(self._pages_per_slab) * TOKENS_PER_PAGE * head_size
        self._page_starts = np.append(self._page_starts, starts)
        self._holders = np.append(self._holders, np.zeros_like(starts))

    def _on_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.table.device)
