"""Plain functions as tools. A model calls one by writing <name>argument</name>."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from workbench.core.errors import WorkbenchError
from workbench.tasks.awaiting import awaited

_RESERVED = ("answer", "result", "think")


class MalformedError(Exception):
    """What is wrong with a call, in words for the model."""


class Tool:
    """A function of one parameter gets the text between its tags. Any other gets a JSON object's members."""

    def __init__(self, function: Callable[..., Any], name: str, identity: str = "") -> None:
        self.function, self.name, self.identity = function, name, identity
        if not name.isidentifier() or name in _RESERVED:
            raise WorkbenchError(f"A tool cannot be named {name!r}. Rename the function.")
        inner = function.func if isinstance(function, functools.partial) else function
        try:
            self._signature = inspect.signature(function)
            hints = typing.get_type_hints(inner) if inspect.isroutine(inner) else {}
            self._parameters = {
                key: TypeAdapter(hints.get(key, Any))
                for key, one in self._signature.parameters.items()
                if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
                and key not in getattr(function, "keywords", ())
            }
        except (TypeError, ValueError, NameError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise WorkbenchError(f"The parameters of the tool {name} cannot be read: {cause}") from None
        self._purpose = " ".join((inspect.getdoc(inner) or "").partition("\n\n")[0].split())

    @property
    def usage(self) -> str:
        names = list(self._parameters)
        members = ", ".join(f'"{name}": ...' for name in names)
        return f"<{self.name}>{f'{{{members}}}' if names[1:] else ''.join(names)}</{self.name}>"

    @property
    def description(self) -> str:
        return f"{self.usage} {self._purpose}".strip()

    def bound(self, text: str) -> Callable[[], str]:
        """The call that the text between the tags asks for."""
        try:
            given = json.loads(text) if len(self._parameters) > 1 else dict.fromkeys(self._parameters, text)
            if not isinstance(given, dict) or given.keys() - self._parameters.keys():
                raise TypeError
            values = {name: _as(self._parameters[name], value) for name, value in given.items()}
            unnamed = [
                key for key, one in self._signature.parameters.items() if one.kind is one.POSITIONAL_ONLY
            ]
            in_order = [values.pop(key) for key in unnamed if key in values]
            self._signature.bind(*in_order, **values)
        except (ValueError, TypeError, RecursionError):
            raise MalformedError(f"Write {self.usage}") from None
        return lambda: _as_text(self.function(*in_order, **values))


def call_in(action: str, tools: Sequence[Tool]) -> tuple[Tool, Callable[[], str]] | None:
    """The first call in a reply, or None if it opens none."""
    named = {tool.name: tool for tool in tools}
    if not named or not (opened := re.search(f"<({'|'.join(named)})>", action)):
        return None
    tool = named[opened[1]]
    inside, closed, _ = action[opened.end() :].partition(f"</{tool.name}>")
    if not closed:
        raise MalformedError(f"Write {tool.usage}")
    return tool, tool.bound(inside.strip())


def instruction_for(tools: Sequence[Tool]) -> str:
    listed = "\n".join(tool.description for tool in tools)
    return f"Before you answer, you can call one tool in each reply, and will be shown its result:\n{listed}"


def _as(kind: TypeAdapter[Any], value: Any) -> Any:
    """A list or a mapping comes as JSON, where it is a tool's only parameter."""
    try:
        return kind.validate_python(value)
    except ValidationError:
        return kind.validate_json(value)


def _as_text(result: Any) -> str:
    if inspect.isawaitable(result) and isinstance(result := awaited([result])[0], BaseException):
        raise result
    return (
        json.dumps(result, default=str, ensure_ascii=False)
        if isinstance(result, list | dict)
        else str(result)
    )
