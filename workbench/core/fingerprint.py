"""A hash of what code does: its bytecode, and the helpers and values that it refers to.

Only plain values, the user's own code, and libraries that do nothing but compute are vouched for. Anything
else may read a file, a server or a clock, and leaves a doubt.
"""

import bisect
import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from workbench.core.files import digest

_COMPUTES = re.compile(
    r"_*(?:abc|bisect|builtins|cmath|collections|copy|copyreg|dataclasses|decimal|difflib|enum|fractions"
    r"|functools|future__|hashlib|heapq|itertools|json|math|numpy|operator|random|re|statistics|string|textwrap"
    r"|torch|types|typing|unicodedata|warnings|workbench\.(?:core|models|rollout|training"
    r"|tasks\.(?:checking|code|environments|rewards)))(?:\..*)?"
)
# The ways out of those libraries.
_REACHES_OUT = re.compile(
    r"open|input|eval|exec|globals|__import__|load(?:txt)?|genfromtxt|from_?file|fromregex|(?:open_)?memmap|hub"
)
_BOOKKEEPING = re.compile(r"_\w+_|_abc_impl")


class Fingerprint(NamedTuple):
    """Unless there is a `doubt`, two values with one `digest` do the same."""

    digest: str
    doubt: str = ""


def fingerprint(value: Any) -> Fingerprint:
    walk = _Walk()
    try:
        return Fingerprint(digest(walk.describe(value)), next(iter(walk.doubts), ""))
    except RecursionError:
        return Fingerprint(digest(None), "it refers to a value that is nested too deeply")


