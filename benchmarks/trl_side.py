"""TRL's and transformers' side of the benchmark. It runs in TRL's environment."""

import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    GenerationConfig,
    TrainerCallback,
)
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer

from benchmarks.worker import Turns, move_adapter, untied
from workbench.tasks.loading import load_task

turns = Turns()
job = turns.job
task = load_task(job.task)
problems = task.train[: job.steps * job.prompts_per_step]
chats = [[{"role": "user", "content": problem.prompt}] for problem in problems]
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(job.model, padding_side="left")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
dtype = torch.bfloat16 if job.precision == "bf16" else torch.float32
model = AutoModelForCausalLM.from_pretrained(job.model, dtype=dtype).to(job.device)
continuous = job.options.get("continuous_batching")


class TimedTrainer(GRPOTrainer):
    def _generate(self, *arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        generated = super()._generate(*arguments, **options)
        turns.sampling_seconds += time.perf_counter() - started
        return generated


class Steps(TrainerCallback):
    tokens = 0

    def reward(self, completions: list, completion_ids: list, index: list[int], **_: Any) -> list[float]:
        self.tokens = sum(map(len, completion_ids))
        answers = zip(index, completions, strict=True)
        correct = [task.check(problems[place], chat[0]["content"]) for place, chat in answers]
        return untied(correct, job.samples_per_prompt)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        turns.ready()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        turns.step_done(self.tokens)


def shared_options(scratch: str, rows: int) -> dict[str, Any]:
    return {
        "output_dir": scratch,
        "max_steps": job.steps,
        "per_device_train_batch_size": job.options["micro_batch"],
        "gradient_accumulation_steps": rows // job.options["micro_batch"],
        "learning_rate": job.learning_rate,
        "lr_scheduler_type": "constant",
        "bf16": job.precision == "bf16",
        "use_cpu": job.device == "cpu",
        "gradient_checkpointing": False,
        "logging_strategy": "no",
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def adapter() -> LoraConfig | None:
    rank = job.lora_rank
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear") if rank else None


def train_dpo(scratch: str) -> None:
    steps, losses = Steps(), list[float]()

    class Counting(DPOTrainer):
        def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
            loss = super().compute_loss(model, inputs, *arguments, **options)
            if len(losses) == self.args.gradient_accumulation_steps:
                steps.tokens = 0
                losses.clear()
            steps.tokens += int(inputs["completion_mask"].sum())
            losses.append(loss.item())
            turns.loss = sum(losses) / len(losses)
            return loss

    options = shared_options(scratch, job.prompts_per_step)
    trainer = Counting(
        model,
        args=DPOConfig(**options, beta=0.1, max_length=None, train_sampling_strategy="sequential"),
        train_dataset=Dataset.from_list([dict(problem.data) for problem in problems]),
        processing_class=tokenizer,
        peft_config=adapter(),
        callbacks=[steps],
    )
    move_adapter({name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad})
    trainer.train()


def train_grpo(scratch: str) -> None:
    config = GRPOConfig(
        **shared_options(scratch, job.prompts_per_step * job.samples_per_prompt),
        num_generations=job.samples_per_prompt,
        max_completion_length=job.max_new_tokens,
        loss_type="grpo",
        beta=0.0,
        shuffle_dataset=False,
        use_transformers_continuous_batching=continuous is not None,
        transformers_continuous_batching_config=continuous,
        cache_implementation=job.options.get("cache"),
    )
    steps = Steps()
    TimedTrainer(
        model,
        reward_funcs=steps.reward,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": chats, "index": range(len(chats))}),
        processing_class=tokenizer,
        peft_config=adapter(),
        callbacks=[steps],
    ).train()


def sample(prompts: list[list[int]]) -> int:
    """The number of tokens sampled, stop tokens included."""
    stop = tokenizer.eos_token_id
    config = GenerationConfig(
        do_sample=True,
        top_k=0,
        max_new_tokens=job.max_new_tokens,
        eos_token_id=stop,
        pad_token_id=stop,
        cache_implementation=job.options.get("cache"),
    )
    if continuous is not None:
        batching = ContinuousBatchingConfig(**continuous)
        results = model.generate_batch(prompts, config, batching, progress_bar=False).values()
        if len(results) != len(prompts) or any(result.error for result in results):
            raise RuntimeError("generate_batch lost requests.")
        return sum(len(result.generated_tokens) for result in results)
    tokens, size = 0, job.options["batch"]
    for start in range(0, len(prompts), size):
        inputs = tokenizer.pad({"input_ids": prompts[start : start + size]}, return_tensors="pt")
        whole = model.generate(**inputs.to(job.device), generation_config=config)
        rows = whole[:, inputs.input_ids.shape[1] :]
        tokens += sum(row.index(stop) + 1 if stop in row else len(row) for row in rows.tolist())
    return tokens


if job.trains:
    with tempfile.TemporaryDirectory() as folder:
        (train_dpo if job.method == "dpo" else train_grpo)(folder)
else:
    encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    turns.ready()
    for first in range(0, len(encoded), job.prompts_per_step):
        batch = encoded[first : first + job.prompts_per_step]
        turns.step_done(sample([ids for ids in batch for _ in range(job.samples_per_prompt)]))
