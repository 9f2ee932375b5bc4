"""LoRA through Unsloth. Its GPU kernels drop masks and keep a cache of their own, so rows stay plain."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from workbench.core.episode import Ids
from workbench.core.errors import WorkbenchError
from workbench.core.files import cache_dir
from workbench.core.settings import Settings
from workbench.models.backends import vllm
from workbench.models.backends.adapters import checked_targets
from workbench.models.backends.stock import whole_model
from workbench.models.builtin.network import Network
from workbench.models.builtin.plain import PlainReader
from workbench.models.builtin.reader import Decoder, UnsupportedError
from workbench.models.fast.head import Head
from workbench.models.sources import Source

_HIDDEN_STATES = "UNSLOTH_RETURN_HIDDEN_STATES"


def import_unsloth(settings: Settings) -> Any:
    """Call this before anything imports transformers, which Unsloth patches."""
    os.environ.setdefault("UNSLOTH_DISABLE_STATISTICS", "1")
    os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", str(cache_dir() / "unsloth"))
    if settings.sampler == "vllm":
        vllm.set_environment()
        os.environ["UNSLOTH_VLLM_STANDBY"] = str(int(settings.vllm_sleep))
        # By default it ignores our share of memory when the engine sleeps, and folds the adapter into
        # bf16 weights, where early updates round away.
        os.environ.setdefault("UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE", "1")
        os.environ.setdefault("UNSLOTH_VLLM_MERGED_ROLLOUT", "0")
    try:
        import unsloth
    except Exception as error:  # It raises several kinds, for drivers and versions that do not suit it.
        raise WorkbenchError(f"unsloth is installed but does not import: {error}") from error
    return unsloth.FastLanguageModel


def load(source: Source, settings: Settings, *, takes_turns: bool) -> tuple[Network, Any]:
    """Load the network, and return it with its PEFT model. Only a run that serves as a reward has none."""
    api = import_unsloth(settings)
    folder, bf16 = whole_model(source, settings), settings.precision == "bf16"
    longest = vllm.longest_sequence(source, settings, takes_turns)
    checkpointing = "unsloth" if settings.gradient_checkpointing else False
    engine = (
        {
            "gpu_memory_utilization": settings.vllm_memory_share,
            "max_lora_rank": vllm.allowed_rank(settings.lora_rank),
            "max_logprobs": settings.top_tokens,
            # It takes exactly 256 to mean that it may choose, and then runs as few as 8 rows at once.
            "max_num_seqs": settings.sample_batch_size + (settings.sample_batch_size == 256),
        }
        if settings.sampler == "vllm"
        else {}
    )
    # Its defaults quantise, may load another repository, and spread over every visible GPU.
    model, _ = api.from_pretrained(
        model_name=str(folder),
        max_seq_length=longest,
        dtype=torch.bfloat16 if bf16 else torch.float32,
        load_in_4bit=settings.load_in_4bit,
        full_finetuning=False,
        use_exact_model_name=True,
        trust_remote_code=source.is_trusted,
        device_map={"": 0},
        use_gradient_checkpointing=checkpointing,
        fast_inference=bool(engine),
        **engine,
    )
    _check(model, settings)
    if settings.lora_rank:
        adapted = _with_adapter(api, model, settings, checkpointing)
        model = adapted.get_base_model()
    else:
        adapted = None
        model.requires_grad_(True)
    _without_dropout(model)
    api.for_inference(adapted or model)
    readers = [functools.partial(_Reader, api, model, adapted or model, hidden) for hidden in (True, False)]
    return Network(model, bf16=bf16, fastest="plain", plain=readers, longest=longest), adapted


def _with_adapter(api: Any, model: Any, settings: Settings, checkpointing: str | bool) -> Any:
    """Add LoRA to the layers that backend transformers adapts, which so can load the result.

    Its own list has only Llama's names, and so leaves out half of Phi-3.
    """
    linear = (
        name for name, module in model.get_decoder().named_modules() if isinstance(module, torch.nn.Linear)
    )
    adapted = api.get_peft_model(
        model,
        r=settings.lora_rank,
        target_modules=checked_targets(model, settings)
        or sorted({name.rpartition(".")[2] for name in linear} - {"lm_head"}),
        lora_alpha=settings.resolved_lora_alpha,
        use_rslora=settings.use_rslora,
        lora_dropout=0.0,
        use_gradient_checkpointing=checkpointing,
        random_state=settings.seed,
    )
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    return adapted


def _check(model: Any, settings: Settings) -> None:
    """Check that Unsloth did as it was asked. Where it cannot, it only prints a line and carries on."""
    if not settings.device.startswith(model.device.type):
        raise WorkbenchError(f"Unsloth put the model on {model.device}, but device is {settings.device}.")
    if settings.load_in_4bit and not any(type(module).__name__ == "Linear4bit" for module in model.modules()):
        raise WorkbenchError("Unsloth could not load 4-bit weights here. Turn load_in_4bit off.")
    if settings.sampler == "vllm" and getattr(model, "vllm_engine", None) is None:
        raise WorkbenchError("Unsloth started no vLLM engine for this model. Use sampler builtin.")


def _without_dropout(model: Any) -> None:
    """Turn dropout off.

    Unsloth's kernels need training mode, in which it would make sampler and trainer disagree.
    """
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in vars(module).items():
            if "dropout" in name and isinstance(value, float):
                setattr(module, name, 0.0)


class _Reader(PlainReader):
    """Right-padded rows with no mask for scoring, and a cache that is never edited for sampling."""

    def __init__(self, api: Any, model: Any, adapted: Any, hidden: bool) -> None:
        super().__init__(model, Head.of(model) if hidden else None, "fixed")
        self._api, self._adapted = api, adapted
        api.for_training(adapted)

    def states(self, ids: Tensor) -> Tensor:
        with _asking_for_hidden_states(self.head is not None):
            states = self.model(input_ids=ids, use_cache=False).logits
        if self.head and states.shape[-1] != self.head.linear.in_features:
            raise UnsupportedError("it returns no hidden states")  # As its CPU back end does not.
        return states

    @contextmanager
    def decoding(self, prompts: Sequence[Ids], limit: int) -> Iterator[Decoder]:
        self._api.for_inference(self._adapted)
        try:
            with _asking_for_hidden_states(False), super().decoding(prompts, limit) as decoder:
                yield decoder
        finally:
            self._api.for_training(self._adapted)


@contextmanager
def _asking_for_hidden_states(wanted: bool) -> Iterator[None]:
    before, os.environ[_HIDDEN_STATES] = os.environ.get(_HIDDEN_STATES), str(int(wanted))
    try:
        yield
    finally:
        if before is None:
            del os.environ[_HIDDEN_STATES]
        else:
            os.environ[_HIDDEN_STATES] = before
