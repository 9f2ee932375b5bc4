"""Turn what a user asked for into a configured method and validated settings. No model is loaded."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from workbench.core.method import Method
from workbench.core.settings import Settings, invalid
from workbench.launch.settings import resolve_settings
from workbench.methods import catalog

P = ParamSpec("P")
R = TypeVar("R")


class Request(NamedTuple):
    method: Method
    settings: Settings


def as_method(method: str | Method) -> Method:
    return method if isinstance(method, Method) else catalog.method(method)


def stored_method(manifest: Mapping[str, Any]) -> Method | None:
    """Return a run's method, if it is built in. Stored code is never executed."""
    stored = manifest["method"]
    return catalog.method(stored["name"], **stored["hyperparameters"]) if stored["built_in"] else None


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


def separate(parameters: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split parameters into the settings and the rest, which must be a method's hyperparameters."""
    settings = {name: value for name, value in parameters.items() if name in Settings.model_fields}
    return settings, {name: value for name, value in parameters.items() if name not in settings}


def resolve(method: str | Method, parameters: Mapping[str, Any]) -> Request:
    settings, hyperparameters = separate(parameters)
    return Request(as_method(method).configure(**hyperparameters), resolve_settings(settings))
