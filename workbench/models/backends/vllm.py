"""Sample with vLLM: an engine of our own, or the one that shares Unsloth's weights."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from workbench.core.episode import Sample
from workbench.core.errors import WorkbenchError
from workbench.core.progress import say
from workbench.core.settings import Settings
from workbench.models.backends.stock import whole_model
from workbench.models.hardware import VLLM_RANKS, vllm_refuses
from workbench.models.protocols import Request
from workbench.models.sources import Source

# Engines set memory aside by their longest sequence, so a prompt gets this much unless a setting says.
_PROMPT_TOKENS = 2048
# What a chat template puts around an observation.
_TOKENS_BETWEEN_TURNS = 32


def set_environment() -> None:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # An engine in a process of its own would import the user's script a second time.
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")


def allowed_rank(rank: int) -> int:
    return min(allowed for allowed in VLLM_RANKS if allowed >= rank)


def longest_sequence(source: Source, settings: Settings, takes_turns: bool) -> int:
    from transformers import AutoConfig

    folder = whole_model(source, settings)
    config = AutoConfig.from_pretrained(folder, trust_remote_code=source.is_trusted).get_text_config()
    response = max(settings.max_new_tokens, settings.eval_token_limit)
    wanted = (settings.max_prompt_tokens or _PROMPT_TOKENS) + response
    if settings.max_context_tokens:
        wanted = max(wanted, settings.max_context_tokens)
    elif takes_turns:
        wanted += (settings.max_turns - 1) * (settings.max_observation_tokens + _TOKENS_BETWEEN_TURNS)
    return min(wanted, getattr(config, "max_position_embeddings", None) or wanted)


class VllmSampler:
    """Its samples have no entropies: vLLM returns too few log-probs for that."""

    def __init__(self, source: Source, settings: Settings, model: Any, takes_turns: bool) -> None:
        """Start the engine. `model` is the policy's, inside its PEFT model if it has an adapter."""
        self._model, self._has_adapter = model, bool(settings.lora_rank)
        self._shared = settings.backend == "unsloth"
        # PEFT stores an adapter on a layer's experts as one tensor, which vLLM must be told.
        self._fused_experts = any(
            ".experts." in name and ".lora_" in name for name, _ in model.named_parameters()
        )
        self.longest = longest_sequence(source, settings, takes_turns)
        self._engine = (
            model.vllm_engine if self._shared else _start(source, settings, self.longest, self._fused_experts)
        )
        config = self._engine.llm_engine.model_config
        # Unsloth never wakes an engine whose sleep mode it has turned off, as for a multimodal model.
        self._sleeps = settings.vllm_sleep and config.enable_sleep_mode
        if settings.vllm_sleep and not self._sleeps:
            say("vllm_sleep has no effect: Unsloth keeps this model's engine awake.")
        # Short of memory, Unsloth shortens the engine's context, and responses would end early.
        if (granted := config.max_model_len) < self.longest:
            raise WorkbenchError(
                f"vLLM has room for {granted} tokens a sequence, and {self.longest} are needed. "
                "Raise vllm_memory_share, set max_context_tokens, "
                "or lower max_prompt_tokens or max_new_tokens."
            )
        self._scratch = tempfile.TemporaryDirectory()
        self._version = 0
        # While remembering, the engine stays awake with one version of the weights, and so one prefix cache.
        self._remembers = self._is_current = False
        self._lora_request: Any = None
        self._rest()

    def remember(self, on: bool) -> None:
        """Keep the engine awake between requests while `on`, since sleeping would empty the prefix cache."""
        awake, self._remembers, self._is_current = self._is_current, on, False
        if awake:
            self._rest()

    def sample(self, request: Request, stops: Sequence[str]) -> list[Sample]:
        from vllm import SamplingParams

        if obstacle := vllm_refuses(temperatures=[request.temperature]):
            raise WorkbenchError(obstacle)
        parameters = [
            SamplingParams(
                n=1,
                temperature=request.temperature,
                top_p=request.top_p,
                top_k=request.top_k,
                min_p=request.min_p,
                max_tokens=room,
                # From the row's own random numbers, so that no two rows or steps share a seed.
                seed=int.from_bytes(hashlib.sha256(draws.tobytes()).digest()[:7]),
                stop_token_ids=list(request.stop_ids),
                logprobs=request.top,
                stop=list(stops),
                detokenize=bool(stops),
            )
            for draws, room in zip(request.draws, request.rooms, strict=True)
        ]
        prompts = [{"prompt_token_ids": list(prompt)} for prompt in request.prompts]
        torch.cuda.empty_cache()
        # Unsloth's engine wakes when it generates.
        if self._sleeps and not self._shared and not self._is_current:
            self._engine.wake_up()
        try:
            if not self._is_current and self._has_adapter:
                self._lora_request = self._adapter()
            elif not self._is_current:
                self._send_weights()
            self._is_current = self._remembers
            generate = self._model.fast_generate if self._shared else self._engine.generate
            results = generate(
                prompts, sampling_params=parameters, lora_request=self._lora_request, use_tqdm=False
            )
        finally:
            if not self._is_current:
                self._rest()
        return [_sample_of(result.outputs[0], request.top) for result in results]

    def _adapter(self) -> Any:
        """Hand vLLM the current adapter.

        Under a name or id that was used before, it would sample an older one.
        """
        if self._shared:
            return self._model.load_lora(self._scratch.name, load_tensors=True)
        from vllm.lora.request import LoRARequest

        shutil.rmtree(Path(self._scratch.name, str(self._version)), ignore_errors=True)
        self._version += 1
        folder = str(Path(self._scratch.name, str(self._version)))
        self._model.save_pretrained(folder, save_embedding_layers=False)
        return LoRARequest(
            f"policy-{self._version}", self._version, folder, is_3d_lora_weight=self._fused_experts
        )

    def _send_weights(self) -> None:
        weights = [(name, weight.detach()) for name, weight in self._model.named_parameters()]
        self._engine.apply_model(lambda model: model.load_weights(weights))
        # Its keys and values were made by the earlier weights.
        self._engine.reset_prefix_cache()

    def _rest(self) -> None:
        if self._sleeps:
            self._engine.sleep(1)

    def close(self) -> None:
        self._scratch.cleanup()
        self._engine.llm_engine.engine_core.shutdown()


