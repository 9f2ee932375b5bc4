"""The program inside a sandbox. It is passed as text, and answers one line of JSON with another.

One sandbox holds the model's code. Another holds a problem's tests, to which that code's functions are
proxies. Only plain values pass between the two, so the code can neither read a test nor fake a comparison.
It imports little, since it starts anew for every program, and suits a container's older Python too.
"""

from __future__ import annotations

import builtins
import json
import os
import resource
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_TIMES = ("date", "time", "datetime")
# What the model's code returned that is no plain value. Tests refer to each by its place.
_objects: list[Any] = []


class Lost(BaseException):
    """The code gave no answer that makes sense. A test's `except Exception` must not take that for one."""


def encode(value: Any, other: Any) -> Any:
    """Spell a value as its plain base type. `other` spells whatever has none."""
    if value is None or isinstance(value, (bool, float, str)):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 1000 else ["int", hex(value)]
    module, name = type(value).__module__, type(value).__name__
    if isinstance(value, dict):
        pairs = [[encode(key, other), encode(item, other)] for key, item in value.items()]
        return ["Counter" if (module, name) == ("collections", "Counter") else "dict", pairs]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return ["tuple", [encode(item, other) for item in value], list(value._fields)]
    for base, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [base, [encode(item, other) for item in value]]
    if isinstance(value, (bytes, bytearray)):
        return ["bytes", value.hex()]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    if module == "datetime" and name in _TIMES:
        return [name, value.isoformat()]
    if (module, name) in (("builtins", "complex"), ("decimal", "Decimal"), ("fractions", "Fraction")):
        return [name, str(value)]
    if (module, name) == ("collections", "deque"):
        return [name, [encode(item, other) for item in value]]
    return encode(value.tolist(), other) if module == "numpy" and hasattr(value, "tolist") else other(value)


def decode(spelt: Any, other: Any) -> Any:
    if not isinstance(spelt, list):
        return spelt
    name, contents, *fields = spelt
    if name in ("dict", "Counter"):
        items = {decode(key, other): decode(item, other) for key, item in contents}
        return items if name == "dict" else __import__("collections").Counter(items)
    if fields:
        named = __import__("collections").namedtuple("Named", fields[0], rename=True)
        return named(*(decode(item, other) for item in contents))
    if name in _TIMES:
        return getattr(__import__("datetime"), name).fromisoformat(contents)
    if name in _COLLECTIONS or name == "deque":
        kind = _COLLECTIONS.get(name) or __import__("collections").deque
        return kind(decode(item, other) for item in contents)
    if name == "range":
        return range(*contents)
    if name in ("int", "bytes"):
        return int(contents, 16) if name == "int" else bytes.fromhex(contents)
    if name in ("complex", "Decimal", "Fraction"):
        module = {"complex": "builtins", "Decimal": "decimal", "Fraction": "fractions"}[name]
        return getattr(__import__(module), name)(contents)
    return other(spelt)


def send(message: Any) -> None:
    _out.write(json.dumps(message).encode() + b"\n")
    _out.flush()


def run(source: str, namespace: dict[str, Any]) -> None:
    if "random" in source:
        __import__("random").seed(0)
    exec(compile(source, "<program>", "exec", dont_inherit=True), namespace)  # noqa: S102 (in the sandbox)


def new_module(name: str) -> dict[str, Any]:
    sys.modules[name] = module = type(sys)(name)
    return vars(module)


# The model's code.


def _kept(value: Any) -> Any:
    _objects.append(value)
    return ["object", len(_objects) - 1]


def operate(request: dict[str, Any], solution: dict[str, Any]) -> dict[str, Any]:
    """Do one thing with the code's functions or objects. Its arguments go back too, as it may change them."""

    def found(spelt: Any) -> Any:
        return _objects[spelt[1]] if spelt[0] == "object" else solution[spelt[1]]

    def call(function: Any, keywords: dict[str, Any], *arguments: Any) -> Any:
        return function(*arguments, **keywords)

    def load(*sources: str) -> None:
        for source in sources:
            run(source, solution)

    operations: dict[str, Any] = {"call": call, "load": load, "get": getattr, "set": setattr}
    operations.update(list=list, len=len, bool=bool, item=lambda owner, key: owner[key])
    try:
        arguments = [decode(argument, found) for argument in request["arguments"]]
        value = encode(operations[request["do"]](*arguments), _kept)
        after = [encode(own, _kept) if type(own) in (list, dict, set) else None for own in arguments]
        return {"value": value, "arguments": after}
    except Exception as error:
        return {"error": next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")}


def run_script(request: dict[str, Any], limits: dict[str, Any]) -> dict[str, Any]:
    """Run a whole program on some input, in a process of its own."""
    # The input has a name, for /dev/stdin to lead to.
    files = [os.open("/tmp/.stdin", os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)]
    files += [os.open("/tmp", os.O_RDWR | os.O_TMPFILE, 0o600) for _ in range(2)]
    os.pwrite(files[0], request["input"].encode(errors="replace"), 0)
    child = os.fork()
    if not child:
        for place, file in enumerate(files):
            os.dup2(file, place)
        _in.close()
        _out.close()
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits["output"], limits["output"]))
        signal.setitimer(signal.ITIMER_PROF, limits["seconds"])
        run(request["source"], new_module("__main__"))
        sys.exit()
    status = os.waitpid(child, 0)[1]
    output, errors = (
        os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace") for file in files[1:]
    )
    for file in files:
        os.close(file)
    is_late = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGPROF
    return {"output": output, "errors": errors[-2000:], "failed": status != 0, "late": is_late}


