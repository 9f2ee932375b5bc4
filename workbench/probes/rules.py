"""A credit rule is the part of a method that turns rewards into token credit, with its hyperparameters."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.method import Method
from workbench.core.stages import Stage, hyperparameters_of, name_of
from workbench.launch.request import as_method

Rule = str | Method | Stage
_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 1)
_TIMES = (0, 0.1, 0.25, 0.5, 2, 4, 10)
_FROM_NOTHING = (0, 0.01, 0.03, 0.1, 0.3, 1)


def as_rules(rules: Iterable[Rule | Sequence[Rule]], base: Method) -> list[Method]:
    """Names, methods or credit functions, loose or in lists. A function takes `base`'s other stages."""
    methods = []
    for rule in (rule for given in rules for rule in (given if isinstance(given, list | tuple) else [given])):
        if isinstance(rule, str | Method):
            methods.append(as_method(rule))
        elif callable(rule):
            methods.append(base.replace(name=name_of(rule), credit=rule, reweight=()))
        else:
            raise WorkbenchError(f"A rule is a method, its name, or a credit function; got {rule!r:.80}.")
    names = [method.name for method in methods]
    return [
        dataclasses.replace(method, name=f"{method.name} #{names[: index + 1].count(method.name)}")
        if method.name in names[:index]
        else method
        for index, method in enumerate(methods)
    ]


class Knob(NamedTuple):
    """A hyperparameter of the method's part at `index`, and the values worth trying."""

    part: int
    name: str
    default: Any
    values: list[Any]


def knobs_of(method: Method, chosen: Mapping[str, Sequence[Any]]) -> Iterator[Knob]:
    """A dataclass's fields, or a function's arguments that have defaults. `chosen` gives values by name."""
    for index, part in enumerate(method.parts):
        if part.role in ("credit", "reweight"):
            for name, (default, kind) in _parameters(part.stage).items():
                knob = Knob(index, name, default, [])
                values = chosen[name] if name in chosen else _candidates(method, knob, kind)
                for value in chosen.get(name, ()):
                    turned(method, [knob], [value])
                # By their text, since a value may be a list.
                values = [default if value == default else value for value in [*values, default]]
                values = list({repr(value): value for value in values}.values())
                if len(values) > 1 or name in chosen:
                    yield knob._replace(values=sorted(values) if all(map(is_number, values)) else values)


def turned(method: Method, knobs: Sequence[Knob], values: Sequence[Any]) -> Method:
    for knob, value in zip(knobs, values, strict=True):
        part = method.parts[knob.part]
        if value is knob.default:
            continue
        if dataclasses.is_dataclass(part.stage):
            method = method.configure(**{f"{part.role}{knob.part}.{knob.name}": value})
        else:
            part = dataclasses.replace(part, stage=functools.partial(part.stage, **{knob.name: value}))
            method = dataclasses.replace(
                method, parts=(*method.parts[: knob.part], part, *method.parts[knob.part + 1 :])
            )
    return method


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _parameters(stage: Stage) -> dict[str, tuple[Any, Any]]:
    if dataclasses.is_dataclass(stage):
        return {name: (getattr(stage, name), kind) for name, kind in hyperparameters_of(stage).items()}
    arguments = list(inspect.signature(stage).parameters.values())[1:]
    return {
        argument.name: (argument.default, argument.annotation)
        for argument in arguments
        if argument.default is not argument.empty
    }


def _candidates(method: Method, knob: Knob, kind: Any) -> Sequence[Any]:
    def allowed(value: Any) -> bool:
        try:
            return bool(turned(method, [knob], [value]))
        except WorkbenchError:
            return False

    if typing.get_origin(kind) is Literal:
        return typing.get_args(kind)
    if not is_number(knob.default):
        return [False, True] if isinstance(knob.default, bool) else []
    values: Sequence[float] = [float(f"{knob.default * times:.3g}") for times in _TIMES]
    if allowed(1) and not allowed(2):
        values = _SHARES
    elif abs(knob.default) < 1e-3:
        values = _FROM_NOTHING
    elif isinstance(knob.default, int):
        values = [round(value) for value in values]
    return list(filter(allowed, values))
