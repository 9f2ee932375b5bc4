"""A causal model, read in the fastest way that agrees with its own forward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from workbench.core.errors import WorkbenchError
from workbench.core.progress import say
from workbench.models.builtin.plain import Caching, PlainReader
from workbench.models.builtin.reader import Reader, UnsupportedError
from workbench.models.fast.head import Head
from workbench.models.fast.reader import FastReader
from workbench.models.hardware import is_out_of_memory

Candidate = Callable[[], Reader]
PATHS = ("native", "fast", "plain")
# Probes begin at these shares of the vocabulary. A trained model is chaotic on some nonsense, most of all on
# special tokens, and bf16 then moves its log-probs by nats. A path that is wrong fails on every probe.
_PROBE_STARTS = (0.02, 0.1, 0.5)
_PROBE = ((2, 3, 4, 5, 6, 1), (2, 1, 6), (2, 1, 4))
# Which rows go on at each step, and with which of their tokens. A CUDA graph is first reused at the third.
_PROBE_STEPS = (((True, True, True), (3, 2, 2)), ((True, False, False), (4, 2, 2)), ((True,), (5,)))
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
        candidates = _tuned_candidates(model) | {"plain": plain or list(_plain_candidates(model))}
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

    def _choose(self, candidates: dict[str, Sequence[Candidate]]) -> tuple[str, Reader]:
        for path, candidate in (
            (path, candidate) for path, several in candidates.items() for candidate in several
        ):
            try:
                with torch.no_grad(), self.autocast():
                    reader = candidate()
                    if not any(self._agrees(reader, start) for start in _PROBE_STARTS):
                        raise UnsupportedError("its log-probs differ from those of its own forward pass")
            except Exception as error:  # Each architecture fails in its own way.
                if is_out_of_memory(error):
                    raise
                self.ruled_out[path] = str(error) if isinstance(error, UnsupportedError) else repr(error)
                # The native path says which models it serves, so any other error there is a fault.
                if path == "native" and not isinstance(error, UnsupportedError):
                    say(f"The native path failed, so a slower one serves this model: {error!r:.300}")
            else:
                self.ruled_out.pop(path, None)
                return path, reader
        name = type(self.model).__name__
        raise WorkbenchError(f"This {name} cannot be read as a causal model: {self.ruled_out['plain']}.")

    def _agrees(self, reader: Reader, start: float) -> bool:
        """Score three rows, and decode them with a shorter prompt, a fork and rows that end."""
        words = len(self.model.get_input_embeddings().weight)
        rows = [tuple((int(start * words) + token) % words for token in row) for row in _PROBE]
        outputs = (
            self.model(input_ids=torch.tensor([row], device=self.device), use_cache=False) for row in rows
        )
        expected = [output.logits[0].float().log_softmax(1) for output in outputs]
        best, target = torch.cat(expected).max(1)
        states, places = reader.read(rows)
        state = torch.tensor([place for row in places for place in row], device=self.device)
        errors = [(reader.score(states, state, target, 1.0, False).logprob - best).abs().mean()]
        with reader.decoding([rows[0][:3], rows[1][:2], rows[2][:2]], 4) as decoder:
            for going, positions in _PROBE_STEPS:
                decoder.advance(
                    np.array(going), np.array([rows[row][at] for row, at in enumerate(positions)])
                )
                wanted = torch.stack([expected[row][at] for row, at in enumerate(positions) if going[row]])
                difference = decoder.logits[decoder.state].log_softmax(1) - wanted
                # Weighted, since bf16 rounds unlikely tokens' logits coarsely.
                errors.append((difference.abs() * wanted.exp()).sum(1).mean())
        return all(error < (0.15 if self.bf16 else 1e-3) for error in errors)


def _tuned_candidates(model: Any) -> dict[str, Sequence[Candidate]]:
    fast = functools.partial(FastReader, model)
    if model.device.type != "cuda":
        return {"native": [functools.partial(_native_reader, model)], "fast": [fast]}
    captured, paged = (functools.partial(_paged_reader, model, captured) for captured in (True, False))
    return {"native": [captured], "fast": [paged, fast]}


def _native_reader(model: Any) -> Reader:
    # It imports transformers, which Unsloth must patch first.
    from workbench.models.fast.cpu.reader import NativeReader

    return NativeReader(model)


def _paged_reader(model: Any, captured: bool) -> Reader:
    from workbench.models.fast.cuda.reader import PagedReader  # Only torch's CUDA builds bring Triton.

    return PagedReader(model, captured=captured)


def _plain_candidates(model: Any) -> Iterator[Candidate]:
    heads: list[Head | None] = [None]
    with suppress(UnsupportedError):
        heads.insert(0, Head.of(model))
    return (functools.partial(PlainReader, model, head, way) for head in heads for way in _CACHINGS)


def _checkpoint_layers(body: Any) -> None:
    """Recompute layers in the backward pass. Transformers' own switch needs training mode, and so dropout."""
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
