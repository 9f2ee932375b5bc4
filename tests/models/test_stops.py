"""A response ends with its turn, or at a stop string."""

import pytest
import torch

import workbench as wb
from tests.bytewise import CHATML, TOKENS, built, saved, sums, tokenizer, train

pytestmark = pytest.mark.usefixtures("project")


def reciting(*tokens):
    """A model that writes these tokens, over and over, whatever it is asked."""
    model, ids = built(), [TOKENS.index(token) for token in tokens]
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        model.model.embed_tokens.weight[:, 0] = 1
        for place, token in enumerate(ids):
            model.lm_head.weight[token, place] = 5
            model.model.embed_tokens.weight[token] = torch.eye(32)[(place + 1) % len(ids)]
    return model


@pytest.mark.parametrize(
    ("closing", "tokens"), [("<|im_end|>", ["<|im_end|>"]), ("</t>", list("</t>"))], ids=["token", "text"]
)
def test_the_templates_end_of_a_turn_stops_a_response_though_no_config_names_it(closing, tokens):
    saved(reciting("7", *tokens), words=tokenizer(CHATML.replace("<|im_end|>", closing)))
    run = train(task=sums(), steps=1, max_new_tokens=12)
    for table in (run.episodes, run.evaluations):
        assert set(table.response) == {"7"} and not table.truncated.any()


@pytest.mark.parametrize("path", ["native", "fast", "plain"])
def test_a_stop_string_lets_a_base_model_score(path):
    saved(reciting("7", "Ċ", "Q", "?"))
    exam = [{"question": f"{n} + {7 - n}?", "answer": "7"} for n in range(1, 7)]
    settings = {"eval_task": exam, "prompt_template": "Q: {question}\nA:", "max_new_tokens": 12}
    settings |= {"fastest_path": path, "progress": False}
    assert not wb.evaluate("base", **settings).evaluations.correct.any()
    samples = wb.evaluate("base", **settings, stop=["never", "\nQ"]).evaluations
    assert samples.correct.all() and set(samples.response) == {"7"} and set(samples.length) == {3}
