"""Data and a model for a GPU box with no network: the first is gathered beforehand, the second made there."""

import argparse
import json
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.workloads import questions
from workbench.launch.memory import GPU_PRESET_CONFIG
from workbench.models.backends.stock import load_tokenizer
from workbench.models.sources import locate
from workbench.tasks.presets import PRESETS

_TO_REHEARSE = {"vocab_size": 49_152, "hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2}


def gather(kit: Path, data: Path | None) -> None:
    load_tokenizer(locate(PRESETS["small"]["model"])).save_pretrained(kit / "tokenizer")
    rows = [{"question": one.prompt, "answer": one.solution or one.answer} for one in questions(data)]
    (kit / "gsm8k.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")


def make_model(kit: Path, folder: Path) -> None:
    """Random weights in the shape of the gpu preset's model. Such a model hardly ever ends a response."""
    on_a_gpu, tokenizer = torch.cuda.is_available(), AutoTokenizer.from_pretrained(kit / "tokenizer")
    shape = GPU_PRESET_CONFIG if on_a_gpu else GPU_PRESET_CONFIG | _TO_REHEARSE
    config = AutoConfig.for_model(**shape, bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    torch.manual_seed(0)
    with torch.device("cuda" if on_a_gpu else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["gather", "model"])
    parser.add_argument("kit", type=Path)
    parser.add_argument("--data", type=Path, metavar="FILE", help="GSM8K as JSONL (from the Hub)")
    parser.add_argument("--to", type=Path, metavar="FOLDER", help="where the model goes")
    chosen = parser.parse_args()
    if chosen.action == "gather":
        gather(chosen.kit, chosen.data)
    else:
        make_model(chosen.kit, chosen.to)
