"""A strict stand-in for vLLM, with its names, its defaults and its traps. It shares no code with the product.

test_real_packages.py holds these names and defaults to the released wheel's source.
"""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

ENGINES = []


@dataclass(kw_only=True)
class SamplingParams:
    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: list[str] | None = None
    stop_token_ids: list[int] | None = None
    max_tokens: int | None = 16
    logprobs: int | None = None
    detokenize: bool = True

    def __post_init__(self):
        assert 0 <= self.temperature <= 2 and 0 < self.top_p <= 1
        assert self.detokenize or not self.stop, "stop strings need detokenize"
        assert self.temperature or self.n == 1
        assert self.seed is None or 0 <= self.seed < 2**63


@dataclass
class Logprob:
    logprob: float


@dataclass
class CompletionOutput:
    token_ids: list[int]
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: str | None = None


class LLM:
    def __init__(
        self,
        model,
        *,
        skip_tokenizer_init=False,
        trust_remote_code=False,
        dtype="auto",
        seed=0,
        gpu_memory_utilization=0.92,
        max_model_len=None,
        enable_lora=False,
        max_lora_rank=16,
        enable_mixed_moe_lora_format=False,
        max_num_seqs=None,
        enable_prefix_caching=None,
        enable_sleep_mode=False,
        logprobs_mode="raw_logprobs",
        max_logprobs=20,
        generation_config="auto",
    ):
        if gpu_memory_utilization > 0.9:
            raise ValueError("Free memory on startup is less than desired. Decrease gpu_memory_utilization.")
        assert max_lora_rank in (1, 8, 16, 32, 64, 128, 256, 320, 512)
        assert logprobs_mode in ("raw_logprobs", "processed_logprobs") and not trust_remote_code
        multimodal = hasattr(AutoConfig.from_pretrained(model), "vision_config")
        assert not (multimodal and skip_tokenizer_init), "its processor needs the tokenizer"
        self.options = SimpleNamespace(**locals())
        self.adapters, self.prefixes, self.seeds = {}, {}, []
        self.asleep = self.shut_down = False
        self.naps, self.weights = 0, {}
        self.llm_engine = SimpleNamespace(
            engine_core=SimpleNamespace(shutdown=self._shutdown), model_config=self.options
        )
        ENGINES.append(self)

    def generate(self, prompts, sampling_params=None, *, use_tqdm=True, lora_request=None):
        assert not self.asleep and not self.shut_down
        with torch.random.fork_rng():
            model = self._model(lora_request)
        each = sampling_params if isinstance(sampling_params, list) else [sampling_params] * len(prompts)
        return [
            SimpleNamespace(outputs=[self._one(model, prompt["prompt_token_ids"], p, j) for j in range(p.n)])
            for prompt, p in zip(prompts, each, strict=True)
        ]

    def sleep(self, level=1):
        assert self.options.enable_sleep_mode and level == 1 and not self.asleep
        self.asleep, self.naps = True, self.naps + 1

    def wake_up(self):
        assert self.asleep
        self.asleep = False

    def apply_model(self, func):
        assert not self.asleep, "its weights are not on the device"

        def load_weights(weights):
            self.weights |= {name: weight.clone() for name, weight in weights}

        return [func(SimpleNamespace(load_weights=load_weights))]

    def reset_prefix_cache(self):
        self.prefixes.clear()
        return True

    def _shutdown(self):
        self.shut_down = True

    def _model(self, request):
        base = AutoModelForCausalLM.from_pretrained(self.options.model, dtype=self.options.dtype)
        if request is None:
            assert not base.load_state_dict(self.weights, strict=False).unexpected_keys
            return self.prefixes.setdefault(None, base)
        assert self.options.enable_lora
        # A known id is not loaded again, and the prefix cache knows an adapter by its name and path.
        if request.lora_int_id not in self.adapters or request.load_inplace:
            loaded = PeftModel.from_pretrained(base, request.lora_path)
            assert loaded.peft_config["default"].r <= self.options.max_lora_rank
            if loaded.peft_config["default"].target_parameters:
                assert self.options.enable_mixed_moe_lora_format and request.is_3d_lora_weight
            self.adapters[request.lora_int_id] = loaded
        return self.prefixes.setdefault(
            (request.lora_name, request.lora_path), self.adapters[request.lora_int_id]
        )

    @torch.no_grad()
    def _one(self, model, prompt, parameters, index):
        options, ids, logprobs = self.options, [], []
        assert type(prompt) is list and (parameters.logprobs or 0) <= options.max_logprobs
        assert not (parameters.detokenize and options.skip_tokenizer_init)
        self.seeds.append(options.seed if parameters.seed is None else parameters.seed + index)
        generator, reason = torch.Generator().manual_seed(self.seeds[-1]), None
        shipped = options.generation_config != "vllm" and GenerationConfig.from_pretrained(options.model)
        while reason is None:
            raw = model(torch.tensor([prompt + ids])).logits[0, -1].float()
            probs = (raw / (parameters.temperature or 1)).softmax(0)
            probs[probs < parameters.min_p * probs.max()] = 0
            probs[probs.argsort(descending=True)[parameters.top_k or len(probs) :]] = 0
            ranked, order = (probs / probs.sum()).sort(descending=True)
            probs[order[1:][ranked.cumsum(0)[:-1] > parameters.top_p]] = 0
            if shipped and shipped.top_k:
                probs[order[shipped.top_k :]] = 0
            ids.append(int(probs.multinomial(1, generator=generator) if parameters.temperature else order[0]))
            shown = raw.softmax(0) if options.logprobs_mode == "raw_logprobs" else probs / probs.sum()
            listed = [ids[-1], *order[: parameters.logprobs or 0].tolist()]
            logprobs.append({token: Logprob(float(shown[token].log())) for token in listed})
            if ids[-1] in (parameters.stop_token_ids or ()):
                reason = "stop"
            elif len(ids) == parameters.max_tokens or len(prompt + ids) == options.max_model_len:
                reason = "length"
        return CompletionOutput(ids, None if parameters.logprobs is None else logprobs, reason)
