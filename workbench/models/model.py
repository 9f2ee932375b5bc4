"""A model with a name. It samples and learns, and hides whether it shares its network with others."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor

from workbench.core.episode import Ids, Row, Sample
from workbench.models.builtin.blend import Steer
from workbench.models.builtin.network import Network
from workbench.models.builtin.sampling import sample
from workbench.models.builtin.scoring import distribution, score_with_distribution
from workbench.models.host import Host, copy_into
from workbench.models.protocols import Backward, MicroBatches, Request, Units, Weights
from workbench.models.text import Text

# A gigabyte in fp32. A loss on whole distributions holds about ten such tensors.
MOST_LOGITS = 2**28


class Model:
    """A `Sampler` and a `Learner`. It has the host's own weights, unless it is given others."""

    def __init__(
        self, name: str, host: Host, text: Text, weights: Weights | None = None, version: int = 0
    ) -> None:
        self.name, self.host, self.text, self.version = name, host, text, version
        self._guest = None if weights is None else dict(weights)

    @property
    def weights(self) -> dict[str, Tensor]:
        """The model's trainable weights."""
        return self.host.own_weights if self._guest is None else self._guest

    @property
    def positions(self) -> int | None:
        return self.host.network.positions

    def has_room(self, prompt: Ids, new_tokens: int) -> bool:
        return self.positions is None or len(prompt) + new_tokens <= self.positions

    def with_weights(self, name: str, weights: Weights, version: int = 0) -> "Model":
        """Make another model on the same network, which so costs no second copy of frozen weights."""
        return Model(name, self.host, self.text, weights, version)

    def set_weights(self, weights: Weights) -> None:
        copy_into(self.weights, weights)

    def has_weights(self, weights: Weights) -> bool:
        return all(weight.equal(weights[name].to(weight.device)) for name, weight in self.weights.items())

    def running(self) -> AbstractContextManager[Network]:
        """Give the network as this model, to read what log-probs do not tell, such as its states."""
        return self.host.running(self._guest)

    @contextmanager
    def session(self) -> Iterator[None]:
        with self.running():
            self.host.remember(True)
            try:
                yield
            finally:
                self.host.remember(False)

    def sample(self, request: Request) -> list[Sample]:
        with self.running():
            return self.host.sample(request, self.text.stops)

    def pack(self, units: Units, distribution_width: int = 0) -> list[range]:
        spans = self.host.pack(units)
        if not distribution_width:
            return spans
        words = len(self.host.network.model.get_input_embeddings().weight)
        most = max(1, MOST_LOGITS // (max(map(len, units), default=1) * distribution_width * words))
        return [span[start : start + most] for span in spans for start in range(0, len(span), most)]

    def logprobs(self, units: Units, *, temperature: float | None = None, mean: bool = False) -> Tensor:
        temperature = temperature or self.host.settings.temperature
        with self.running():
            return self.host.logprobs(self.host.micro_batches(units), temperature, mean, True)

    def mean_logprobs(self, rows: Sequence[Row], *, of_vocabulary: bool = False) -> list[float]:
        """Average each row's log-probs. Equal rows are read once."""
        distinct = list(dict.fromkeys(rows))
        flat = self.logprobs([[row] for row in distinct], mean=of_vocabulary)
        found = dict(zip(distinct, flat.split([sum(row.scored) for row in distinct]), strict=True))
        return [float(found[row].mean()) for row in rows]

    @torch.no_grad()
    def distribution(self, rows: Sequence[Row]) -> Tensor:
        """Return [scored tokens, vocabulary] log-probs, on the model's device."""
        with self.running() as network:
            return distribution(network, rows, self.host.settings.temperature)

    def backpropagate(
        self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool, distribution: bool = False
    ) -> None:
        with self.learning() as network:
            if not distribution:
                self.host.backpropagate(micro_batches, backward, entropy=entropy)
                return
            # Whole distributions are too large to leave this device.
            for index, rows in enumerate(micro_batches):
                backward(index, score_with_distribution(network, rows, self.host.settings.temperature))

    @contextmanager
    def learning(self) -> Iterator[Network]:
        """Give the network as this model, and send the gradient that reaches it meanwhile to this model's
        weights.
        """
        if self._guest is None:
            with self.running() as network:
                yield network
            return
        parameters = self.host.weights
        waiting = {name: parameter.grad for name, parameter in parameters.items()}
        for name, parameter in parameters.items():
            parameter.grad = self._guest[name].grad
        try:
            with self.running() as network:
                yield network
        finally:
            for name, parameter in parameters.items():
                self._guest[name].grad, parameter.grad = parameter.grad, waiting[name]


class Unadapted(Model):
    """A host's base model: its adapter with B = 0, which scoring can skip altogether."""

    @property
    def weights(self) -> dict[str, Tensor]:
        return {
            name: weight.detach() * (".lora_B." not in name) for name, weight in self.host.own_weights.items()
        }

    def running(self) -> AbstractContextManager[Network]:
        return self.host.running(self.weights)

    def logprobs(self, units: Units, *, temperature: float | None = None, mean: bool = False) -> Tensor:
        temperature = temperature or self.host.settings.temperature
        return self.host.logprobs(self.host.micro_batches(units), temperature, mean, False)


class Blended:
    """A `Sampler` from a weighted sum of models' logits, which `steer` may then edit.

    No two of the models share a network. It runs on the first device, with the built-in sampler.
    """

    def __init__(self, name: str, members: Sequence[tuple[Model, float]], steer: Steer | None = None) -> None:
        self._members, self._steer = [(model, weight) for model, weight in members if weight], steer
        first = self._members[0][0]
        self.name, self.version, self.text = name, first.version, first.text

    @property
    def positions(self) -> int | None:
        return self._members[0][0].positions

    def session(self) -> AbstractContextManager[None]:
        return self._members[0][0].session()

    def sample(self, request: Request) -> list[Sample]:
        host = self._members[0][0].host
        with ExitStack() as held:
            blend = [(held.enter_context(model.running()), weight) for model, weight in self._members]
            ends = host.ends_at(self.text.stops)
            return sample(blend, request, host.settings.sample_batch_size, self._steer, ends)
