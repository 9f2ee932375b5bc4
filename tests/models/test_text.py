import re

import pytest
from tokenizers import processors
from transformers import AutoTokenizer

import workbench as wb
from workbench.models.text import Text

CHAT = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"


@pytest.fixture
def tokenizer(micro):
    return AutoTokenizer.from_pretrained(micro)


@pytest.mark.parametrize(
    ("template", "tokenizer_adds", "count"),
    [
        (None, True, 1),
        (CHAT, True, 1),
        ("<s>" + CHAT, True, 1),
        ("<s>" + CHAT, False, 1),
        (CHAT, False, 0),
        (None, False, 0),
    ],
)
def test_a_prompt_has_exactly_one_bos_where_the_model_uses_one(tokenizer, template, tokenizer_adds, count):
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.chat_template, bos = template, tokenizer.bos_token_id
    if tokenizer_adds:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", bos)]
        )
    ids = Text(tokenizer).prompt_ids("Make 3")
    assert ids.count(bos) == ids[:1].count(bos) == count


def test_a_completion_that_only_closes_the_thought_passes(tokenizer):
    tokenizer.chat_template = CHAT + "{% if enable_thinking is not false %}<think>\n{% endif %}"
    thinking, direct = Text(tokenizer), Text(tokenizer, template_kwargs={"enable_thinking": False})
    closed = thinking.response(thinking.encode("Hm.</think>The answer is 5.<end>"))
    assert re.fullmatch(r"<think>.*</think>.*5\.", closed, re.DOTALL) and wb.check_answer(closed, "5")
    unclosed = thinking.encode("The answer is 5.")
    assert not wb.check_answer(thinking.response(unclosed), "5")
    assert direct.render("q") == "[user]q[assistant]" and wb.check_answer(direct.response(unclosed), "5")


def test_a_system_prompt_reaches_every_kind_of_model(tokenizer):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    expected = {
        CHAT: "[system]s[user]q[assistant]",
        refusal + CHAT: "[user]s\n\nq[assistant]",
        None: "s\n\nq\n",
    }
    for tokenizer.chat_template, rendered in expected.items():
        assert Text(tokenizer, system_prompt="s").render("q") == rendered


def test_pieces_join_to_the_text_when_characters_span_tokens(tokenizer):
    text = Text(tokenizer)
    ids = text.encode("12 é🙂\n")
    assert text.pieces(ids) == ["12", " ", "", "é", "", "", "", "🙂", "\n"]


@pytest.mark.parametrize(
    ("target", "whole"),
    [
        ("5", "<think>\n</think>\n\n5"),
        ("Hm.</think>5", "<think>\nHm.</think>5"),
        ("<think>\nHm.</think>5", "<think>\nHm.</think>5"),
        ("<think>Hm.</think>5", "<think>\nHm.</think>5"),
        ("<think>\nCut off", "<think>\nCut off"),
    ],
)
def test_a_target_with_no_thought_closes_the_one_that_the_template_opens(tokenizer, target, whole):
    tokenizer.chat_template = CHAT + "{{ '<think>\\n' }}"
    text = Text(tokenizer)
    assert text.response(text.reply_ids(target)) == whole


def test_a_template_gets_the_same_date_on_every_day(tokenizer):
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}" + CHAT
    assert Text(tokenizer).render("a") == "26 Jul 2024[user]a[assistant]"
