"""TRL's own gradient of one batch under each of some configs, for the environment that has TRL."""

import json
import sys
from pathlib import Path

import torch
from datasets import Dataset
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer


def by_sum(completion_ids, **_):
    return [sum(ids) % 5 / 2 for ids in completion_ids]


def by_length(completion_ids, **_):
    return [None if ids[0] % 4 == 0 else len(ids) / 10 for ids in completion_ids]


def one_batch(model_folder, options, folder):
    tokenizer = AutoTokenizer.from_pretrained(model_folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    chats = [[{"role": "user", "content": f"Make {a + 7} from {a},7"}] for a in range(1, 9)]
    config = GRPOConfig(
        output_dir=str(folder), use_cpu=True, bf16=False, gradient_checkpointing=False, **options
    )
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    trainer = GRPOTrainer(
        model, [by_sum, by_length], config, Dataset.from_dict({"prompt": chats}), None, tokenizer
    )
    trainer.current_gradient_accumulation_steps = config.gradient_accumulation_steps
    model.train()
    rows = [{"prompt": chat} for chat in chats[:3] for _ in range(config.num_generations)]
    whole, generate = {}, trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda rows: whole.update(generate(rows)) or dict(whole)
    for micro_batch in range(config.gradient_accumulation_steps):
        inputs = trainer._prepare_inputs(rows)
        if not micro_batch and config.num_iterations > 1:  # As a first update would, so that ratios leave 1.
            for weight in model.parameters():
                weight.data += 0.1 * weight.data.std() * torch.randn_like(weight)
        trainer.compute_loss(model, inputs).backward()
        trainer._step += 1
    named = dict(model.named_parameters())
    save_file({name: weight.data for name, weight in named.items()}, folder / "weights.safetensors")
    save_file({name: weight.grad for name, weight in named.items()}, folder / "gradients.safetensors")
    prompts = [
        ids[mask.bool()].tolist() for ids, mask in zip(whole["prompt_ids"], whole["prompt_mask"], strict=True)
    ]
    batch = {
        "config": config.to_dict(),
        "prompts": prompts,
        "padded_completions": whole["completion_ids"].tolist(),
    }
    (folder / "batch.json").write_text(json.dumps(batch, default=str))


if __name__ == "__main__":
    model_folder, out = sys.argv[1], Path(sys.argv[2])
    for name, options in json.loads((out / "cases.json").read_text()).items():
        (out / name).mkdir()
        one_batch(model_folder, options, out / name)
    (out / "defaults.json").write_text(
        json.dumps(GRPOConfig(use_cpu=True, bf16=False).to_dict(), default=str)
    )
