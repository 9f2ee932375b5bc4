"""Check a public function's arguments as settings are checked."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from workbench.core.values import invalid

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Hold a function's keyword-only arguments to their declared types."""
    hints, parameters = (
        typing.get_type_hints(function, include_extras=True),
        inspect.signature(function).parameters,
    )
    names = [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        for name in keywords.keys() & names:
            try:
                keywords[name] = TypeAdapter(hints[name]).validate_python(keywords[name])
            except ValidationError as error:
                raise invalid(error, name) from None
        return function(*arguments, **keywords)

    return call
