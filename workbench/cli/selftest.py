"""Train a few steps on each installed back end, and hold its log-probs to a plain forward pass.

Each trial has a process of its own, because Unsloth patches the one that imports it.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError
from workbench.launch.tiny import random_model
from workbench.launch.train import train
from workbench.methods.catalog import method
from workbench.models.hardware import installed
from workbench.models.named import Models
from workbench.models.sources import locate
from workbench.runs.run import Run, checkpoints, load_runs
from workbench.tasks.loading import load_task

# Mean absolute differences of log-probs, in nats a token.
_TOLERANCE = {"fp32": 1e-3, "bf16": 0.08}
_MOST_SECONDS = 900
_SETTINGS = {
    "preset": "smoke",
    "steps": 3,
    "lora_rank": 8,
    "learning_rate": 1e-2,
    "temperature": 0.7,
    "max_new_tokens": 16,
    "max_prompt_tokens": 64,
    "system_prompt": "",
    "checkpoint_every": 1,
    "gradient_checkpointing": True,
    "vllm_memory_share": 0.2,
    "progress": False,
}


class Outcome(NamedTuple):
    trial: str
    passed: bool
    detail: str


def trials() -> list[dict[str, Any]]:
    backends = ["transformers"] + ["unsloth"] * installed("unsloth")
    samplers = ["builtin"] + ["vllm"] * installed("vllm")
    found: list[dict[str, Any]] = [{"backend": b, "sampler": s} for b, s in product(backends, samplers)]
    return found + [found[-1] | {"devices": 2}] * (torch.cuda.device_count() > 1)


def selftest() -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        random_model(load_task("countdown_easy"), model)
        for index, trial in enumerate(trials()):
            name, started = ", ".join(f"{key} {value}" for key, value in trial.items()), time.monotonic()
            runs_dir = Path(scratch, str(index))
            try:
                _in_own_process(_SETTINGS | trial | {"model": str(model), "runs_dir": str(runs_dir)})
                detail = _judge(*load_runs(runs_dir))
            except WorkbenchError as error:
                yield Outcome(name, False, str(error))
            else:
                yield Outcome(name, True, f"{detail}, {time.monotonic() - started:.0f} s")


def _in_own_process(settings: dict[str, Any]) -> None:
    command = [sys.executable, "-P", "-m", __name__, json.dumps(settings)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise WorkbenchError(f"It did not end within {_MOST_SECONDS} s.") from None
    if done.returncode:
        raise WorkbenchError(
            "\n".join(done.stderr.strip().splitlines()[-12:]) or f"Exit code {done.returncode}."
        )


def _judge(run: Run) -> str:
    """Score the last step's samples in fp32 on the CPU, with the weights that should have drawn them."""
    plain = {"device": "cpu", "precision": "fp32", "backend": "transformers", "sampler": "builtin"}
    policy = Models(locate(run.settings.model), run.settings.model_copy(update=plain)).policy
    last = run.settings.steps
    tokens, prompts = run.tokens[run.tokens.step == last], run.episodes[run.episodes.step == last].prompt

    @torch.no_grad()
    def error() -> float:
        errors = []
        for prompt, (_, own) in zip(prompts, tokens.groupby("episode"), strict=True):
            ids = torch.tensor([*policy.text.prompt_ids(prompt), *own.token_id])
            logits = (
                policy.host.network.model(ids[None]).logits[0, -len(own) - 1 : -1] / run.settings.temperature
            )
            expected = logits.log_softmax(1).gather(1, ids[-len(own) :, None])[:, 0]
            errors.append(expected - torch.tensor(own.logprob.tolist()))
        return float(torch.cat(errors).abs().mean())

    moved = error()
    policy.host.network.model.load_state_dict(
        load_file(checkpoints(run.path)[-2] / "weights.safetensors"), strict=False
    )
    wrong, gap, tolerance = (
        error(),
        run.metrics.logprob_gap.max(skipna=False),
        _TOLERANCE[run.settings.precision],
    )
    detail = (
        f"{run.settings.device}, {run.settings.precision}, {run.info['engine']['path']} path: sampler within "
        f"{gap:.1g} of the trainer and {wrong:.1g} of a plain pass, after moving by {moved:.2g}"
    )
    if not (wrong < tolerance and gap < tolerance):
        raise WorkbenchError(f"{detail}. They must agree within {tolerance}.")
    if not moved > 3 * _TOLERANCE["bf16"]:
        raise WorkbenchError(f"{detail}. Training should have moved it further.")
    return detail


def even_ids(batch: Batch) -> Tensor:
    """A reward that a random model can learn."""
    return torch.tensor(
        [sum(token % 2 == 0 for token in episode.turns[0].sampled) for episode in batch.episodes]
    )


if __name__ == "__main__":
    try:
        train(method("grpo").replace(reward=even_ids), **json.loads(sys.argv[1]))
    except WorkbenchError as failure:
        sys.exit(str(failure))