def _start(source: Source, settings: Settings, longest: int, fused_experts: bool) -> Any:
    set_environment()
    try:
        from vllm import LLM
    except Exception as error:  # As where it was built for another torch or CUDA.
        raise WorkbenchError(f"vllm is installed but does not import: {error}") from error
    return LLM(
        model=str(whole_model(source, settings)),
        trust_remote_code=source.is_trusted,
        dtype="bfloat16" if settings.precision == "bf16" else "float32",
        seed=settings.seed,
        max_model_len=longest,
        gpu_memory_utilization=settings.vllm_memory_share,
        enable_lora=bool(settings.lora_rank),
        max_lora_rank=allowed_rank(settings.lora_rank),
        enable_mixed_moe_lora_format=fused_experts,
        enable_prefix_caching=True,
        enable_sleep_mode=settings.vllm_sleep,
        # The defaults are log-probs before temperature, and the checkpoint's own sampling settings.
        logprobs_mode="processed_logprobs",
        generation_config="vllm",
    )


def _sample_of(output: Any, top: int) -> Sample:
    if output.finish_reason not in ("stop", "length"):
        raise WorkbenchError(f"vLLM gave up a request, with the reason {output.finish_reason!r}.")
    logprob = (step[token].logprob for step, token in zip(output.logprobs, output.token_ids, strict=True))
    # Each position holds the sampled token beside the likeliest ones, in no stated order.
    ranked = [
        pair
        for step in output.logprobs
        for pair in sorted(
            ((token, candidate.logprob) for token, candidate in step.items()), key=lambda p: -p[1]
        )[:top]
    ]
    finished = output.finish_reason == "stop"
    top_ids, top_logprobs = zip(*ranked, strict=True) if ranked else ((), ())
    return Sample(tuple(output.token_ids), tuple(logprob), (), finished, top_ids, top_logprobs)
