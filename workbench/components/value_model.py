"""A model that reads a number off any token: a critic, a reward model or a verifier."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from workbench.core.episode import Ids, Row
from workbench.models.builtin.scoring import states_before
from workbench.models.fast.reader import FastReader
from workbench.models.fast.tree import Tree
from workbench.models.hardware import memory_for
from workbench.models.host import copy_into
from workbench.models.model import Model
from workbench.models.protocols import Units, Weights

GAIN = 10


class ValueModel(Model):
    """A head of zeros on `base`'s network, with the trainable weights `body`.

    A row gets one value for each scored token, from the state just before that token. Without a `body`, the
    head is on `base` itself, whose weights then get the gradient.
    """

    def __init__(self, name: str, base: Model, body: Weights | None, heads: tuple[int, ...] = ()) -> None:
        super().__init__(name, base.host, base.text, body)
        network = self.host.network
        with torch.no_grad(), network.autocast():
            self.width = states_before(network, [Row((0,), (0,), (True,))])[0].shape[1]
        self.head = torch.zeros(self.width + 1, *heads, device=network.device, requires_grad=True)
        self.body = self._guest or {}
        # All that its optimiser steps, and a checkpoint keeps.
        self.parameters = self.body | {"value_head": self.head}

    def heads(self) -> dict[str, Tensor]:
        """Return the weights that start from nothing."""
        return {name: weight for name, weight in self.parameters.items() if name not in self.body}

    @torch.no_grad()
    def values(self, units: Units) -> Tensor:
        with memory_for("scoring"), self.running():
            return torch.cat([torch.zeros(0), *(values for _, values in self._passes(units))])

    def after(self, sequences: Sequence[Ids]) -> Tensor:
        """Return the value just after each sequence."""
        places = {ids: place for place, ids in enumerate(sorted(set(sequences)))}
        return self.values([[Row(ids, (0,), (True,))] for ids in places])[[places[ids] for ids in sequences]]

    def following(self) -> Callable[[Sequence[Ids]], Tensor]:
        """Make an `after` for sequences that grow, which reads only what is new. No weight may change."""
        network = self.host.network
        if not isinstance(network.reader, FastReader):
            return self.after
        reader = copy.copy(network.reader)
        reader.remember(True)

        @torch.no_grad()
        def after(sequences: Sequence[Ids]) -> Tensor:
            network.check_length(max(map(len, sequences)) + 1)
            tree = Tree.of(sequences)
            with memory_for("sampling"), self.running(), network.autocast():
                ends = [tree.chains[ids].path[-1] for ids in sequences]
                states = reader.prefill(tree, lambda *_: None, ends)
            with torch.autocast(network.device.type, enabled=False):
                return self._of_states(states).cpu()

        return after

    def backpropagate_values(
        self, units: Units, loss_of: Callable[[slice, Tensor], Tensor], max_norm: float
    ) -> tuple[float, float]:
        """Return the whole loss, and the gradient's norm. `loss_of` gets some units' places and values."""
        total = 0.0
        with memory_for("training"), self.learning():
            for places, values in self._passes(units):
                (loss := loss_of(places, values)).backward()
                total += loss.item()
        return total, float(torch.nn.utils.clip_grad_norm_(self.parameters.values(), max_norm or math.inf))

    def set_weights(self, weights: Weights) -> None:
        copy_into(self.parameters, weights)

    def _passes(self, units: Units) -> Iterator[tuple[slice, Tensor]]:
        for span in self.pack(units):
            yield slice(span.start, span.stop), self._read([row for index in span for row in units[index]])

    def _read(self, rows: Sequence[Row]) -> Tensor:
        with self.host.network.autocast():
            states, owners = states_before(self.host.network, rows)
        return self._of_states(states).index_select(0, owners).cpu()

    def _of_states(self, states: Tensor) -> Tensor:
        # So scaled, one step of Adam moves a value about equally in any model.
        features = torch.nn.functional.rms_norm(states.float(), states.shape[1:]) / states.shape[1]
        return GAIN * features @ self.head[1:] + self.head[0]
