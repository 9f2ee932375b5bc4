"""Keys and values of the last prompts, so that an episode's next turn reads only what is new."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.models.fast.tree import Tree, shared_length


class Prefilled:
    """A tree of prompts, with each layer's keys and values. It takes over those that an `earlier` one has."""

    def __init__(self, tree: Tree, earlier: "Prefilled | None", device: torch.device) -> None:
        self.layers: dict[int, list[Tensor]] = {}
        self._earlier, self._prompts = earlier, list(tree.chains)
        source, chains = np.full(len(tree.tokens), -1), {}
        for prompt, chain in tree.chains.items():
            # The last token is always read, since its state gives the logits.
            path = earlier.path_towards(prompt)[: len(prompt) - 1] if earlier else []
            source[chain.path[chain.shared : len(path)]] = path[chain.shared :]
            chains[prompt] = chain._replace(known=len(path))
        self.tree, self.unread = replace(tree, chains=chains), np.flatnonzero(source < 0)
        self._source, self._unread = (
            torch.from_numpy(array).to(device) for array in (source.clip(0), self.unread)
        )

    def path_towards(self, prompt: Ids) -> list[int]:
        """The nodes of the longest beginning of `prompt` that is here. The prompts are in order."""
        place, found = bisect_left(self._prompts, prompt), list[int]()
        for near in self._prompts[max(place - 1, 0) : place + 1]:
            length = len(near) if prompt[: len(near)] == near else shared_length(near, prompt)
            found = max(found, self.tree.chains[near].path[:length], key=len)
        return found

    def known(self, layer: int) -> list[Tensor]:
        """Take over a layer's keys and values, if there are any. The unread nodes' rows are left to fill."""
        earlier = self._earlier.layers.pop(layer) if self._earlier else []
        return [rows.index_select(0, self._source) for rows in earlier]

    def completed(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """From the unread nodes' rows, every node's. The other nodes' queries are blank."""
        whole = [query, key, value]
        if self._earlier:
            blank = query.new_zeros(len(self._source), *query.shape[1:])
            whole = [
                rows.index_copy_(0, self._unread, new)
                for rows, new in zip((blank, *self.known(layer)), whole, strict=True)
            ]
        self.layers[layer] = whole[1:]
        return whole

    def of_unread(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self._unread) if self._earlier else rows

    def finish(self) -> None:
        self._earlier = None
