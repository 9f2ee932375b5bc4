"""A GRPOConfig's values, with a record of which have been carried over and which could not be."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from workbench.core.errors import WorkbenchError
from workbench.core.other_names import parameter_advice
from workbench.core.values import Count, invalid, json_text

# TRL 1.20's, for what a dictionary leaves out. Any other is off by default.
DEFAULTS: dict[str, Any] = {
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 1,
    "num_generations": 8,
    "num_iterations": 1,
    "num_train_epochs": 3.0,
    "max_steps": -1,
    "max_completion_length": 512,
    "learning_rate": 1e-6,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0,
    "weight_decay": 0.0,
    "optim": "adamw_torch_fused",
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_epsilon": 1e-8,
    "max_grad_norm": 1.0,
    "gradient_checkpointing": True,
    "seed": 42,
    "save_strategy": "steps",
    "save_steps": 500,
    "eval_strategy": "no",
    "logging_steps": 10,
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "repetition_penalty": 1.0,
    "shuffle_dataset": True,
    "train_sampling_strategy": "random",
    "loss_type": "dapo",
    "scale_rewards": "group",
    "multi_objective_aggregation": "sum_then_normalize",
    "importance_sampling_level": "token",
    "beta": 0.0,
    "entropy_coef": 0.0,
    "epsilon": 0.2,
    "sapo_temperature_pos": 1.0,
    "sapo_temperature_neg": 1.05,
    "vespo_k_pos": 2.0,
    "vespo_lambda_pos": 3.0,
    "vespo_k_neg": 3.0,
    "vespo_lambda_neg": 2.0,
    "top_entropy_quantile": 1.0,
    "use_bias_correction_kl": True,
    "vllm_mode": "colocate",
    "vllm_gpu_memory_utilization": 0.3,
    "vllm_importance_sampling_correction": True,
    "vllm_importance_sampling_mode": "sequence_mask",
    "vllm_importance_sampling_clip_max": 3.0,
}
_COUNTS = {"per_device_train_batch_size", "gradient_accumulation_steps", "num_generations", "num_iterations"}
_COUNTS |= {"steps_per_generation", "generation_batch_size"}
_UNSET_NUMBERS = ("warmup_ratio", "eval_steps", "min_p")
# These change no result: logging, loading, compiling and serving. Or they only tune what another turns on.
_PLUMBING = re.compile(
    r"(?:log|logging|dataloader|ddp|hub|trackio|torch|eval|do|include|save|ds3|vllm_server|ref_model|liger"
    r"|accelerator)_\w+|\w+_full_eval|\w*transformers_(?:paged|continuous_batching\w*)|entropy_(?:coef_\w+|target)"
    r"|project|run_name|tf32|debug|local_rank|length_column_name|label_names|use_cache|use_liger_kernel"
    r"|disable_(?:tqdm|dropout)|average_tokens_across_devices|skip_memory_metrics|remove_unused_columns"
    r"|per_device_eval_batch_size|gradient_checkpointing_kwargs|pad_to_multiple_of|cache_implementation"
    r"|num_completions_to_print|vllm_(?:model_impl|group_port|tensor_parallel_size|max_model_length)"
    r"|prediction_loss_only|batch_eval_metrics|enable_jit_checkpoint|cast_lm_head_to_fp32|full_determinism"
)


class Config:
    def __init__(self, config: Any) -> None:
        self._given = as_mapping(config, "a GRPOConfig")
        self._read: set[str] = set()
        self.left_out: dict[str, str] = {}

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        value = self._given.get(name, DEFAULTS.get(name))
        value = getattr(value, "value", value)  # Of an enum.
        # From YAML or a command line, numbers and mappings may come as text.
        try:
            return value if value is None else TypeAdapter(_kind_of(name)).validate_python(value)
        except ValidationError as error:
            raise invalid(error, name) from None

    def choice(self, name: str, choices: Mapping[Any, Any]) -> Any:
        if self[name] not in choices:
            raise WorkbenchError(
                f"{name} cannot be {self[name]!r:.60}. Choose from: {', '.join(map(str, choices))}."
            )
        return choices[self[name]]

    def leave_out(self, name: str, why: str) -> None:
        self.left_out[name] = why

    def leave_out_the_rest(self) -> None:
        """List whatever nobody has read and that is turned on, even if only a later TRL knows it."""
        for name, value in self._given.items():
            is_off = value == DEFAULTS[name] if name in DEFAULTS else value in (None, False, [], {}, "")
            if not (name in self._read or is_off or _PLUMBING.fullmatch(name)):
                self.leave_out(name, parameter_advice(name, []) or "It has no counterpart here.")


def _kind_of(name: str) -> Any:
    if name in _COUNTS:
        return Count
    if name in _UNSET_NUMBERS or type(DEFAULTS.get(name)) in (int, float):
        return int | float
    return Annotated[dict[str, Any], BeforeValidator(json_text)] if name.endswith("_kwargs") else Any


def as_mapping(config: Any, kind: str) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping) and not hasattr(config, "to_dict"):
        raise WorkbenchError(f"This takes {kind} or a dictionary, not a {type(config).__name__}.")
    return dict(config if isinstance(config, Mapping) else config.to_dict() if config is not None else {})
