"""Ready-made entries for the setting `rewards`, and Python as a tool. docs/rewards.md describes them."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.values import Count, PathText, Positive, Whole
from workbench.tasks.code.sandbox import Sandbox
from workbench.tasks.code.task import UnitTests
from workbench.tasks.code.tool import python_in
from workbench.tasks.rewards.judge import Endpoint, Judge
from workbench.tasks.rewards.parts import Format, Length, SetOverlap, Similarity
from workbench.tasks.rewards.reward import Reward

__all__ = ["format", "judge", "length", "python_tool", "set_overlap", "similarity", "unit_tests"]

Name = Annotated[str, Field(pattern=r"^\w+$")]
Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[Positive, Field(le=3600)]
MemoryMb = Annotated[Count, Field(ge=64)]
# One is the sandbox's own.
Processes = Annotated[Count, Field(ge=2, le=256)]
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


@checked
def judge(
    rubric: str,
    *,
    model: PathText,
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None,
    api_key_env: str | None = None,
    pairwise: bool = False,
    scale: tuple[Whole, Annotated[Count, Field(le=100)]] = (1, 5),
    reference: Text | None = None,
    opponents: Annotated[Count, Field(multiple_of=2)] = 4,
    concurrency: Count = 8,
    retries: Whole = 4,
    timeout: Positive = 60.0,
    options: Mapping[str, JsonValue] | None = None,
    cache: bool = True,
    name: Name = "judge",
) -> Reward:
    """Reward responses between 0 and 1 by a rubric, as `model` judges: here, or at `base_url`."""
    if not isinstance(rubric, str) or not rubric.strip():
        raise WorkbenchError("The rubric must be a text that says what makes a response good.")
    if api_key_env is not None and not _VARIABLE.fullmatch(api_key_env):
        raise WorkbenchError(
            "api_key_env takes the name of an environment variable, in capitals, and not the key."
        )
    if scale[0] >= scale[1] or (base_url is None and scale[1] > 9):
        raise WorkbenchError(
            "scale is the lowest score and then the highest, which for a local model is at most 9."
        )
    if base_url is None and (api_key_env or options):
        raise WorkbenchError("api_key_env and options are for a server. Give its base_url.")
    request = {
        key: value for key, value in {"temperature": 0, **(options or {})}.items() if value is not None
    }
    endpoint = (
        None
        if base_url is None
        else Endpoint(
            base_url, api_key_env, concurrency, retries, timeout, json.dumps(request, sort_keys=True)
        )
    )
    return Judge(name, rubric.strip(), model, pairwise, scale, reference, opponents, cache, endpoint)


@checked
def unit_tests(
    *,
    partial: bool = False,
    seconds: Seconds = Sandbox.seconds,
    memory_mb: MemoryMb = Sandbox.memory_mb,
    processes: Processes = Sandbox.processes,
    output_mb: Annotated[Positive, Field(le=64)] = Sandbox.output_mb,
    container: Text | None = None,
    name: Name = "unit_tests",
) -> Reward:
    """Reward code that passes all of a problem's tests, or with `partial` its share of the hidden ones."""
    return UnitTests(name, Sandbox(seconds, memory_mb, processes, output_mb, container), partial)


@checked
def python_tool(
    *,
    seconds: Seconds = Sandbox.seconds,
    memory_mb: MemoryMb = Sandbox.memory_mb,
    processes: Processes = Sandbox.processes,
    container: Text | None = None,
) -> Callable[[str], str]:
    """Make an entry for the setting `tools` that runs a program in isolation, and returns its output."""
    return python_in(Sandbox(seconds, memory_mb, processes, container=container))


@checked
def format(*tags: str, pattern: Text | None = None, partial: bool = False, name: Name = "format") -> Reward:
    """Reward a response that is just these tags' blocks in order, or that matches `pattern` whole."""
    if bool(tags) == (pattern is not None) or (partial and not tags):
        raise WorkbenchError('format takes tags, as in format("think", "answer"), or else a pattern alone.')
    for tag in tags:
        if not isinstance(tag, str) or not re.fullmatch(r"[\w:.-]+", tag):
            raise WorkbenchError(f'A tag is a bare name such as "answer", not {tag!r:.60}.')
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise WorkbenchError(f"pattern is no regular expression: {error}.") from None
    return Format(name, tags, pattern, partial)


@checked
def set_overlap(
    column: str = "gold", *, beta: Positive = 1.0, separators: Text = ",;\n", name: Name = "set_overlap"
) -> Reward:
    """Reward the F_β of a response's items against a column's. A `beta` above 1 favours recall."""
    return SetOverlap(name, column, beta, separators)


@checked
def similarity(
    column: str = "gold", *, measure: Literal["chrf", "words"] = "chrf", name: Name = "similarity"
) -> Reward:
    """Reward likeness to a column's text, or to the nearest of its texts: by chrF, or by the F1 of words."""
    return Similarity(name, column, measure)


@checked
def length(
    *,
    least: Whole = 0,
    most: Count | None = None,
    margin: Whole = 0,
    unit: Literal["tokens", "words", "characters"] = "tokens",
    name: Name = "length",
) -> Reward:
    """Reward a length from `least` to `most` with 1, which falls to 0 over a `margin` beyond either."""
    if (most is None and not least) or least > (most or least):
        raise WorkbenchError("length needs least, most or both, in that order of size.")
    return Length(name, least, most, margin, unit)
