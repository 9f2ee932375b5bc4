"""A second model that reads a number off any token: other trainable weights, and a head."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from workbench.models.fast.reader import FastReader
from workbench.models.fast.tree import Tree
from workbench.models.hardware import memory_for
from workbench.models.policy import Policy
from workbench.models.reader import Ids
from workbench.models.scoring import Row, states_before

Units = Sequence[Sequence[Row]]
GAIN = 10


class ValueModel:
    """It starts from `body`, with a head of zeros. Its passes borrow the policy's network.

    A row gets one value for each scored token, from the state just before that token. With an empty `body`
    the head is on the policy itself, whose weights then keep their gradient.
    """

    def __init__(self, policy: Policy, body: dict[str, Tensor], heads: tuple[int, ...] = ()) -> None:
        self._policy, self.body = policy, body
        with torch.no_grad(), policy.network.autocast():
            width = states_before(policy.network, [Row((0,), (0,), (True,))])[0].shape[1]
        self.head = torch.zeros(width + 1, *heads, device=policy.network.device, requires_grad=True)
        self.weights = body | {"value_head": self.head}

    def optimizer(self) -> torch.optim.Optimizer:
        """The head is its last group."""
        head = [weight for name, weight in self.weights.items() if name not in self.body]
        return torch.optim.AdamW([{"params": [*self.body.values()]}, {"params": head}], fused=True)

    @torch.no_grad()
    def values(self, units: Units) -> Tensor:
        with memory_for("scoring"), self._in_place():
            return torch.cat([torch.zeros(0), *(values for _, values in self._passes(units))])

    def after(self, sequences: Sequence[Ids]) -> Tensor:
        """The value just after each sequence."""
        places = {ids: place for place, ids in enumerate(sorted(set(sequences)))}
        return self.values([[Row(ids, (0,), (True,))] for ids in places])[[places[ids] for ids in sequences]]

    def following(self) -> Callable[[Sequence[Ids]], Tensor]:
        """`after`, for sequences that grow: each call reads only what is new. No weight may change."""
        network = self._policy.network
        if not isinstance(network.reader, FastReader):
            return self.after
        reader = copy.copy(network.reader)
        reader.remember(True)

        @torch.no_grad()
        def after(sequences: Sequence[Ids]) -> Tensor:
            network.check_length(max(map(len, sequences)) + 1)
            tree = Tree.of(sequences)
            with memory_for("sampling"), self._in_place(), network.autocast():
                states = reader.prefill(
                    tree, lambda *_: None, [tree.chains[ids].path[-1] for ids in sequences]
                )
            with torch.autocast(network.device.type, enabled=False):
                return self._of_states(states).cpu()

        return after

    def backpropagate(
        self, units: Units, loss_of: Callable[[slice, Tensor], Tensor], max_norm: float
    ) -> tuple[float, float]:
        """`loss_of` gets some units' places and values. Returns the whole loss, and the gradient's norm."""
        total = 0.0
        with memory_for("training"), self._in_place():
            for places, values in self._passes(units):
                (loss := loss_of(places, values)).backward()
                total += loss.item()
        for name, weight in self._policy.trainable().items() if self.body else ():
            self.body[name].grad, weight.grad = weight.grad, None
        return total, float(torch.nn.utils.clip_grad_norm_(self.weights.values(), max_norm or math.inf))

    @torch.no_grad()
    def set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(weights[name])

    def _in_place(self) -> AbstractContextManager[None]:
        return self._policy.holding(self.body) if self.body else nullcontext()

    def _passes(self, units: Units) -> Iterator[tuple[slice, Tensor]]:
        for span in self._policy.pack(units):
            yield slice(span.start, span.stop), self._read([row for index in span for row in units[index]])

    def _read(self, rows: Sequence[Row]) -> Tensor:
        with self._policy.network.autocast():
            states, owners = states_before(self._policy.network, rows)
        return self._of_states(states).index_select(0, owners).cpu()

    def _of_states(self, states: Tensor) -> Tensor:
        # So scaled, one step of Adam moves a value about equally in any model.
        features = torch.nn.functional.rms_norm(states.float(), states.shape[1:]) / states.shape[1]
        return GAIN * features @ self.head[1:] + self.head[0]


class VerifierModel(ValueModel):
    """A value model that also weighs its own mean log-prob of the tail so far.

    Whether a token is the one that it expected is hard for a small model to read off its states.
    """

    def __init__(self, policy: Policy, body: dict[str, Tensor]) -> None:
        super().__init__(policy, body)
        self._trust = torch.zeros(1, device=policy.network.device, requires_grad=True)
        self.weights["likelihood_head"] = self._trust

    def _read(self, rows: Sequence[Row]) -> Tensor:
        network, whole = self._policy.network, [row._replace(scored=(True,) * len(row.tail)) for row in rows]
        target = torch.tensor([token for row in rows for token in row.tail], device=network.device)
        with network.autocast():
            states, owners = states_before(network, whole)
            logprob = network.reader.score(states, owners, target, 1.0, False).logprob.float().cpu()
        so_far = [
            (own.cumsum(0) - own) / torch.arange(len(own)).clamp(min=1)
            for own in logprob.split([len(row.tail) for row in rows])
        ]
        values = self._of_states(states).index_select(0, owners).cpu()
        values = values + GAIN * self._trust.cpu() * torch.cat(so_far)
        return values.masked_select(torch.tensor([one for row in rows for one in row.scored]))
