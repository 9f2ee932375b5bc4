"""A causal model, read in the fastest way that agrees with its own forward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from workbench.errors import WorkbenchError
from workbench.models.fast.head import Head
from workbench.models.fast.reader import FastReader
from workbench.models.plain import Caching, PlainReader
from workbench.models.reader import Reader, UnsupportedError

Candidate = Callable[[], Reader]
PATHS = ("native", "fast", "plain")
_PROBES = ((2, 3, 4, 5, 6), (2, 1, 6), (2, 1, 4))
_CACHINGS: tuple[Caching, ...] = ("editable", "fixed", "none")


class Network:
    """Paths are tried from `fastest` on. `ruled_out` says why each that was passed over cannot serve."""

    def __init__(
        self,
        model: Any,
        *,
        bf16: bool = False,
        checkpointing: bool = False,
        fastest: str = PATHS[0],
        plain: Sequence[Candidate] = (),
        longest: int | None = None,
    ) -> None:
        # Always in eval mode: dropout would make sampler, policy and reference disagree.
        self.model, self.bf16 = model.eval(), bf16
        self.ruled_out: dict[str, str] = {}
        self.device: torch.device = model.device
        self.positions = longest or getattr(model.config.get_text_config(), "max_position_embeddings", None)
        candidates: dict[str, Sequence[Candidate]] = {
            "native": [functools.partial(FastReader, model, native=True)],
            "fast": [functools.partial(FastReader, model, native=False)],
            "plain": plain or list(_plain_candidates(model)),
        }
        self.path, self.reader = self._choose(
            {path: candidates[path] for path in PATHS[PATHS.index(fastest) :]}
        )
        if checkpointing:
            _checkpoint_layers(self.reader.body)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def check_length(self, length: int) -> None:
        if self.positions is not None and length > self.positions:
            raise WorkbenchError(
                f"A sequence of up to {length} tokens does not fit the model's {self.positions} positions. "
                "Lower max_new_tokens, or shorten the context."
            )

    @torch.no_grad()
    def _choose(self, candidates: dict[str, Sequence[Candidate]]) -> tuple[str, Reader]:
        with self.autocast():
            rows = (torch.tensor([probe], device=self.device) for probe in _PROBES)
            expected = [self.model(input_ids=ids, use_cache=False).logits[0].float() for ids in rows]
            for path, candidate in ((path, one) for path, several in candidates.items() for one in several):
                try:
                    self._verify(reader := candidate(), expected)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:  # Each architecture fails in its own way.
                    self.ruled_out[path] = str(error) if isinstance(error, UnsupportedError) else repr(error)
                else:
                    self.ruled_out.pop(path, None)
                    return path, reader
        name = type(self.model).__name__
        raise WorkbenchError(f"This {name} cannot be read as a causal model: {self.ruled_out['plain']}.")

    def _verify(self, reader: Reader, expected: list[Tensor]) -> None:
        """Score the probes, and decode them with a shorter prompt, a fork and a row that ends."""
        states, places = reader.read(_PROBES)
        whole = torch.cat(expected)
        states = states[[place for row in places for place in row]]
        target = whole.argmax(1)
        scores = reader.score(states, torch.arange(len(whole), device=self.device), target, 1.0, False)
        self._compare(scores.logprob, whole.log_softmax(1).amax(1))
        with reader.decoding([_PROBES[0][:3], _PROBES[1][:2], _PROBES[2][:2]], 3) as decoder:
            decoder.advance(np.array([True, True, True]), np.array([5, 6, 4]))
            last = torch.stack([expected[0][3], expected[1][2], expected[2][2]])
            self._compare(decoder.logits[decoder.state].log_softmax(1), last.log_softmax(1))
            decoder.advance(np.array([True, False, False]), np.array([6, 0, 0]))
            self._compare(decoder.logits[decoder.state].log_softmax(1), expected[0][4:].log_softmax(1))

    def _compare(self, actual: Tensor, expected: Tensor) -> None:
        # bf16 rounds unlikely tokens' logits coarsely, so there only probability that moves is counted.
        moved = (actual.exp() - expected.exp()).abs().sum() / len(expected)
        if not (moved < 0.3 if self.bf16 else (actual - expected).abs().mean() < 1e-3):
            raise UnsupportedError("its log-probs differ from those of its own forward pass")


def _plain_candidates(model: Any) -> Iterator[Candidate]:
    heads: list[Head | None] = [None]
    with suppress(UnsupportedError):
        heads.insert(0, Head.of(model))
    return (functools.partial(PlainReader, model, head, way) for head in heads for way in _CACHINGS)


def _checkpoint_layers(body: Any) -> None:
    """Transformers' own switch works only in training mode, where dropout does too."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    def recomputed(forward: Any, *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*arguments, **options)
        return checkpoint(forward, *arguments, use_reentrant=False, preserve_rng_state=False, **options)

    layers = [module for module in body.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not layers:
        raise WorkbenchError("This model has no layers that gradient_checkpointing could recompute.")
    for layer in layers:
        layer.forward = functools.partial(recomputed, layer.forward)
