"""A sequence-classification model as a reward."""

from collections.abc import Sequence
from typing import Any

import torch

from workbench.core.errors import WorkbenchError, unknown
from workbench.models.backends.stock import load_tokenizer
from workbench.models.hardware import memory_for
from workbench.models.sources import locate

Chat = list[dict[str, str]]
_TOKENS_AT_ONCE = 8192


class Classifier:
    """A model with one output gives its logit. One with several gives the probability of `label`."""

    def __init__(self, model: Any, tokenizer: Any, name: str, label: str = "") -> None:
        self._model, self._tokenizer, config = model, tokenizer, model.config
        labels = {str(text): int(index) for index, text in config.id2label.items()}
        if not label and len(labels) > 1:
            raise WorkbenchError(
                f"{name} has the labels {list(labels)!r:.200}. Name one, as in {name}#{list(labels)[-1]}"
            )
        if label and label not in labels:
            raise WorkbenchError(f"{name}: {unknown('label', label, labels)}")
        self._index = labels[label] if len(labels) > 1 else None
        self._independent = config.problem_type == "multi_label_classification"
        self._longest = min(
            tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 2**30
        )
        # A decoder finds its last token by the padding id, and so would read the wrong one.
        self._can_pad = tokenizer.pad_token_id is not None and tokenizer.pad_token_id == config.pad_token_id
        # The response comes last, and must be what is kept.
        tokenizer.truncation_side, tokenizer.padding_side = "left", "right"

    @classmethod
    def named(cls, name: str, device: str, dtype: torch.dtype) -> "Classifier":
        """Load the classifier that is written `MODEL` or `MODEL#LABEL`."""
        from transformers import AutoModelForSequenceClassification
        from transformers.utils import logging

        model_name, _, label = name.partition("#")
        source, verbosity = locate(model_name), logging.get_verbosity()
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            with memory_for("loading"), torch.random.fork_rng(devices=[]):
                model, found = AutoModelForSequenceClassification.from_pretrained(
                    source.folder,
                    dtype=dtype,
                    use_safetensors=True,
                    trust_remote_code=False,
                    output_loading_info=True,
                )
        finally:
            logging.set_verbosity(verbosity)
        if found["missing_keys"]:
            raise WorkbenchError(
                f"{model_name} is no trained classifier: it lacks {min(found['missing_keys'])}."
            )
        return cls(model.to(device), load_tokenizer(source), model_name, label)

    @classmethod
    def given(cls, model: Any) -> "Classifier":
        if not model.name_or_path or model.config.num_labels != 1:
            raise WorkbenchError(
                "A model given as a reward must have one output, and its tokenizer at its name_or_path. "
                "Otherwise save both to a folder, and give FOLDER#LABEL."
            )
        return cls(model, load_tokenizer(locate(model.name_or_path)), model.name_or_path)

    def __call__(self, chats: Sequence[Chat]) -> list[float]:
        """Score chats, each of which ends in the response to be judged."""
        templated, scores = bool(self._tokenizer.chat_template), [0.0] * len(chats)
        texts = [
            self._tokenizer.apply_chat_template(chat, tokenize=False) if templated else _joined(chat)
            for chat in chats
        ]
        options = {"add_special_tokens": not templated, "truncation": True, "max_length": self._longest}
        lengths = list(map(len, self._tokenizer(texts, **options)["input_ids"]))
        waiting, was_training = (
            sorted(range(len(texts)), key=lengths.__getitem__, reverse=True),
            self._model.training,
        )
        self._model.eval()
        while waiting:
            count = max(1, _TOKENS_AT_ONCE // max(lengths[waiting[0]], 1)) if self._can_pad else 1
            rows, waiting = waiting[:count], waiting[count:]
            inputs = self._tokenizer(
                [texts[row] for row in rows], padding=self._can_pad, return_tensors="pt", **options
            )
            with memory_for("scoring"), torch.no_grad():
                logits = self._model(**inputs.to(self._model.device)).logits.float()
            if self._index is not None:
                logits = logits.sigmoid() if self._independent else logits.softmax(-1)
            for row, score in zip(rows, logits[:, self._index or 0].tolist(), strict=True):
                scores[row] = score
        self._model.train(was_training)
        return scores


def _joined(chat: Chat) -> str:
    text = ""
    for content in (message["content"] for message in chat if message["role"] != "system"):
        text += content if not text or text[-1].isspace() or content[:1].isspace() else f"\n{content}"
    return text