# The tests.


class Proxy:
    """A function or an object of the code's. It equals nothing but itself, and knows no arithmetic."""

    def __init__(self, spelt: Any) -> None:
        vars(self)["_spelt"] = spelt

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return ask("call", self, keywords, *arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        ask("set", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return ask("item", self, key)

    def __iter__(self) -> Any:
        return iter(ask("list", self))

    def __bool__(self) -> bool:
        return bool(ask("bool", self) is True)

    def __len__(self) -> int:
        return int(ask("len", self))


def _of_a_proxy(value: Any) -> Any:
    if not isinstance(value, Proxy):
        raise NotImplementedError(f"a test passes a {type(value).__name__}, which is no plain value")
    return vars(value)["_spelt"]


def _change(argument: Any, after: Any) -> None:
    """Do to a test's own list, mapping or set what the code did to its copy."""
    if type(after) is type(argument) and after is not None and after != argument:
        argument.clear()
        (argument.extend if isinstance(argument, list) else argument.update)(after)


def ask(operation: str, *arguments: Any) -> Any:
    send({"ask": {"do": operation, "arguments": [encode(argument, _of_a_proxy) for argument in arguments]}})
    try:
        reply = json.loads(_in.readline())
        if "error" in reply:
            kind = getattr(builtins, reply["error"])
            error = type(kind.__name__, (kind,), {"is_the_codes": True})()
            # StopIteration would quietly end a test's `all(map(...))`.
            assert isinstance(error, Exception) and not isinstance(error, StopIteration)
        else:
            for argument, after in zip(arguments, reply["arguments"]):  # noqa: B905 (for an older Python)
                _change(argument, decode(after, Proxy))
            return decode(reply["value"], Proxy)
    except Exception:
        raise Lost from None
    raise error


def run_test(request: dict[str, Any], namespace: dict[str, Any]) -> dict[str, Any]:
    """Run trusted text. Names that the code provides are bound first."""
    if request["is_first"]:
        namespace.clear()
        namespace["__name__"] = "tests"
    namespace.update({name: Proxy(["name", name]) for name in request["names"]})
    try:
        run(request["source"], namespace)
    except (ImportError, NameError, NotImplementedError, SyntaxError) as error:
        return {"passed": False} if hasattr(error, "is_the_codes") else {"broken": repr(error)}
    except BaseException:
        return {"passed": False}
    return {"passed": True}


def confine(limits: dict[str, Any]) -> None:
    if os.getpid() == 1 and os.fork():  # A container's first process would ignore the timers' signals.
        os.wait()
        os._exit(0)
    if limits["user"]:
        os.setgroups([])
        os.setgid(limits["user"])
        os.setuid(limits["user"])
    for name, most in limits["rlimits"].items():
        resource.setrlimit(getattr(resource, name), (most, most))
    os.environ.clear()
    vars(builtins).update(exit=sys.exit, quit=sys.exit)


def serve() -> None:
    limits = json.loads(_in.readline())
    confine(limits)
    send("ready")
    nowhere, namespace = os.open(os.devnull, os.O_RDWR), new_module("solution")
    for place in range(3):
        os.dup2(nowhere, place)
    for line in iter(_in.readline, b""):
        request = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, limits["seconds"])
        signal.alarm(limits["patience"])  # In case nobody is left to kill it.
        if request["do"] == "script":
            send(run_script(request, limits))
        else:
            send(run_test(request, namespace) if request["do"] == "test" else operate(request, namespace))
        signal.alarm(0)


if __name__ == "__main__":
    _in, _out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    serve()
