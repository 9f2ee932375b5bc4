"""Cells that hold chats: OpenAI's messages, ShareGPT's, or a history of pairs."""

import json
import re
from collections.abc import Iterator
from typing import Any

from workbench.core.chats import TOOL_CALLS, TOOLS, History
from workbench.tasks.data.cells import RowError, is_blank, structure_of, verbatim
from workbench.tasks.datafiles.table import as_text

_KEYS = "role|content|from|value"
_CHAT = re.compile(rf"""\s*\[\s*\{{\s*["'](?:{_KEYS})["']\s*:""")
_ROLES = {"human": "user", "developer": "system"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "model", "bot", "bing", "bard"), "assistant")
_ROLES |= dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool")


def chat_of(cell: Any, what: str = "question") -> History | None:
    """None for a plain text."""
    if isinstance(cell, str) and _CHAT.match(cell):
        if isinstance(cell := structure_of(cell), str):
            # pandas writes an array of messages without commas.
            cell = structure_of(re.sub(rf"\}}\s+\{{(?='(?:{_KEYS})':)", "}, {", cell))
        if isinstance(cell, str):
            raise RowError(f"the {what} begins as a list of messages, but is not JSON")
    if not isinstance(cell, list | dict):
        return None
    cell = [cell] if isinstance(cell, dict) else cell
    if not all(isinstance(one, dict) and _role(one) for one in cell):
        raise RowError(f"the {what} must be text, or a list of messages that each have a role and a content")
    return tuple(turn for message in cell for turn in _turns(message))


def earlier_turns(system: Any, tools: Any, history: Any, chat: History) -> History:
    """The chat, after what the columns of those names hold. A system message stays first."""
    past = [] if is_blank(history) else structure_of(history)
    if isinstance(past, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in past):
        roles = ("user", "assistant")
        turns = [
            (role, verbatim(text, "history")) for pair in past for role, text in zip(roles, pair, strict=True)
        ]
    elif (turns := [*(chat_of(past, "history") or ())]) == []:
        raise RowError("the history must be a list of messages, or of pairs of a question and its reply")
    turns += chat
    said = [verbatim(system, "system message")] * (not is_blank(system))
    said += [turns.pop(0)[1]] if turns and turns[0][0] == "system" else []
    offered = [] if is_blank(tools) else _listed(tools, "tools")
    functions = [one if "function" in one else {"type": "function", "function": one} for one in offered]
    return (
        *[("system", "\n\n".join(dict.fromkeys(said)))] * bool(said),
        *[(TOOLS, _json(functions))] * bool(functions),
        *turns,
    )


def _role(message: dict[str, Any]) -> str:
    role = str(message.get("role") or message.get("from") or "").lower()
    return _ROLES.get(role, role)


def _turns(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    role, content = _role(message), message.get("content", message.get("value"))
    calls = message.get(TOOL_CALLS) or message.get("function_call")
    if role == "function_call":
        role, content, calls = "assistant", None, content
    thought = message.get("reasoning_content")
    text = "" if content is None and calls else _content(content)
    yield role, f"<think>\n{thought}\n</think>\n\n{text}" if thought else text
    if calls:
        yield TOOL_CALLS, _json([_call(one) for one in _listed(calls, "tool calls")])


def _call(call: dict[str, Any]) -> dict[str, Any]:
    """OpenAI writes the arguments as text, and chat templates take a mapping."""
    function = call.get("function", call)
    if not isinstance(function, dict) or not function.get("name"):
        raise RowError("a tool call has no name")
    named = {"name": function["name"], "arguments": structure_of(function.get("arguments") or {})}
    return ({"id": call["id"]} if call.get("id") else {}) | {"type": "function", "function": named}


def _listed(cell: Any, what: str) -> list[dict[str, Any]]:
    items = [value] if isinstance(value := structure_of(cell), dict) else value
    if not isinstance(items, list) or not all(isinstance(one, dict) for one in items):
        raise RowError(f"the {what} must be a list of JSON objects")
    return items


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _content(content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise RowError("a message's content is not text")
    return "".join(as_text(part["text"]) for part in parts)
