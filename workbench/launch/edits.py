"""Put a notebook's own definitions in the place of the built-in ones of the same names."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.fingerprint import fingerprint
from workbench.core.method import Method
from workbench.core.stages import Stage, definition, name_of


class Edit(NamedTuple):
    """`new` stands for the function or class `target`, or with `is_formula` for one method of that class."""

    target: Any
    new: Any
    is_formula: bool


def edits_of(method: Method, definitions: Sequence[Any]) -> list[Edit]:
    """Match each definition to what it stands for. Those that do what the built-in ones do are left out."""
    places = {name_of(part.stage): (definition(part.stage), False) for part in method.parts}
    # Where two stages have a formula of one name, the method's own is meant.
    for part in sorted(method.parts, key=lambda part: part.own):
        if inspect.isclass(kind := definition(part.stage)):
            places |= {name: (kind, True) for name in dir(kind) if inspect.isfunction(_formula(kind, name))}
    edits = []
    for new in definitions:
        if not (inspect.isfunction(new) or inspect.isclass(new)):
            raise WorkbenchError(f"Give the functions and classes themselves, not {new!r}.")
        if new.__name__ not in places:
            raise unknown(f"stage or formula of {method.name}:", new.__name__, places)
        target, is_formula = places[new.__name__]
        if _behaviour(new) != _behaviour(_formula(target, new.__name__) if is_formula else target):
            edits.append(Edit(target, new, is_formula))
    return edits


def edited(method: Method, edits: Sequence[Edit]) -> Method:
    """Return the method under a name of its own, and without its paper's claim, if any edit reaches it."""
    parts = tuple(
        dataclasses.replace(part, stage=_edited(part.stage, own)) if own else part
        for part in method.parts
        for own in [[edit for edit in edits if edit.target is definition(part.stage)]]
    )
    if all(new is old for new, old in zip(parts, method.parts, strict=True)):
        return method
    return dataclasses.replace(method, name=f"{method.name}_edited", parts=parts, card=None)


def _edited(stage: Stage, edits: list[Edit]) -> Stage:
    old = definition(stage)
    new = next((edit.new for edit in edits if not edit.is_formula), old)
    if not inspect.isclass(new):
        return new
    if formulas := [edit.new for edit in edits if edit.is_formula]:
        members = {formula.__name__: _declared_like(old, formula) for formula in formulas}
        new = type(old.__name__, (new,), members | {"__module__": formulas[0].__module__})
    # What the method sets is carried over. A default that was edited takes effect.
    accepted = {field.name for field in _fields(new) if field.init}
    return new(
        **{
            field.name: getattr(stage, field.name)
            for field in _fields(old)
            if field.name in accepted and getattr(stage, field.name) != field.default
        }
    )


def _formula(kind: type, name: str) -> Any:
    member = getattr(kind, name, None)
    return member.fget if isinstance(member, property) else member


def _declared_like(kind: type, formula: Any) -> Any:
    member = inspect.getattr_static(kind, formula.__name__)
    return type(member)(formula) if isinstance(member, staticmethod | property) else formula


def _fields(target: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()


def _behaviour(target: Any) -> str:
    fields = [(field.name, str(field.type), field.init, field.default_factory) for field in _fields(target)]
    return fingerprint((target, fields)).digest
