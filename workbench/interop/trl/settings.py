"""The settings that a GRPOConfig, a LoraConfig and GRPOTrainer's other arguments come to."""

import math
from typing import Any

from workbench.interop.trl.config import Config, as_mapping
from workbench.tasks.data.memory import is_table, splits_of, table_of

_OPTIMIZERS = {"sgd": "sgd"} | dict.fromkeys(
    ["adamw_torch", "adamw_torch_fused", "adamw_hf", "paged_adamw_32bit"], "adamw"
)
_OPTIMIZERS |= dict.fromkeys(
    ["adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit"], "adamw_8bit"
)
_SCHEDULES = {name: name for name in ("constant", "linear", "cosine")}
_SCHEDULES |= {"constant_with_warmup": "constant", "cosine_with_min_lr": "cosine"}
_SAME_NAMES = ("learning_rate", "max_grad_norm", "weight_decay", "seed", "gradient_checkpointing")
_SAME_NAMES_TOO = ("reward_weights", "chat_template_kwargs", "trust_remote_code")
_OF_LORA = {
    "r": "lora_rank",
    "lora_alpha": "lora_alpha",
    "target_modules": "lora_targets",
    "modules_to_save": "lora_modules_to_save",
    "use_rslora": "use_rslora",
}
# What a LoraConfig may hold that makes no other adapter.
_BOOKKEEPING = (
    "task_type",
    "peft_type",
    "peft_version",
    "base_model_name_or_path",
    "megatron_core",
    "qalora_group_size",
)
# TRL shows the model the column `prompt`, and nothing else.
_PROMPT_ALONE = {"question": "prompt", "ignore": "*"} | dict.fromkeys(
    ["context", "choices", "distractors", "system", "history", "tools"]
)


def settings_of(config: Config, processes: int) -> dict[str, Any]:
    batches, steps_per_batch = _batches(config, processes)
    settings = {"preset": "gpu", "lora_rank": 0} | {
        name: config[name] for name in (*_SAME_NAMES, *_SAME_NAMES_TOO)
    }
    settings |= batches | _sampling(config) | _optimizer(config) | _schedule(config, steps_per_batch)
    return settings | _machine(config) | _records(config, steps_per_batch)


