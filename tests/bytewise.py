"""Untrained models that read bytes, so that any table suits them, and what tests of them share."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import workbench as wb
from tests.helpers import write_jsonl

TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
SIZES = {"vocab_size": len(TOKENS), "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
SIZES |= {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QUICK = {"preset": "smoke", "model": "base", "runs_dir": "runs", "max_new_tokens": 4, "progress": False}
# The model then reads the question and nothing else.
PLAIN = {"prompt_template": "{question}", "use_chat_template": False}


def tokenizer(chat_template=None):
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(TOKENS[:3])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token=TOKENS[0], chat_template=chat_template
    )


def built(kind="llama", seed=0, **changes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def saved(model, folder="base", words=None):
    model.save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return str(folder)


def loaded(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def train(method="grpo", **settings):
    """In the current folder, as the fixture `project` leaves it."""
    return wb.train(method, **QUICK | settings)


def sums(name="sums.jsonl", count=100, **columns):
    """Each row has its own answer, so `gold` tells which row a sample is of. A column may hold {n}."""
    rows = [
        {"question": f"What is {n} + 1?", "answer": str(n + 1)}
        | {column: text.format(n=n) for column, text in columns.items()}
        for n in range(count)
    ]
    return str(write_jsonl(Path(name), rows))


def variety(response):
    """A reward that differs within a group, so that the weights move."""
    return sum(map(ord, response)) % 7 / 7


def logged_beside(run, *plain_models, words=None):
    """The log-probs of the last step's tokens: as the run logged them, then under each model. Needs PLAIN."""
    words, last, rows = words or tokenizer(), f"step == {run.last_step}", []
    prompts = run.episodes.query(last).set_index("episode").prompt
    for episode, own in run.tokens.query(last).groupby("episode"):
        ids = torch.tensor([words.encode(prompts[episode]) + own.token_id.tolist()])
        with torch.no_grad():
            every = [model.eval()(input_ids=ids).logits[0, :-1].log_softmax(1) for model in plain_models]
        picked = [log_probs.gather(1, ids[0, 1:, None])[-len(own) :, 0] for log_probs in every]
        rows.append(torch.stack([torch.tensor(own.logprob.tolist()), *picked]))
    return torch.cat(rows, 1)
