"""SFT on a file, then GRPO from that run, both under papermill. Is each export the model that its run was?"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import workbench as wb
from workbench.runs.run import Run
from workbench.tasks.inputs import task_of


def command(*words: object) -> str:
    line = [sys.executable, "-m", "workbench", *map(str, words)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]


def trained(method: str, **settings: object) -> Run:
    given = {"preset": "small", "baseline": None} | settings
    return wb.load_run(command("run", method, *(word for pair in given.items() for word in ("-p", *pair))))


def at_its_end(run: Run) -> Run:
    """A branch whose last step samples from the run's final weights."""
    still: dict[str, Any] = {"method": wb.method("grpo"), "learning_rate": 0, "progress": False}
    with warnings.catch_warnings(action="ignore"):
        return wb.resume(run, step=run.last_step, steps=run.last_step + 1, **still)


@torch.no_grad()
def gaps(run: Run, step: int, export: str, untrained: str) -> dict[str, float]:
    """Mean distances from the export's log-probs in fp32, over the tokens that `step` sampled."""
    tokenizer, instruction = AutoTokenizer.from_pretrained(export), task_of(run.settings).instruction
    kinds = ((export, torch.float32), (export, torch.bfloat16), (untrained, torch.float32))
    models = [AutoModelForCausalLM.from_pretrained(name, dtype=dtype) for name, dtype in kinds]
    prompts, rows = run.at("episodes", step).set_index("episode").prompt, []
    for episode, own in run.at("tokens", step).groupby("episode"):
        chat = [{"role": "system", "content": instruction}, {"role": "user", "content": prompts[episode]}]
        prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        ids = torch.tensor([tokenizer.encode(prompt) + own.token_id.tolist()])
        every = [model(ids).logits[0, :-1].float().log_softmax(1) for model in models]
        picked = [log_probs.gather(1, ids[0, 1:, None])[-len(own) :, 0] for log_probs in every]
        rows.append(torch.stack([torch.tensor(own.logprob.tolist()), *picked]))
    logged, exact, rounded, before = torch.cat(rows, 1)
    others = {"run": logged, "export_in_bf16": rounded, "untrained": before}
    return {"tokens": len(exact)} | {name: float((one - exact).abs().mean()) for name, one in others.items()}


def chain(folder: Path, **settings: object) -> pd.DataFrame:
    """Train both runs into `folder`, with their report, and measure the gaps at each link."""
    sft = trained("sft", runs_dir=folder, **settings)
    grpo = trained("grpo", runs_dir=folder, model=sft.path, **settings)
    command("report", sft.path, grpo.path, "-o", folder / "report.html")
    with tempfile.TemporaryDirectory() as scratch:
        first, second = (
            command("export", run.path, Path(scratch, run.name), "--merged") for run in (sft, grpo)
        )
        cases = {
            "SFT's end": (at_its_end(sft), sft.last_step + 1, first),
            "GRPO's start": (grpo, 1, first),
            "GRPO's end": (at_its_end(grpo), grpo.last_step + 1, second),
        }
        table = pd.DataFrame({name: gaps(*case, sft.settings.model) for name, case in cases.items()}).T
    print(f"In {grpo.settings.precision}:\n{table.round(4)}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs-dir", type=Path)
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = chain(options.runs_dir or Path(scratch), task=options.data, steps=options.steps)
    sys.exit(int(not (table.run <= table.export_in_bf16).all()))


if __name__ == "__main__":
    main()
