import pytest

import workbench as wb
from workbench.launch import train as train_module
from workbench.launch.settings import resolve_settings
from workbench.tasks.presets import PRESETS


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"kl_wieght": 1}, "Did you mean 'kl_weight'"),
        ({"preset": "tinny"}, "Did you mean 'tiny'"),
        ({"task": "countdwn"}, "Did you mean 'countdown'"),
        ({"task": "no/file.jsonl"}, "no/file.jsonl does not exist"),
        ({"steps": "many"}, "steps cannot be 'many'"),
        ({"steps": 2.5}, "steps cannot be 2.5"),
        ({"steps": True}, "steps cannot be True"),
        ({"learning_rate": "nan"}, "learning_rate cannot be 'nan'"),
        ({"temperature": 0}, "temperature cannot be 0"),
        ({"clip_low": 2}, "clip_low cannot be 2"),
        ({"truncated": "drop"}, "'wrong', 'judge' or 'mask'"),
        ({"chat_template_kwargs": "thinking"}, "a JSON object"),
    ],
)
def test_a_bad_parameter_is_refused_before_any_model(parameters, message, monkeypatch):
    monkeypatch.setattr(train_module, "make_plan", None)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train("grpo", **parameters)


def test_text_is_coerced_to_the_declared_type():
    given = {
        "learning_rate": "1e-5",
        "progress": "false",
        "token_budget": "9",
        "chat_template_kwargs": '{"a": false}',
    }
    settings = resolve_settings(given).model_dump(include=set(given))
    assert settings == {
        "learning_rate": 1e-5,
        "progress": False,
        "token_budget": 9,
        "chat_template_kwargs": {"a": False},
    }


def test_none_keeps_the_presets_value_and_anything_else_overrides_it():
    settings = resolve_settings({"preset": "small", "steps": None, "lora_rank": 0})
    assert (settings.steps, settings.lora_rank) == (resolve_settings({"preset": "small"}).steps, 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_default_is_written_as_the_same_value_given_would_be(preset):
    """A run's identity is a hash of that text, in which 0 is not 0.0."""
    usual = resolve_settings({"preset": preset}).model_dump()
    assert repr(resolve_settings(usual).model_dump()) == repr(usual)
