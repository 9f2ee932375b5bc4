"""Named bundles of settings. Each can be overridden singly."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "model": "micro",
        "task": "countdown_easy",
        "steps": 2,
        "prompts_per_step": 8,
        "samples_per_prompt": 4,
        "max_new_tokens": 10,
        "learning_rate": 1e-3,
        "eval_every": 0,
        "eval_problems": 8,
        "eval_samples": 4,
        "checkpoint_every": 0,
    },
    "tiny": {
        "model": "tiny",
        "task": "countdown",
        "steps": 120,
        "prompts_per_step": 16,
        "samples_per_prompt": 8,
        "max_new_tokens": 20,
        "learning_rate": 1e-4,
        "warmup_steps": 5,
        "eval_every": 60,
        "eval_problems": 128,
        "eval_samples": 32,
        "checkpoint_every": 30,
        "sample_batch_size": 512,
    },
    "small": {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "task": "arithmetic",
        "steps": 22,
        "prompts_per_step": 8,
        "samples_per_prompt": 8,
        "max_new_tokens": 32,
        "learning_rate": 3e-4,
        "lora_rank": 16,
        "eval_every": 0,
        "eval_problems": 64,
        "eval_samples": 4,
        "checkpoint_every": 5,
        "micro_batch_tokens": 2048,
    },
}

# Questions from a file need room for working, so each step and evaluation holds fewer of them.
FOR_TASK_FILES: dict[str, dict[str, Any]] = {
    "smoke": {},
    "tiny": {"max_new_tokens": 64},
    "small": {"max_new_tokens": 192, "prompts_per_step": 4, "eval_problems": 16, "eval_samples": 2},
}
