"""The model being trained, with LoRA or in full, and the frozen models beside it."""

import gc
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.models.backends import stock, unsloth
from workbench.models.backends.vllm import VllmSampler
from workbench.models.blend import Blend, Steer
from workbench.models.hardware import memory_for
from workbench.models.network import Network
from workbench.models.reader import Scores
from workbench.models.sampling import Request, Sample, sample
from workbench.models.scoring import Row, pack, score, score_with_distribution
from workbench.models.sources import Source, locate
from workbench.models.text import Text
from workbench.models.threads import Threads
from workbench.runs.settings import Settings

MicroBatches = Sequence[Sequence[Row]]
# Given a micro-batch's index and its scores, on the CPU, calls `backward` on its loss.
Backward = Callable[[int, Scores], None]
# A gigabyte in fp32. A loss on whole distributions holds about ten such tensors.
MOST_LOGITS = 2**28


class Policy:
    """On one device. `parallel.py` shares `sample`, `logprobs` and `backpropagate` among several."""

    def __init__(
        self, source: Source, settings: Settings, instruction: str = "", *, trains: bool = True
    ) -> None:
        self.source, self.settings = source, settings
        self._threads = Threads(adapts=settings.device == "cpu" and settings.devices == 1)
        self._load = unsloth.load if settings.backend == "unsloth" else partial(stock.load, trains=trains)
        with memory_for("loading"):
            self.network, self._adapted = self._load(source, settings)
            model = self._adapted or self.network.model
            self._vllm = VllmSampler(source, settings, model) if settings.sampler == "vllm" else None
        if self._vllm:
            self.network.positions = self._vllm.longest
        self._frozen: dict[str | None, Network] = {}
        self._blend: Blend = ()
        self.steer: Steer | None = None
        self._trainable = {name: w for name, w in self.network.model.named_parameters() if w.requires_grad}
        self.text = Text(
            stock.load_tokenizer(source),
            system_prompt=settings.system_prompt,
            instruction=instruction,
            use_chat_template=settings.use_chat_template,
            ending="" if settings.prompt_template else "\n",
            template_kwargs=settings.chat_template_kwargs,
            stop_ids=stock.stop_ids(source),
            stops=settings.stop or (),
        )

    def engine(self) -> dict[str, Any]:
        """What serves this run, for its record."""
        names: dict[str, Any] = {"backend": self.settings.backend, "sampler": self.settings.sampler}
        if self._vllm or self.settings.backend == "unsloth":
            names["longest_sequence"] = self.network.positions
        return names | {"path": self.network.path, "ruled_out": self.network.ruled_out}

    def trainable(self) -> dict[str, Tensor]:
        return dict(self._trainable)

    def freeze(self, names: Sequence[str]) -> None:
        for name in names:
            self._trainable.pop(name).requires_grad_(False)

    def copy_of_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self._trainable.items()}

    def starting_weights(self) -> dict[str, Tensor]:
        """Trainable weights under which the policy is the model that it began as."""
        if self._adapted is not None:
            return {name: w * (".lora_B." not in name) for name, w in self.copy_of_weights().items()}
        return {name: weight.detach().clone() for name, weight in self.frozen().model.named_parameters()}

    def weights_of(self, model: str) -> dict[str, Tensor]:
        """Another model's or a run's, for a policy with no adapter. Theirs is merged into them first."""
        own = dict(stock.read_merged(locate(model)).named_parameters())
        if {name: w.shape for name, w in own.items()} != {
            name: w.shape for name, w in self._trainable.items()
        }:
            raise WorkbenchError(f"{model} has another architecture than {self.settings.model}.")
        return {name: weight.detach().to(self.network.device) for name, weight in own.items()}

    def has_weights(self, weights: Mapping[str, Tensor]) -> bool:
        return all(weight.equal(weights[name].to(weight.device)) for name, weight in self._trainable.items())

    @torch.no_grad()
    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in self._trainable.items():
            weight.copy_(weights[name])
        # Or, inside an open autocast, its casts of the earlier weights would go on serving.
        torch.clear_autocast_cache()

    @contextmanager
    def holding(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Other trainable weights for a while. A second model so costs no second copy of frozen ones."""
        own = self.copy_of_weights()
        try:
            self.set_weights(weights)
            yield
        finally:
            self.set_weights(own)

    def as_it_started(self) -> AbstractContextManager[None]:
        return self.holding(self.starting_weights())

    def frozen(self, model: str | None = None) -> Network:
        """Another model with this one's vocabulary, or a second copy of the start. Each is loaded once."""
        if model not in self._frozen:
            source = self.source if model is None else locate(model)
            if model and stock.load_tokenizer(source).get_vocab() != self.text.tokenizer.get_vocab():
                raise WorkbenchError(f"{model} has another vocabulary than {self.settings.model}.")
            with memory_for("loading"), torch.random.fork_rng(devices=[]):
                # Or Unsloth would start an engine for it, which nothing uses.
                self._frozen[model], _ = self._load(
                    source, self.settings.model_copy(update={"sampler": "builtin"})
                )
            self._frozen[model].model.requires_grad_(False)
        return self._frozen[model]

    @contextmanager
    def reference(self) -> Iterator[Network]:
        """The setting `reference`, or else the start, of which an adapter needs no second copy."""
        if self._adapted is None or self.settings.reference:
            yield self.frozen(self.settings.reference)
        else:
            with self._adapted.disable_adapter():
                yield self.network

    def equals_reference(self) -> bool:
        """Whether the reference is the start, and no update has moved a weight yet."""
        if self.settings.reference:
            return False
        if self._adapted is not None:
            return not any(weight.any() for name, weight in self._trainable.items() if ".lora_B." in name)
        return self.has_weights(dict(self.frozen().model.named_parameters()))

    @contextmanager
    def blending(self, blend: Blend) -> Iterator[None]:
        """Inside it, samples come from these networks, on this device and with the built-in sampler."""
        before, self._blend = self._blend, [(network, weight) for network, weight in blend if weight]
        try:
            yield
        finally:
            self._blend = before

    @contextmanager
    def steering(self, steer: Steer | None) -> Iterator[None]:
        """Inside it, `steer` edits the logits of every sample. It needs the built-in sampler too."""
        before, self.steer = self.steer, steer
        try:
            with self.blending(self._blend or [(self.network, bool(steer))]):
                yield
        finally:
            self.steer = before

    def pack(self, units: MicroBatches) -> list[range]:
        padded = self.network.path == "plain"
        return pack(units, self.settings.micro_batch_tokens, padded=padded, shares=self.settings.devices)

    def pack_distributions(self, units: MicroBatches, width: int) -> list[range]:
        """The same, cut further so that [rows, `width`, vocabulary] holds at most `MOST_LOGITS`."""
        words = len(self.network.model.get_input_embeddings().weight)
        most = max(1, MOST_LOGITS // (max(map(len, units), default=1) * width * words))
        return [
            span[start : start + most] for span in self.pack(units) for start in range(0, len(span), most)
        ]

    def micro_batches(self, units: MicroBatches) -> list[list[Row]]:
        return [[row for index in span for row in units[index]] for span in self.pack(units)]

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Inside it no weight changes, and sampling reuses what it has read of the last call's prompts."""
        self.remember(True)
        try:
            yield
        finally:
            self.remember(False)

    def remember(self, on: bool) -> None:
        (self._vllm or self.network.reader).remember(on)

    def sample(self, request: Request) -> list[Sample]:
        samples = self._sample(request)
        return [one._replace(finished=True) for one in samples] if self.settings.open_ended else samples

    def _sample(self, request: Request) -> list[Sample]:
        if not request.prompts:
            return []
        self._threads.adapt()
        self.network.check_length(max(map(operator.add, map(len, request.prompts), request.rooms)))
        with memory_for("sampling"):
            if self._vllm is None or self._blend:
                blend = self._blend or [(self.network, 1)]
                ends = self.text.reaches_a_stop if self.text.stops else None
                return sample(blend, request, self.settings.sample_batch_size, self.steer, ends)
            samples = self._vllm.sample(request, self.text.stops)
        pairs = zip(request.prompts, samples, strict=True)
        rows = [Row(prompt, one.ids, (True,) * len(one.ids)) for prompt, one in pairs]
        entropies: list[float] = []
        with memory_for("scoring"), torch.no_grad():
            temperature = request.temperature or 1.0
            for part in self.micro_batches([[row] for row in rows]):
                entropies += score(self.network, part, temperature, entropy=True).entropy.tolist()  # type: ignore[union-attr]
        values = iter(entropies)
        return [one._replace(entropy=tuple(islice(values, len(one.ids)))) for one in samples]

    def scores(self, rows: Sequence[Row], *, entropy: bool = False, network: Network | None = None) -> Scores:
        """At the run's temperature, on the CPU."""
        self._threads.adapt()
        scores = score(network or self.network, rows, self.settings.temperature, entropy=entropy)
        return Scores(*(part.cpu() for part in scores if part is not None))

    def logprobs(self, micro_batches: MicroBatches, *, reference: bool = False, mean: bool = False) -> Tensor:
        """Of every scored token, with no gradient. With `mean`, of the whole vocabulary in its place."""
        with (
            memory_for("scoring"),
            torch.no_grad(),
            self.reference() if reference else nullcontext() as network,
        ):
            scored = (self.scores(rows, entropy=mean, network=network) for rows in micro_batches)
            parts: list[Any] = [one.mean_logprob if mean else one.logprob for one in scored]
        return torch.cat([torch.zeros(0), *parts])

    def mean_logprobs(self, rows: Sequence[Row], *, of_vocabulary: bool = False) -> list[float]:
        """Each row's mean over its scored tokens. Equal rows are read once."""
        distinct = list(dict.fromkeys(rows))
        flat = self.logprobs(self.micro_batches([[row] for row in distinct]), mean=of_vocabulary)
        found = dict(zip(distinct, flat.split([sum(row.scored) for row in distinct]), strict=True))
        return [float(found[row].mean()) for row in rows]

    def logprobs_at(self, temperature: float, units: MicroBatches) -> Tensor:
        """Of every scored token, at another temperature than the run's, and on this device."""
        with memory_for("scoring"), torch.no_grad():
            parts = [
                score(self.network, rows, temperature).logprob.cpu() for rows in self.micro_batches(units)
            ]
        return torch.cat([torch.zeros(0), *parts])

    def backpropagate(self, micro_batches: MicroBatches, backward: Backward, *, entropy: bool) -> None:
        """Add every micro-batch's gradient to the trainable weights'."""
        for index, rows in enumerate(micro_batches):
            backward(index, self.scores(rows, entropy=entropy))

    def backpropagate_distributions(self, micro_batches: MicroBatches, backward: Backward) -> None:
        """The same with the whole vocabulary's log-probs, which are too large to leave this device."""
        for index, rows in enumerate(micro_batches):
            backward(index, score_with_distribution(self.network, rows, self.settings.temperature))

    def close(self) -> None:
        """Give a GPU's memory back, for the next run in this process."""
        self._threads.restore()
        if self._vllm:
            self._vllm.close()
        on_gpu = self.network.device.type == "cuda"
        del self.network, self._adapted, self._vllm, self._frozen, self._trainable, self._load
        if on_gpu:
            gc.collect()
            torch.cuda.empty_cache()
