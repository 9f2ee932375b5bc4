"""Every setting of a run, declared once for Python, notebooks, the command line and YAML."""

import json
import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from workbench.errors import WorkbenchError, unknown
from workbench.runs.given import OF_ANY_TASK, as_stored, check_functions, check_tools
from workbench.runs.mirror import check_mirror
from workbench.runs.presets import PRESETS, room_for
from workbench.tasks.names import ARENA, ENVIRONMENTS, check_task, is_function, names_in

BUILT_MODELS = ("tiny", "micro")
# These change what is stored, shown or held in memory, and are no part of a run's identity.
INCIDENTAL = frozenset(
    {
        "preset",
        "runs_dir",
        "progress",
        "mirror",
        "checkpoint_every",
        "keep_checkpoints",
        "token_log_budget",
        "kl_log_share",
        "watch_every",
        "top_tokens",
        "spike_factor",
        "spike_memory_mb",
        "micro_batch_tokens",
        "sample_batch_size",
        "gradient_checkpointing",
        "fastest_path",
        "devices",
        "vllm_memory_share",
        "vllm_sleep",
        "max_logprob_gap",
    }
)
OF_THE_TASK = (
    "task",
    "eval_task",
    "task_columns",
    "checker",
    "prompt_template",
    "split_seed",
    "split_version",
    "tools",
    "attempts",
)
# These count in a run's identity by what they lead to, and not by how they are written.
BY_CONTENTS = frozenset({"model", "reference", "rewards", *OF_THE_TASK})
# A checkpoint means nothing under other values of these.
FIXED_AT_START = ("preset", "lora_rank", "lora_alpha", "load_in_4bit")
# With the model, the task and the token limit, these decide whether two evaluations can be compared.
EVALUATION = (
    "eval_split",
    "eval_problems",
    "eval_samples",
    "eval_temperature",
    "eval_top_p",
    "open_ended",
    "stop",
    "system_prompt",
    "use_chat_template",
    "chat_template_kwargs",
    "max_prompt_tokens",
    "max_turns",
    "max_turn_tokens",
    "max_context_tokens",
    "max_observation_tokens",
)


def refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def default_runs_dir() -> str:
    return os.environ.get("WORKBENCH_RUNS_DIR") or "runs"


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _json_text(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError:
        raise ValueError('Input should be a JSON object, such as {"name": "value"}') from None


def _strings(value: Any) -> Any:
    """One string, or several as a list or in JSON."""
    if isinstance(value, str):
        return _json_text(value) if value.startswith('["') else [value]
    return list(value) or None if isinstance(value, list | tuple) else value


def _off_or_at_least_1(value: float) -> float:
    if 0 < value < 1:
        raise ValueError("Input should be at least 1, or 0 for off")
    return value


Whole = Annotated[int, BeforeValidator(refuse_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(refuse_bool), Field(ge=1)]
NonNegative = Annotated[float, BeforeValidator(refuse_bool), Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[NonNegative, Field(gt=0)]
Share = Annotated[NonNegative, Field(le=1)]
PositiveShare = Annotated[Share, Field(gt=0)]
PathText = Annotated[str, BeforeValidator(_path_as_text), Field(min_length=1)]


class Settings(BaseModel):
    """Resolved settings. Fields without a default get theirs from the preset; see docs/settings.md."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: str
    model: PathText
    reference: PathText | None = None
    task: PathText
    eval_task: PathText | None = None
    task_columns: Annotated[dict[str, str | list[str] | None] | None, BeforeValidator(_json_text)] = None
    checker: PathText | None = None
    prompt_template: str | None = None
    split_seed: Whole = 0
    split_version: Annotated[Count, Field(le=2)] = 2
    tools: Annotated[list[PathText], Field(min_length=1)] | None = None
    attempts: Count | None = None
    rewards: Annotated[list[PathText], Field(min_length=1)] | None = None
    reward_weights: (
        list[Annotated[float, BeforeValidator(refuse_bool), Field(allow_inf_nan=False)]] | None
    ) = None
    seed: Annotated[Whole, Field(lt=2**32)] = 0
    steps: Whole | None = None
    token_budget: Count | None = None

    prompts_per_step: Count
    samples_per_prompt: Count
    max_new_tokens: Count
    max_prompt_tokens: Count | None = None
    max_turns: Count = 16
    max_turn_tokens: Count | None = None
    max_context_tokens: Count | None = None
    max_observation_tokens: Count = 1024
    turn_seconds: Annotated[Positive, Field(le=86_400)] = 30.0
    temperature: Positive = 1.0
    top_p: PositiveShare = 1.0
    truncated: Literal["wrong", "judge", "mask"] = "wrong"
    open_ended: bool = False
    stop: Annotated[list[Annotated[str, Field(min_length=1)]] | None, BeforeValidator(_strings)] = None
    system_prompt: str | None = None
    use_chat_template: bool = True
    chat_template_kwargs: Annotated[dict[str, JsonValue], BeforeValidator(_json_text)] = {}

    learning_rate: NonNegative
    warmup_steps: Whole = 0
    max_grad_norm: NonNegative = 1.0
    weight_decay: NonNegative = 0.0
    updates_per_batch: Count = 2
    epochs_per_batch: Count = 1
    sampler_lag: Whole = 0
    lora_rank: Whole = 0
    lora_alpha: Positive | None = None
    importance_cap: Annotated[NonNegative, AfterValidator(_off_or_at_least_1)] = 0.0
    max_logprob_gap: Positive | None = None

    eval_every: Whole
    eval_split: Literal["test", "validation"] = "test"
    eval_problems: Count
    eval_samples: Count
    eval_temperature: NonNegative = 1.0
    eval_top_p: PositiveShare = 1.0
    eval_max_new_tokens: Count | None = None

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    backend: Literal["auto", "transformers", "unsloth"] = "auto"
    sampler: Literal["auto", "builtin", "vllm"] = "auto"
    load_in_4bit: bool = False
    devices: Count = 1
    fastest_path: Literal["native", "fast", "plain"] = "native"
    gradient_checkpointing: bool = False
    vllm_memory_share: PositiveShare = 0.4
    vllm_sleep: bool = False
    micro_batch_tokens: Count = 4096
    sample_batch_size: Count = 128

    runs_dir: PathText = Field(default_factory=default_runs_dir)
    checkpoint_every: Whole
    keep_checkpoints: Count = 2
    token_log_budget: Whole = 200_000
    kl_log_share: Share = 0.25
    watch_every: Whole = 4
    top_tokens: Annotated[Whole, Field(le=20)] = 4
    spike_factor: Annotated[NonNegative, Field(gt=1)] = 10.0
    spike_memory_mb: NonNegative = 2048.0
    progress: bool = True
    mirror: Literal["tensorboard", "wandb"] | None = None

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.steps is None and self.token_budget is None:
            raise ValueError("steps or token_budget must be set")
        return self

    @property
    def builds_model(self) -> bool:
        return self.model in BUILT_MODELS

    @property
    def has_own_rewards(self) -> bool:
        return any(name not in OF_ANY_TASK for name in self.rewards or ())

    @property
    def may_take_turns(self) -> bool:
        """Without loading the task. A user's code may be an environment."""
        names = [*names_in(self.task), *names_in(self.eval_task)]
        played = any(name in ENVIRONMENTS or name.startswith(ARENA) or is_function(name) for name in names)
        return played or bool(self.tools or self.attempts)

    @property
    def judges_truncated(self) -> bool:
        return self.truncated == "judge"

    @property
    def eval_token_limit(self) -> int:
        return self.eval_max_new_tokens or self.max_new_tokens

    @property
    def conditions(self) -> dict[str, Any]:
        """Runs that differ in any of these cannot be compared."""
        named = {name: getattr(self, name) for name in ("model", *OF_THE_TASK, *EVALUATION)}
        return named | {"eval_max_new_tokens": self.eval_token_limit}

    def share_done(self, steps: int, tokens: int) -> float:
        """1 or more at whichever limit comes first."""
        limits = ((steps, self.steps), (tokens, self.token_budget))
        return max(used / limit if limit else 1.0 for used, limit in limits if limit is not None)

    @property
    def resolved_lora_alpha(self) -> float:
        return self.lora_alpha or 2 * self.lora_rank

    @property
    def rounding_gap(self) -> float:
        """The most, in nats a token, by which a sampler with the current weights differs from the trainer."""
        gap = 0.15 if self.load_in_4bit or self.precision == "bf16" else 0.02
        # vLLM's log-probs are those of the truncated distribution.
        return gap - math.log(self.top_p) if self.sampler == "vllm" else gap


def resolve_settings(given: Mapping[str, Any]) -> Settings:
    """The preset's settings under those given. None stands for the preset's value."""
    for name in given:
        if name not in Settings.model_fields:
            raise unknown("setting", name, Settings.model_fields)
    chosen = {name: value for name, value in given.items() if value is not None}
    preset = chosen["preset"] = str(chosen.get("preset", "tiny"))
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    chosen = as_stored(chosen, default_runs_dir())
    try:
        settings = Settings(**_preset_for(chosen) | chosen)
    except ValidationError as error:
        raise invalid(error) from None
    check_task(settings.task, settings.eval_task)
    check_functions(settings.checker, settings.rewards, settings.reward_weights)
    check_tools(settings.tools)
    check_mirror(settings.mirror)
    return settings


def departures(settings: Settings) -> dict[str, Any]:
    """The fewest settings that resolve to these, incidental ones aside."""
    given = {name: value for name, value in settings.model_dump().items() if value is not None}
    usual = {name: field.default for name, field in Settings.model_fields.items()} | _preset_for(given)
    own = {name: value for name, value in given.items() if name not in INCIDENTAL and value != usual[name]}
    return {"preset": settings.preset} | own


def _preset_for(chosen: Mapping[str, Any]) -> dict[str, Any]:
    defaults = dict(PRESETS[chosen["preset"]])
    tasks = (chosen.get("task", defaults["task"]), chosen.get("eval_task", ""))
    names = [name for task in tasks for name in names_in(str(task))]
    defaults |= room_for(
        chosen["preset"], names, assisted=bool(chosen.get("tools") or chosen.get("attempts"))
    )
    if "token_budget" in chosen:
        del defaults["steps"]
    return defaults


def invalid(error: ValidationError, name: str = "") -> WorkbenchError:
    """Pydantic's first complaint, in one line."""
    first = error.errors()[0]
    name = name or ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return WorkbenchError(f"{name} is missing.")
    return WorkbenchError(
        f"{name} cannot be {first['input']!r:.80}: {first['msg'].removeprefix('Value error, ')}."
    )