class _Walk:
    def __init__(self) -> None:
        self.doubts: list[str] = []
        # Each object is kept alive beside its number, so that its id is not reused.
        self._seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any, names: Collection[str] | None = None) -> Any:
        """Describe a value in JSON's types. Of a module, only the members with these `names` count."""
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str):
            return repr(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind in (tuple, set, frozenset):
            members = value if kind is tuple else sorted(value, key=fingerprint)
            return [kind.__name__, *map(self.describe, members)]
        if isinstance(value, ModuleType) and (_is_library(value.__name__) or names is not None):
            return self._module(value, names or ())
        if isinstance(value, type) and _is_library(value.__module__):
            return self._by_name(value.__module__, value.__qualname__)
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        return self._function(value) if kind is FunctionType else self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, ModuleType):
            return self._module(value, [name for name in vars(value) if not name.startswith("__")])
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if _is_written(name, member)}
            return self.describe((value.__bases__, members))
        if isinstance(value, property | functools.cached_property):
            return self.describe(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, staticmethod | classmethod) or hasattr(kind, "cache_info"):
            return self.describe(value.__wrapped__)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            return [str(value.dtype), list(value.shape), hashlib.sha256(flat.numpy()).hexdigest()]
        if value is sys.modules["random"]._inst:  # Every step seeds it.
            return "random"
        described = self.describe(kind)
        if _is_library(kind.__module__) and not _COMPUTES.fullmatch(kind.__module__):
            return described
        try:  # What `copy` would make it from.
            parts = copyreg.dispatch_table.get(kind, lambda instance: instance.__reduce_ex__(4))(value)
        except Exception:
            self.doubts.append(f"it refers to a {kind.__name__}")
            return described
        if isinstance(parts, str):
            return self._by_name(getattr(value, "__module__", None) or kind.__module__, parts)
        contents = [tuple(part) if isinstance(part, Iterator) else part for part in parts[1:]]
        is_a_method = parts[0] is getattr and hasattr(value, "__func__")
        return [described, self.describe((*contents, value.__func__ if is_a_method else None))]

    def _module(self, module: ModuleType, names: Collection[str]) -> Any:
        if _is_library(module.__name__) and module.__name__ != "workbench":
            return self._by_name(module.__name__, "")
        if "getattr" in names and module.__name__ != "workbench":
            return self.describe(module)
        members = {name: getattr(module, name) for name in sorted(names) if name in dir(module)}
        return {name: self.describe(member, set(names) - {name}) for name, member in members.items()}

    def _by_name(self, module: str, name: str) -> str:
        whole = f"{module}.{name}".strip(".").removeprefix("builtins.")
        if not _COMPUTES.fullmatch(module) or _REACHES_OUT.fullmatch(name):
            self.doubts.append(f"it uses {whole}")
        # The package's own may move from file to file.
        return name if module.startswith("workbench.") else whole

    def _function(self, function: FunctionType) -> Any:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        cells = tuple(cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)())
        if _is_library(module):
            del self._seen[id(function)]
            # A library's decorator may wrap the user's function.
            return [
                self._by_name(module, code.co_qualname),
                self.describe(cells * ("<locals>" in code.co_qualname)),
            ]
        held = self.describe((function.__defaults__, function.__kwdefaults__, vars(function), cells))
        doubts, steps = len(self.doubts), self._code(code, function.__globals__)
        if module.startswith("workbench."):
            del self.doubts[doubts:]
        return [held, steps]

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> Any:
        """Describe code by its bytecode, because a notebook's functions have no file, and comments change
        nothing.
        """
        instructions, handlers, place = _disassembled(code)
        steps: list[Any] = [code.co_varnames, code.co_argcount, handlers]
        for instruction in instructions:
            argument = (
                code.co_consts[instruction.arg or 0]
                if instruction.opname == "KW_NAMES"
                else instruction.argval
            )
            if isinstance(argument, CodeType):
                described = self._code(argument, namespace)
            elif instruction.opcode in dis.hasjrel:
                described = place(argument)
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and argument in namespace:
                described = self.describe(namespace[argument], code.co_names)
            elif instruction.opname == "IMPORT_NAME":
                described = self._imported(argument, code.co_names)
            elif instruction.opcode in dis.hasname:
                is_a_method = argument in ("eval", "input") and instruction.opname not in (
                    "LOAD_GLOBAL",
                    "LOAD_NAME",
                )
                described = argument if is_a_method else self._by_name("builtins", argument)
            else:
                described = self.describe(argument)
                # Two seeds that read other values of a variable are not seeds of one method.
                if isinstance(argument, str) and {"environ", "getenv"} & set(code.co_names):
                    described = [described, os.environ.get(argument)]
            steps.append([instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"), described])
        return steps

    def _imported(self, name: str, names: tuple[str, ...]) -> Any:
        if _is_library(name) and name != "workbench":
            return self._by_name(name, "")
        try:
            return [self.describe(__import__(name, fromlist=own), names) for own in (names, ())]
        except (ImportError, ValueError):
            return self._by_name(name, "")


@functools.lru_cache(4096)
def _disassembled(code: CodeType) -> tuple[list[dis.Instruction], list[Any], Callable[[int], int]]:
    """Give the instructions, the exception handlers, and what turns an offset into a place.

    `torch.exp(x)` compiles in one way beside its import and in another in a cell, so that is left out.
    """
    bytecode = dis.Bytecode(code)
    instructions = [one for one in bytecode if one.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    place = functools.partial(bisect.bisect_left, [instruction.offset for instruction in instructions])
    handlers = [[*map(place, entry[:3]), *entry[3:]] for entry in bytecode.exception_entries]  # type: ignore[attr-defined]
    return instructions, handlers, place


def _is_written(name: str, member: Any) -> bool:
    """Tell whether the class's author wrote this member, and not `dataclass` or the interpreter."""
    while isinstance(member, FunctionType) and hasattr(member, "__wrapped__"):
        member = member.__wrapped__
    if isinstance(member, FunctionType):
        return "__create_fn__" not in member.__code__.co_qualname
    return not _BOOKKEEPING.fullmatch(name)


def _is_library(module: str) -> bool:
    """Tell whether a module counts by name alone.

    Built-in stages do not, so that each counts only where it is used.
    """
    if (top := module.partition(".")[0]) == "workbench":
        return not module.startswith(("workbench.methods.", "workbench.components."))
    return top in sys.stdlib_module_names or not {"site-packages", "dist-packages"}.isdisjoint(_place_of(top))


def _place_of(top: str) -> tuple[str, ...]:
    if top in sys.modules:
        return Path(str(getattr(sys.modules[top], "__file__", ""))).parts
    found = importlib.util.find_spec(top) if top.isidentifier() else None
    return Path(str(found and found.origin)).parts
