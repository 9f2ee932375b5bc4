"""Turn what a user asked for into a configured method and validated settings. No model is loaded."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.core.method import Method
from workbench.core.settings import Settings
from workbench.launch.settings import resolve_settings
from workbench.methods import catalog


class Request(NamedTuple):
    method: Method
    settings: Settings


def as_method(method: str | Method) -> Method:
    return method if isinstance(method, Method) else catalog.method(method)


def stored_method(manifest: Mapping[str, Any]) -> Method | None:
    """Return a run's method, if it is built in. Stored code is never executed."""
    stored = manifest["method"]
    return catalog.method(stored["name"], **stored["hyperparameters"]) if stored["built_in"] else None


def separate(parameters: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split parameters into the settings and the rest, which must be a method's hyperparameters."""
    settings = {name: value for name, value in parameters.items() if name in Settings.model_fields}
    return settings, {name: value for name, value in parameters.items() if name not in settings}


def resolve(method: str | Method, parameters: Mapping[str, Any]) -> Request:
    settings, hyperparameters = separate(parameters)
    return Request(as_method(method).configure(**hyperparameters), resolve_settings(settings))
