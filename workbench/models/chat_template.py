"""A model's chat template: what it can show, and how it ends a turn."""

import functools
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from jinja2 import TemplateError

from workbench.core.chats import TOOL_CALLS, TOOLS, History, as_messages, as_plain_turns, tools_of
from workbench.core.errors import WorkbenchError

END, REPLY = "<end>", "<reply>"
# The built-in models'. A model of one task needs no instruction, and short prompts are fast.
WITHOUT_SYSTEM = (
    "{% for m in messages if m.role != 'system' %}{{ m.content }}"
    f"{{{{ '{END}' if m.role == 'assistant' else '{REPLY}' }}}}{{% endfor %}}"
)
# Some templates state today's date, which would give each day's run other prompts. This is Llama 3.1's own.
_TODAY = date(2024, 7, 26)
_NOW = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARK = "marked_text"
_REFUSALS = (TemplateError, TypeError)


class ChatTemplate:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options
        self._shows = functools.cache(self._shows)  # type: ignore[method-assign]

    def prompt(self, chat: History) -> str:
        """Render a chat.

        What the template would drop or refuse, such as a system message, joins the user's turns.
        """
        system = chat[:1] if chat[0][0] == "system" and self._shows("system") else ()
        attempts = [chat] * all(self._shows(role) for role, _ in chat)
        for attempt in (*attempts, (*system, *as_plain_turns(chat[len(system) :]))):
            with suppress(*_REFUSALS):
                return self.applied(attempt)
        try:
            return self.applied(as_plain_turns(chat))
        except _REFUSALS as error:
            raise WorkbenchError(
                f"The chat template refuses the chat that ends in {chat[-1][1]!r:.60}: {error}"
            ) from None

    def applied(self, chat: History) -> str:
        options = dict(self._options) | ({"tools": tools} if (tools := tools_of(chat)) else {})
        template = self._tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
        # In its text, since transformers may pass no function to a template.
        options["chat_template"] = _NOW.sub(lambda call: repr(_TODAY.strftime(call[2])), template)
        options |= {"tokenize": False, "add_generation_prompt": chat[-1][0] in ("user", "tool")}
        return str(self._tokenizer.apply_chat_template(as_messages(chat), **options))

    def turn_end(self) -> str:
        """Find the marker after a last reply, or else at the next turn's start.

        It is empty for plain text.
        """
        answered = (("user", "a"), ("assistant", _MARK))
        added = "|".join(map(re.escape, sorted(self._tokenizer.get_added_vocab(), key=len, reverse=True)))
        for chat in (answered, (*answered, ("user", "b"))):
            with suppress(*_REFUSALS):
                if after := self.applied(chat).partition(_MARK)[2].strip():
                    marker = re.match(rf"{added or '(?!)'}|<[^<>\s]+>", after)
                    return marker[0] if marker else ""
        return ""

    def _shows(self, role: str) -> bool:
        if role in ("user", "assistant") or (role, self._tokenizer.chat_template) == (
            "system",
            WITHOUT_SYSTEM,
        ):
            return True
        chat: History = ((role, _MARK), ("user", "a"))
        if role in (TOOLS, TOOL_CALLS, "tool"):
            offered, called, result = (_MARK if slot == role else "b" for slot in (TOOLS, TOOL_CALLS, "tool"))
            function = {
                "name": offered,
                "description": "c",
                "parameters": {"type": "object", "properties": {}},
            }
            call = {"id": "123456789", "type": "function", "function": {"name": called, "arguments": {}}}
            tools = json.dumps([{"type": "function", "function": function}])
            chat = (
                (TOOLS, tools),
                ("user", "a"),
                ("assistant", ""),
                (TOOL_CALLS, json.dumps([call])),
                ("tool", result),
            )
        try:
            return _MARK in self.applied(chat)
        except _REFUSALS:
            return False
