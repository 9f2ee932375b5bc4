"""The workloads, their prompts, and the settings among which the other side's fastest is chosen."""

import json
import tempfile
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.tasks.loading import load_problems

_LONG_PROMPT_TOKENS = 500
_QUESTIONS, _FEWEST_QUESTIONS = 200, 60
# Continuous batching otherwise sets aside most of the machine's memory.
_PAGED = {"num_blocks": 256, "block_size": 32, "max_batch_tokens": 512}
_PAGED_ON_A_GPU = {"num_blocks": 4096, "block_size": 32, "max_batch_tokens": 8192}
_SHAPE = {
    "prompts_per_step": 4,
    "samples_per_prompt": 8,
    "max_new_tokens": 128,
    "lora_rank": 16,
    "steps_per_round": 1,
    "trains": True,
}


@dataclass(frozen=True)
class Workload:
    shape: dict[str, Any]
    must_reach: float
    aim: float
    ours: dict[str, Any]
    # The fastest on the machine in docs/performance.md. `--tune` chooses again.
    trl: dict[str, Any]
    # Where `--tune` starts on a GPU. They have not been timed.
    trl_on_a_gpu: dict[str, Any]
    most_memory: float | None = None

    def ways_to_generate(self, device: str) -> list[dict[str, Any]]:
        paged = _PAGED | {"num_blocks": max(256, 6 * self._rows)} if device == "cpu" else _PAGED_ON_A_GPU
        ways = [(None, None), ("static", None), (None, paged)][: 1 if self._is_dpo else None]
        return [{"cache": cache, "continuous_batching": batching} for cache, batching in ways]

    def batch_sizes(self, device: str) -> list[dict[str, Any]]:
        """On a CPU from small to the whole batch, and on a GPU from the whole batch down."""
        name = "micro_batch" if self.shape["trains"] else "batch"
        count = self.shape["prompts_per_step"] if self._is_dpo else self._rows
        divisors = sorted((1, 2, 4, 8, 16, 32), reverse=device == "cpu")
        return [{name: count // divisor} for divisor in divisors if divisor <= count]

    @property
    def _is_dpo(self) -> bool:
        return self.shape.get("method") == "dpo"

    @property
    def _rows(self) -> int:
        return int(self.shape["prompts_per_step"] * self.shape["samples_per_prompt"])


# TRL measures no KL when its weight is 0, so neither do we, except where our logging is part of the test.
WORKLOADS = {
    "gsm8k": Workload(
        _SHAPE,
        must_reach=5,
        aim=8,
        most_memory=0.5,
        ours={"kl_log_share": 0, "micro_batch_tokens": 640},
        trl={"micro_batch": 4},
        trl_on_a_gpu={"micro_batch": 32},
    ),
    "long_prompt": Workload(
        _SHAPE | {"max_new_tokens": 32},
        must_reach=15,
        aim=25,
        ours={"kl_log_share": 0, "micro_batch_tokens": 2048},
        trl={"micro_batch": 2, "continuous_batching": _PAGED},
        trl_on_a_gpu={"micro_batch": 32},
    ),
    "tiny": Workload(
        _SHAPE | {"prompts_per_step": 16, "max_new_tokens": 20, "lora_rank": 0, "steps_per_round": 10},
        must_reach=3,
        aim=5,
        ours={},
        trl={"micro_batch": 128},
        trl_on_a_gpu={"micro_batch": 128},
    ),
    "pass_at_k": Workload(
        _SHAPE | {"samples_per_prompt": 64, "lora_rank": 0, "trains": False},
        must_reach=5,
        aim=8,
        most_memory=1.0,
        ours={"sample_batch_size": 64},
        trl={"batch": 64},
        trl_on_a_gpu={"batch": 256},
    ),
    "dpo": Workload(
        _SHAPE | {"method": "dpo", "prompts_per_step": 8, "samples_per_prompt": 2, "max_new_tokens": 1024},
        must_reach=3,
        aim=5,
        ours={"micro_batch_tokens": 1200},
        trl={"micro_batch": 1},
        trl_on_a_gpu={"micro_batch": 8},
    ),
    # A step of the gpu preset.
    "reasoning": Workload(
        _SHAPE | {"prompts_per_step": 32, "max_new_tokens": 1024, "lora_rank": 32},
        must_reach=4,
        aim=8,
        ours={"kl_log_share": 0},
        trl={"micro_batch": 1},
        trl_on_a_gpu={"micro_batch": 8},
    ),
}


def questions(data: Path | None) -> list[Problem]:
    """The first problems of `data`, or of GSM8K's training set on the Hub."""
    if data is not None:
        if len(problems := load_problems(data)) < _FEWEST_QUESTIONS:
            raise WorkbenchError(
                f"{data} holds {len(problems)} questions, and {_FEWEST_QUESTIONS} are needed."
            )
        return problems[:_QUESTIONS]
    import pandas as pd
    from huggingface_hub import hf_hub_download

    try:
        file = hf_hub_download("openai/gsm8k", "main/train-00000-of-00001.parquet", repo_type="dataset")
    except Exception as error:  # The Hub client lets its HTTP library's own errors through.
        raise WorkbenchError(
            f"GSM8K cannot be had from the Hub ({type(error).__name__}). Give a JSONL file of questions and "
            "worked answers: make bench ARGS='--data FILE'."
        ) from None
    with tempfile.TemporaryDirectory() as scratch:
        pd.read_parquet(file)[:_QUESTIONS].to_json(Path(scratch, "gsm8k.jsonl"), orient="records", lines=True)
        return load_problems(Path(scratch, "gsm8k.jsonl"))


def write_tasks(problems: list[Problem], tokenizer: Any, folder: Path) -> dict[str, str]:
    """Each workload's task: the questions as they are, and behind the same two worked examples."""
    examples = [f"Question: {one.prompt}\nAnswer: {one.solution or one.answer}\n\n" for one in problems[:40]]
    chat = tokenizer.apply_chat_template
    bare = [len(chat([{"role": "user", "content": one.prompt}], return_dict=False)) for one in problems]
    wanted = _LONG_PROMPT_TOKENS - sum(bare) / len(bare)
    pairs = map("".join, combinations(examples, 2))
    front = min(pairs, key=lambda pair: abs(len(tokenizer.encode(pair)) - wanted))
    for name, opening in {"gsm8k": "", "long_prompt": f"{front}Question: "}.items():
        rows = [{"question": opening + one.prompt, "answer": one.answer} for one in problems]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    gsm8k, long_prompt = (str(folder / f"{name}.jsonl") for name in ("gsm8k", "long_prompt"))
    return {
        "gsm8k": gsm8k,
        "long_prompt": long_prompt,
        "pass_at_k": gsm8k,
        "reasoning": gsm8k,
        "dpo": write_pairs(problems, folder),
    }


def write_pairs(problems: list[Problem], folder: Path) -> str:
    """A question's own worked answer is chosen over the next question's."""
    answers = [f" {one.solution or one.answer}" for one in problems]
    rows = [
        {"prompt": f"Question: {one.prompt}\nAnswer:", "chosen": chosen, "rejected": rejected}
        for one, chosen, rejected in zip(problems, answers, answers[1:], strict=False)
        if chosen != rejected
    ]
    (folder / "dpo.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return str(folder / "dpo.jsonl")