def _batches(config: Config, processes: int) -> tuple[dict[str, Any], int]:
    """TRL counts responses and optimiser steps. Also returns how many of its steps make one of ours."""
    group, accumulated, passes = (
        config[name] for name in ("num_generations", "gradient_accumulation_steps", "num_iterations")
    )
    at_once = config["per_device_train_batch_size"] * processes
    chunks = config["steps_per_generation"] or accumulated
    if (sampled := config["generation_batch_size"] or at_once * chunks) % group:
        at_once, sampled = group * processes, group * processes * chunks
        config.leave_out(
            "per_device_train_batch_size",
            f"It holds no whole groups, so it is taken as {group}, as Unsloth does.",
        )
    per_update = at_once * accumulated
    updates, rest = divmod(sampled, per_update)
    if not updates and passes == 1 and per_update % sampled == 0:
        sampled, rest = per_update, 0  # Several generations by the same weights are one batch.
    if rest or sampled // group < updates:
        config.leave_out("steps_per_generation", "Here each update takes whole groups, of one batch.")
    updates = min(max(updates, 1), sampled // group)
    if updates > 1:
        config.leave_out(
            "generation_batch_size",
            "Here each update takes whole groups, and its own token count as a denominator.",
        )
    by_micro_batch = {"loss_type": config["loss_type"] == "bnpo", "entropy_coef": config["entropy_coef"]}
    by_micro_batch["top_entropy_quantile"] = config["top_entropy_quantile"] < 1
    for name in filter(by_micro_batch.get, by_micro_batch) if accumulated * processes > 1 else ():
        config.leave_out(
            name, "TRL works it out within each micro-batch. Here no micro-batch changes a gradient."
        )
    settings = {"samples_per_prompt": group, "prompts_per_step": sampled // group}
    return settings | {"updates_per_batch": updates, "epochs_per_batch": passes}, updates * passes


def _sampling(config: Config) -> dict[str, Any]:
    drawn = {name: config[name] for name in ("temperature", "top_p", "top_k", "min_p")}
    for name in ("top_p", "top_k", "min_p"):
        if drawn[name] not in (None, 1 if name == "top_p" else 0, -1):
            config.leave_out(name, "It is set, and here the loss always uses the truncated distribution too.")
    if config["max_prompt_length"]:
        config.leave_out("max_prompt_length", "Longer prompts are left out, and not cut.")
    if config["max_completion_length"] is None:
        config.leave_out("max_completion_length", "Responses have a limit here. See max_new_tokens.")
    calls = config["max_tool_calling_iterations"]
    return (
        drawn
        | {f"eval_{name}": value for name, value in drawn.items()}
        | {
            "max_new_tokens": config["max_completion_length"],
            "max_prompt_tokens": config["max_prompt_length"],
            "truncated": "mask" if config["mask_truncated_completions"] else "judge",
            "max_turns": calls and calls + 1,
            "eval_samples": config["num_generations_eval"] or config["num_generations"],
        }
    )


def _optimizer(config: Config) -> dict[str, Any]:
    if config["optim"] not in _OPTIMIZERS:
        config.leave_out("optim", "AdamW takes its place. The setting optimizer takes any class of torch's.")
    adam = {name: config[name] for name in ("adam_beta1", "adam_beta2", "adam_epsilon")}
    optimizer = _OPTIMIZERS.get(config["optim"], "adamw")
    return {"optimizer": optimizer} | ({} if optimizer == "sgd" else adam)


def _schedule(config: Config, steps_per_batch: int) -> dict[str, Any]:
    kind, options = config["lr_scheduler_type"], dict(config["lr_scheduler_kwargs"] or {})
    settings: dict[str, Any] = {"lr_schedule": _SCHEDULES.get(kind, "linear")}
    if kind not in _SCHEDULES:
        config.leave_out("lr_scheduler_type", "A linear decay takes its place.")
    if kind == "cosine_with_min_lr":
        settings["min_lr_share"] = (
            options.pop("min_lr_rate", None) or options.pop("min_lr", 0) / config["learning_rate"]
        )
    if options:
        config.leave_out("lr_scheduler_kwargs", f"There is no counterpart of {', '.join(options)}.")
    # Below 1 it is a share. Transformers' `constant` has no warm-up, whatever is asked.
    warmups = config["warmup_steps"], config["warmup_ratio"]
    warmup = 0 if kind == "constant" else next(filter(None, warmups), 0)
    settings |= (
        {"warmup_share": warmup} if 0 < warmup < 1 else {"warmup_steps": math.ceil(warmup / steps_per_batch)}
    )
    steps, epochs = config["max_steps"], config["num_train_epochs"]
    return settings | ({"steps": math.ceil(steps / steps_per_batch)} if steps > 0 else {"epochs": epochs})


def _machine(config: Config) -> dict[str, Any]:
    loading = dict(config["model_init_kwargs"] or {})
    settings = {name: loading.pop(name) for name in loading.keys() & {"revision", "trust_remote_code"}}
    if others := loading.keys() - {"dtype", "torch_dtype", "attn_implementation", "device_map", "use_cache"}:
        config.leave_out(
            "model_init_kwargs", f"There is no counterpart of {', '.join(sorted(others))}. See load_in_4bit."
        )
    if config["fp16"]:
        config.leave_out("fp16", "It trains in bf16 where the hardware has that, and else in fp32.")
    settings |= {"precision": "fp32" if config["bf16"] is False and not config["fp16"] else None}
    settings |= {"device": "cpu" if config["use_cpu"] else None}
    corrects, mode = config["vllm_importance_sampling_correction"], config["vllm_importance_sampling_mode"]
    caps = config["vllm_importance_sampling_cap"], config["vllm_importance_sampling_clip_max"]
    share, sleeps = config["vllm_gpu_memory_utilization"], config["vllm_enable_sleep_mode"]
    if not config["use_vllm"]:
        return settings | {"importance_cap": 0}
    if corrects and mode != "token_truncate":
        config.leave_out(
            "vllm_importance_sampling_mode", "Each token's ratio is capped, as in token_truncate."
        )
    cap = (caps[0] or caps[1] or 3.0) if corrects else 0
    return settings | {
        "sampler": "vllm",
        "importance_cap": cap,
        "vllm_memory_share": share,
        "vllm_sleep": sleeps,
    }


def _records(config: Config, steps_per_batch: int) -> dict[str, Any]:
    def every(strategy: str, steps: float) -> int | None:
        if config[strategy] == "epoch" or (config[strategy] == "steps" and steps < 1):
            config.leave_out(strategy, "Intervals here are whole steps, so the preset's applies.")
        return math.ceil(steps / steps_per_batch) if config[strategy] == "steps" and steps >= 1 else None

    reported, folder = str(config["report_to"]), config["output_dir"]
    metric, is_higher = (
        str(config["metric_for_best_model"]).removeprefix("eval_"),
        config["greater_is_better"] is not False,
    )
    if config["load_best_model_at_end"] and metric != "reward":
        config.leave_out(
            "metric_for_best_model", "The best checkpoint is chosen by the reward. See best_metric."
        )
    return {
        "eval_every": every("eval_strategy", config["eval_steps"] or config["logging_steps"]),
        "checkpoint_every": every("save_strategy", config["save_steps"]),
        "keep_checkpoints": config["save_total_limit"],
        "best_metric": ("score" if is_higher or metric != "reward" else "-score")
        if config["load_best_model_at_end"]
        else None,
        "mirror": next((name for name in ("wandb", "tensorboard") if name in reported), None),
        "runs_dir": None if folder == "trainer_output" else folder,
    }


def settings_of_adapter(config: Config, peft_config: Any) -> dict[str, Any]:
    lora: dict[str, Any] = {"r": 8, "lora_alpha": 8} | as_mapping(peft_config, "a LoraConfig")
    if isinstance(targets := lora.get("target_modules"), str) and targets != "all-linear":
        lora["target_modules"] = None
    if not lora.get("target_modules"):
        config.leave_out(
            "target_modules", "Without a list of names, every linear layer is adapted. See lora_targets."
        )
    if {"lm_head", "embed_tokens"} & set(lora.get("modules_to_save") or ()):
        config.leave_out("modules_to_save", "They are trained, and here tied embeddings stay tied.")
    for name, value in lora.items():
        is_off = not value or (name, value) in (("bias", "none"), ("init_lora_weights", True))
        if not is_off and name not in (*_OF_LORA, *_BOOKKEEPING):
            config.leave_out(
                name, "Dropout is always off." if name == "lora_dropout" else "It has no counterpart here."
            )
    return {
        ours: sorted(value) if isinstance(value := lora.get(theirs), set) else value
        for theirs, ours in _OF_LORA.items()
    }


def settings_of_data(train_dataset: Any, eval_dataset: Any) -> dict[str, Any]:
    """Prompt as TRL does: a chat through the model's template, and any other text exactly as it is."""
    settings = {"task": train_dataset, "eval_task": eval_dataset}
    if not is_table(train_dataset):
        return settings
    table = next(iter(splits_of(train_dataset).values()))
    first = table_of(table.select([0]) if hasattr(table, "features") else table[:1]).rows[0]
    as_it_is = {"prompt_template": "{question}", "use_chat_template": False}
    return (
        settings
        | {"task_columns": _PROMPT_ALONE}
        | (as_it_is if isinstance(first.get("prompt"), str) else {})
    )
