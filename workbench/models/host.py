"""A loaded network on its back end. Models that differ only in their trainable weights share one."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from workbench.core.episode import Row, Sample
from workbench.core.settings import Settings
from workbench.models.backends import stock, unsloth
from workbench.models.backends.adapters import adapter_weights, frozen_part
from workbench.models.backends.vllm import VllmSampler
from workbench.models.builtin.network import Network
from workbench.models.builtin.reader import Scores
from workbench.models.builtin.sampling import Ends, sample
from workbench.models.builtin.scoring import pack, score, supports_under
from workbench.models.hardware import memory_for
from workbench.models.protocols import Backward, MicroBatches, Request, Units, Weights
from workbench.models.sources import Source
from workbench.models.text import Text
from workbench.models.threads import Threads


class Host:
    """`weights` are the parameters that training would move. Unless it `trains`, they may be in bf16."""

    def __init__(
        self, source: Source, settings: Settings, *, trains: bool, is_frozen: bool, takes_turns: bool
    ) -> None:
        self.source, self.settings = source, settings
        self.threads = Threads(adapts=False)
        base = frozen_part(source, settings)
        with memory_for("loading"):
            if settings.backend == "unsloth":
                self.network, self._adapted = unsloth.load(base, settings, takes_turns=takes_turns)
            else:
                self.network, self._adapted = stock.load(base, settings, trains=trains)
            self._vllm = None
            if settings.sampler == "vllm":
                self._vllm = VllmSampler(base, settings, self._adapted or self.network.model, takes_turns)
                self.network.positions = self._vllm.longest
        parameters = self.network.model.named_parameters()
        self.weights: dict[str, Tensor] = {
            name: weight for name, weight in parameters if weight.requires_grad
        }
        if settings.continue_adapter:
            stock.put_weights(self.network.model, adapter_weights(source, self.network.model), source.folder)
        # The trainable weights at the start, where an adapter that is switched off would not give that.
        is_more_than_new_lora = settings.continue_adapter or settings.lora_modules_to_save
        self.start_weights = copy_of(self.weights) if is_more_than_new_lora else None
        self._ends: dict[Sequence[str], Ends] = {}
        self.is_frozen = is_frozen
        if is_frozen:
            self.network.model.requires_grad_(False)
        # While a guest's weights are in the network: those, and a copy of the host's own.
        self._guest: Weights | None = None
        self._own: dict[str, Tensor] = {}

    @property
    def has_adapter(self) -> bool:
        return self._adapted is not None

    @property
    def own_weights(self) -> dict[str, Tensor]:
        """The host's own weights, even while a guest's are in the network."""
        return self.weights if self._guest is None else self._own

    def engine(self) -> dict[str, Any]:
        """Describe what serves the run, for its manifest."""
        names: dict[str, Any] = {"backend": self.settings.backend, "sampler": self.settings.sampler}
        if self._vllm or self.settings.backend == "unsloth":
            names["longest_sequence"] = self.network.positions
        return names | {"path": self.network.path, "ruled_out": self.network.ruled_out}

    def freeze(self, names: Sequence[str]) -> None:
        for name in names:
            self.weights.pop(name).requires_grad_(False)

    @contextmanager
    def running(self, guest: Weights | None) -> Iterator[Network]:
        """Put a guest's weights in the network for a while, or with None the host's own. Calls may nest."""
        before = self._guest
        try:
            self._switch_to(guest)
            yield self.network
        finally:
            self._switch_to(before)

    def _switch_to(self, guest: Weights | None) -> None:
        if guest is self._guest:
            return
        if self._guest is None:
            self._own = copy_of(self.weights)
        self._guest = guest
        copy_into(self.weights, self._own if guest is None else guest)
        if guest is None:
            self._own = {}

    def pack(self, units: Units) -> list[range]:
        padded = self.network.path == "plain"
        return pack(units, self.settings.micro_batch_tokens, padded=padded, shares=self.settings.devices)

    def micro_batches(self, units: Units) -> list[list[Row]]:
        return [[row for index in span for row in units[index]] for span in self.pack(units)]

    def remember(self, on: bool) -> None:
        (self._vllm or self.network.reader).remember(on)

    def sample(self, request: Request, stops: Sequence[str]) -> list[Sample]:
        """Draw the request's samples. `stops` are strings that end a response."""
        self.threads.adapt()
        if not request.prompts:
            return []
        if self._vllm is None:
            return sample(
                [(self.network, 1)], request, self.settings.sample_batch_size, ends=self.ends_at(stops)
            )
        self.network.check_length(request.longest)
        with memory_for("sampling"):
            samples = self._vllm.sample(request, stops)
        return self._completed(request, samples)

    def ends_at(self, stops: Sequence[str]) -> Ends | None:
        if stops and (stops := tuple(stops)) not in self._ends:
            self._ends[stops] = Text(self.tokenizer, use_chat_template=False, stops=stops).reaches_a_stop
        return self._ends[stops] if stops else None

    @functools.cached_property
    def tokenizer(self) -> Any:
        return stock.load_tokenizer(self.source)

    @torch.no_grad()
    def _completed(self, request: Request, samples: list[Sample]) -> list[Sample]:
        """Read vLLM's samples again for their entropies and supports, since it returns too few log-probs."""
        pairs = zip(request.prompts, samples, strict=True)
        units = [[Row(prompt, drawn.ids, (True,) * len(drawn.ids))] for prompt, drawn in pairs]
        entropies, supports = list[float](), list[int]()
        with memory_for("scoring"):
            for rows in self.micro_batches(units):
                entropies += self.scores(rows, request.temperature or 1.0, entropy=True).entropy.tolist()  # type: ignore[union-attr]
                supports += supports_under(self.network, rows, request) if request.truncates else ()
        spans = pairwise(accumulate((len(drawn.ids) for drawn in samples), initial=0))
        return [
            drawn._replace(entropy=tuple(entropies[start:end]), support=tuple(supports[start:end]))
            for drawn, (start, end) in zip(samples, spans, strict=True)
        ]

    def scores(self, rows: Sequence[Row], temperature: float, *, entropy: bool = False) -> Scores:
        """Make one pass on this device. The scores are on the CPU."""
        self.threads.adapt()
        scores = score(self.network, rows, temperature, entropy=entropy)
        return Scores(*(part.cpu() for part in scores if part is not None))

    @torch.no_grad()
    def logprobs(self, micro_batches: MicroBatches, temperature: float, mean: bool, adapted: bool) -> Tensor:
        with memory_for("scoring"), nullcontext() if adapted else self._adapted.disable_adapter():
            scored = (self.scores(rows, temperature, entropy=mean) for rows in micro_batches)
            parts: list[Any] = [scores.mean_logprob if mean else scores.logprob for scores in scored]
        return torch.cat([torch.zeros(0), *parts])

    def backpropagate(self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool) -> None:
        for index, rows in enumerate(micro_batches):
            backward(index, self.scores(rows, self.settings.temperature, entropy=entropy))

    def close(self) -> None:
        if self._vllm:
            self._vllm.close()
        del self.network, self._adapted, self._vllm, self.weights


def copy_of(weights: Weights, device: str | None = None) -> dict[str, Tensor]:
    return {name: weight.detach().to(device, copy=True) for name, weight in weights.items()}


@torch.no_grad()
def copy_into(weights: Weights, values: Weights) -> None:
    for name, weight in weights.items():
        weight.copy_(values[name])
    # Or, inside an open autocast, its casts of the earlier values would go on serving.
    torch.clear_autocast_cache()
