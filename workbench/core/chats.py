"""A chat as pairs of role and text, and the messages that a chat template takes.

Beside system, user, assistant and tool, two roles hold JSON: `tools` the functions on offer, and
`tool_calls` those that the assistant's message before it called.
"""

import json
from collections.abc import Iterable
from typing import Any

History = tuple[tuple[str, str], ...]
TOOLS, TOOL_CALLS = "tools", "tool_calls"
Message = dict[str, Any]


def with_prompt(history: History, prompt: str) -> History:
    """Append the prompt to a chat: as a tool's result if a call still awaits one, and else as the user's
    message.
    """
    waiting = 0
    for role, text in history:
        waiting = len(json.loads(text)) if role == TOOL_CALLS else (waiting - 1) * (role == "tool")
    return (*history, ("tool" if waiting > 0 else "user", prompt))


def as_messages(chat: Iterable[tuple[str, str]]) -> list[Message]:
    """Convert a chat to transformers' format. A tool's result is matched to its call by their order."""
    messages, waiting = list[Message](), list[Message]()
    for role, text in chat:
        if role == TOOL_CALLS:
            messages[-1][TOOL_CALLS] = json.loads(text)
            waiting = list(messages[-1][TOOL_CALLS])
        elif role != TOOLS:
            messages.append({"role": role, "content": text})
            if role == "tool" and waiting:
                call = waiting.pop(0)
                messages[-1]["name"] = call["function"]["name"]
                messages[-1] |= {"tool_call_id": call["id"]} if "id" in call else {}
    return messages


def tools_of(chat: History) -> list[Any] | None:
    return next((json.loads(text) for role, text in chat if role == TOOLS), None)


def as_plain_turns(chat: History) -> History:
    """Fold other roles' messages into the user's and the assistant's, for a template that knows only those
    two.
    """
    turns: list[tuple[str, str]] = []
    for role, text in chat:
        speaker = "assistant" if role in ("assistant", TOOL_CALLS) else "user"
        heading = (
            "" if role in ("user", "assistant", "system") else f"{role.replace('_', ' ').capitalize()}: "
        )
        if turns and turns[-1][0] == speaker:
            turns[-1] = speaker, "\n\n".join(filter(None, [turns[-1][1], heading + text]))
        else:
            turns.append((speaker, heading + text))
    return tuple(turns)
