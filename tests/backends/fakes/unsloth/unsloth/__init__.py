"""A stand-in for Unsloth on a GPU: stock transformers, plus the traps that its own CPU back end hides.

test_real_packages.py holds these names and defaults to those of its GPU classes.
"""

import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import peft
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

LOADED = []
LLAMAS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]


class FastLanguageModel:
    @staticmethod
    def from_pretrained(
        model_name,
        max_seq_length=2048,
        dtype=None,
        load_in_4bit=True,
        full_finetuning=False,
        device_map=None,
        trust_remote_code=False,
        use_gradient_checkpointing="unsloth",
        use_exact_model_name=False,
        fast_inference=False,
        gpu_memory_utilization=0.5,
        max_lora_rank=64,
        **kwargs,
    ):
        assert kwargs.keys() <= {"max_logprobs", "max_num_seqs"}
        assert use_exact_model_name, "another repository may be loaded"
        assert os.environ.get("UNSLOTH_DISABLE_STATISTICS") == "1" and not full_finetuning
        model = AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype)
        if load_in_4bit:
            for weight in model.parameters():
                weight.data = (weight * 8).round() / 8
        model.forward = _Forward(model, max_seq_length)
        if fast_inference:
            from vllm import LLM

            assert os.environ.get("UNSLOTH_VLLM_MERGED_ROLLOUT") == "0", "the adapter would round away"
            assert os.environ.get("UNSLOTH_VLLM_STANDBY_UTIL_OVERRIDE") == "1", "the share may be ignored"
            # The model is rebuilt around the engine's weights, from config.json alone.
            model.generation_config = GenerationConfig.from_model_config(model.config)
            sleeps = os.environ.get("UNSLOTH_VLLM_STANDBY", "0") != "0"
            rows = kwargs.get("max_num_seqs", 256)
            model.vllm_engine = LLM(
                model_name,
                gpu_memory_utilization=gpu_memory_utilization,
                max_model_len=max_seq_length if gpu_memory_utilization > 0.05 else 256,
                enable_lora=True,
                max_lora_rank=max_lora_rank,
                enable_sleep_mode=sleeps and not hasattr(model.config, "vision_config"),
                max_num_seqs=32 if rows == 256 else rows,
                logprobs_mode="processed_logprobs",
                max_logprobs=kwargs.get("max_logprobs", 0),
            )
        LOADED.append(model)
        return model, None

    @staticmethod
    def get_peft_model(
        model,
        r=16,
        target_modules=None,
        lora_alpha=16,
        lora_dropout=0.0,
        use_gradient_checkpointing="unsloth",
        random_state=3407,
        use_rslora=False,
        target_parameters=None,
    ):
        if r <= 0:
            raise TypeError(f"Unsloth: Rank of {r} must be larger than 0.")
        torch.manual_seed(random_state)
        config = peft.LoraConfig(
            r=r,
            use_rslora=use_rslora,
            lora_alpha=lora_alpha,
            lora_dropout=lora_dropout,
            target_modules=target_modules or LLAMAS,
        )
        adapted = peft.get_peft_model(model, config, autocast_adapter_dtype=False)
        if use_gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": True})
        if engine := getattr(model, "vllm_engine", None):
            from vllm.lora.request import LoRARequest

            def load_lora(save_directory, load_tensors=False):
                folder = save_directory
                if load_tensors:
                    adapted.save_pretrained(folder := str(Path(save_directory, uuid.uuid4().hex)))
                return LoRARequest(folder, len(engine.adapters) + 1, folder)

            def fast_generate(*arguments, **options):
                engine.asleep = False
                return engine.generate(*arguments, **options)

            adapted.load_lora, adapted.fast_generate = load_lora, fast_generate
        return adapted

    @staticmethod
    def for_inference(model):
        return model.eval()

    @staticmethod
    def for_training(model):
        return model.train()


class _Forward:
    def __init__(self, model, longest):
        self.model, self.longest, self.cache = model, longest, None
        self.most_logits = 0

    def __call__(
        self,
        input_ids,
        attention_mask=None,
        position_ids=None,
        past_key_values=None,
        use_cache=None,
        logits_to_keep=0,
        return_dict=None,
    ):
        model, training = self.model, self.model.training
        assert training or not torch.is_grad_enabled(), "outside training mode nothing is checkpointed"
        if past_key_values is None:
            self.cache = None
        else:
            assert position_ids is not None and input_ids.shape[1] == 1 and not training
        output = model.model(
            input_ids=input_ids[:, : self.longest],
            attention_mask=None if training else attention_mask,
            position_ids=position_ids,
            # Its own buffers, whatever was done to the cache that it gave out.
            past_key_values=self.cache,
            use_cache=use_cache and not training,
        )
        self.cache, states = output.past_key_values, output.last_hidden_state
        states = states[:, -logits_to_keep:] if isinstance(logits_to_keep, int) else states
        if os.environ.get("UNSLOTH_RETURN_HIDDEN_STATES", "0") != "1":
            states = model.lm_head(states)
            self.most_logits = max(self.most_logits, states.shape[1])
        if past_key_values is not None and not return_dict:
            return states, past_key_values
        return SimpleNamespace(logits=states, past_key_values=self.cache and ((None, None),))
