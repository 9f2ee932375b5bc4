"""Write a checkpoint as an adapter or a whole model that transformers and PEFT load without the workbench."""

import json
from pathlib import Path
from typing import Any

import torch

from workbench.components.run_reward import SCORE, members_of
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic
from workbench.core.progress import say
from workbench.core.settings import Settings
from workbench.interop.model_card import hub_name_of, model_card
from workbench.launch import trained_on
from workbench.launch.restore import checkpoint_or_last, source_of, trained_here, training_turn
from workbench.models.backends import stock
from workbench.models.backends.adapters import add_lora, frozen_part
from workbench.models.sources import Source, checkpoint_of, name_and_revision, refuse_merging_4bit
from workbench.runs.lineage import REWARD_FILE
from workbench.runs.run import Run
from workbench.runs.store import checkpoint_at


def export(
    run: Run, folder: Path, *, merged: bool = False, checkpoint: int | None = None, for_others: bool = False
) -> Path:
    """A LoRA run gives its adapter, unless `merged`. `folder` must be new or empty.

    An export `for_others` may name nothing on this machine.
    """
    folder = folder.expanduser().resolve()
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise WorkbenchError(f"{folder} is not empty. Give a new folder.")
    step = checkpoint_or_last(run, checkpoint)
    weights, settings = checkpoint_at(trained_here(run).path, step), run.weights_settings
    if settings.load_in_4bit and merged:
        raise WorkbenchError("This adapter was trained on 4-bit weights: merging would change it.")
    source = source_of(run)
    if weights is not None and (weights / REWARD_FILE).exists():
        refuse_merging_4bit(run)
        return _export_reward_model(
            checkpoint_of(run, step, source), settings, folder, model_card(run, step, "reward model")
        )
    base = frozen_part(source, settings)
    if base.base is not None and settings.lora_rank and not merged:
        if settings.load_in_4bit:
            raise WorkbenchError("A 4-bit run that began from an adapter cannot be exported.")
        say("The run began from an adapter or a run, which no adapter can name, so the export is merged.")
        merged = True
    is_adapter = bool(settings.lora_rank) and not merged
    base_name = _hub_name_of_base(run, source) if is_adapter else None
    if is_adapter and for_others and not base_name:
        raise WorkbenchError(
            "This adapter's base is a folder here, which nobody else can load. Add --merged."
        )
    with training_turn(), atomic(folder) as scratch:
        model, adapted = stock.read_checkpoint(source, settings, weights)
        if not is_adapter:
            (model if adapted is None else adapted.merge_and_unload()).save_pretrained(scratch)
        else:
            adapted = (
                _with_modules_apart(model, adapted, settings) if settings.lora_modules_to_save else adapted
            )
            config = adapted.peft_config["default"]
            config.base_model_name_or_path, config.revision = (
                name_and_revision(base_name) if base_name else (str(base.folder.resolve()), None)
            )
            config.task_type = "CAUSAL_LM"
            adapted.save_pretrained(scratch, save_embedding_layers=False)
        (scratch / "README.md").write_text(
            model_card(run, step, "adapter" if is_adapter else "model"), encoding="utf-8"
        )
        stock.load_tokenizer(source).save_pretrained(scratch)
        trained_on.write_hashes(scratch, trained_on.of_run(run))
    if settings.load_in_4bit:
        say("For the run's log-probs, load the base model in 4 bits (NF4) under this adapter.")
    return folder


def _export_reward_model(source: Source, settings: Settings, folder: Path, card: str) -> Path:
    """As a sequence classifier with one output, always merged."""
    from transformers import AutoModelForSequenceClassification

    assert source.base
    weights, *others = members_of(source)
    if others:
        say(f"The run's reward is the mean of {len(others) + 1} models. This is the first.")
    with training_turn(), torch.random.fork_rng(devices=[]), atomic(folder) as scratch:
        model, adapted = stock.read_checkpoint(source.base, settings, None)
        slope = weights.pop(SCORE)
        stock.put_weights(model, weights, source.folder)
        model = adapted.merge_and_unload() if adapted else model
        # A classifier reads the last token that is not padding, and that must be the end token.
        tokenizer = stock.load_tokenizer(source)
        model.config.update({"num_labels": 1, "pad_token_id": tokenizer.pad_token_id})
        if tokenizer.pad_token_id == tokenizer.eos_token_id:
            model.config.pad_token_id = None
        try:
            classifier = AutoModelForSequenceClassification.from_config(model.config)
            classifier.base_model.load_state_dict(model.base_model.state_dict())
            classifier.score.load_state_dict({"weight": slope[None]})
        except (ValueError, AttributeError, RuntimeError):
            raise WorkbenchError(f"transformers has no classifier like {type(model).__name__}.") from None
        classifier.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        (scratch / "README.md").write_text(card, encoding="utf-8")
    return folder


def _hub_name_of_base(run: Run, start: Source) -> str | None:
    """Name the model beneath the run's adapter, if that is from the Hub."""
    if not run.settings.continue_adapter:
        return hub_name_of(run.settings.model)
    if start.run and start.base:
        return _hub_name_of_base(start.run, start.base)
    config = json.loads((start.folder / "adapter_config.json").read_bytes())
    return hub_name_of("@".join(filter(None, [config["base_model_name_or_path"], config.get("revision")])))


def _with_modules_apart(model: Any, adapted: Any, settings: Settings) -> Any:
    """Wrap the modules that were trained in place, since PEFT saves only those that it has wrapped."""
    lora = {name: weight for name, weight in model.state_dict().items() if ".lora_" in name}
    adapted = add_lora(model := adapted.unload(), settings, saved_apart=True)
    model.load_state_dict(lora, strict=False)
    return adapted
