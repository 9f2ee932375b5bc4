"""Schema RL: JSON that a schema accepts, with partial credit for a late fault (arXiv 2502.18878)."""

import json
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem, stable_id
from workbench.tasks.bounded import ExceededError, Worker
from workbench.tasks.checking.commitments import after_thinking
from workbench.tasks.data.cells import RowError, structure_of, text_of
from workbench.tasks.data.layouts import Kind
from workbench.tasks.graded.graded import Grade, GradedTask
from workbench.tasks.pools import split

SECONDS = 2.0
PARTIAL_SCALE = 0.3
_VALIDITY = Worker("workbench.tasks.graded.validity")


def json_in(response: str) -> str:
    """The first fenced `json` block, or else everything."""
    _, opened, rest = (text := after_thinking(response)).partition("```json")
    block, closed, _ = rest.partition("```")
    return (block if opened and closed else text).strip()


def graded(schema: Any, response: str, partial_scale: float = PARTIAL_SCALE) -> Grade:
    """R = 1 if it is valid, else partial_scale × the share of its text before the fault.

    Text that had to be repaired is never valid, even if it lacks only its last brace.
    """
    try:
        valid, share = _VALIDITY.call("progress", schema, json_in(response), seconds=SECONDS)
    except ExceededError:
        return Grade(False, 0.0)
    return Grade(valid, 1.0 if valid else partial_scale * share)


def _from_row(problem: Problem, cells: Mapping[str, Any], folder: Path) -> Problem:
    if not isinstance(schema := structure_of(cells["schema"]), dict):
        raise RowError("the schema is not a JSON object")
    own = {text.partition("#")[0] for key, text in _texts(schema) if key in ("$id", "id")}
    for key, text in _texts(schema):
        if key in ("$ref", "$dynamicRef") and re.match(r"\w+://", text) and text.partition("#")[0] not in own:
            raise RowError(f"the schema refers to {text:.100}. Nothing is fetched, so copy that into $defs")
    try:
        _VALIDITY.call("check_schema", schema, seconds=10 * SECONDS)
    except (WorkbenchError, ExceededError) as error:
        raise RowError(str(error) or "the schema is too large to check") from None
    prompt = f"{problem.prompt}\n\nSchema: {json.dumps(schema, ensure_ascii=False)}".strip()
    example = text_of(cells.get("answer"), "answer")
    return replace(
        problem, prompt=prompt, answer=example, solution=example, data={**problem.data, "schema": schema}
    )


def _texts(value: Any) -> Iterator[tuple[Any, str]]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, str):
            yield key, inner
        elif isinstance(inner, dict | list):
            yield from _texts(inner)


class SchemaRl(GradedTask):
    kind = Kind(
        {"schema": "schema json_schema", "answer": "example answer gold output"}, ("schema",), _from_row
    )
    asks = "Reply with one JSON value that is valid under the schema, and nothing else."

    def grade(self, problem: Problem, response: str) -> Grade:
        return graded(problem.data["schema"], response)

    def answer(self, problem: Problem, response: str) -> str:
        return "".join(json_in(response).split())

    def solutions(self, problem: Problem) -> list[str]:
        return [problem.solution or "{}"]


_FIELDS = ("age", "city", "code", "count", "done", "id", "name", "rank", "size", "tags")
# Each property's schema, and a value that it accepts.
_PROPERTIES: list[tuple[dict[str, Any], Any]] = [
    ({"type": "string"}, "oak"),
    ({"type": "integer"}, 3),
    ({"type": "boolean"}, True),
    ({"type": "array"}, []),
    *(({"const": word}, word) for word in ("red", "blue", "green")),
]


def generate(name: str) -> SchemaRl:
    chooser, problems = random.Random(0), {}
    for _ in range(6000):
        fields = sorted(chooser.sample(_FIELDS, chooser.choice([2, 3, 3])))
        chosen = {field: chooser.choice(_PROPERTIES) for field in fields}
        rules = {field: rule for field, (rule, _) in chosen.items()}
        schema = {"type": "object", "properties": rules, "required": fields}
        example, misses = {field: value for field, (_, value) in chosen.items()}, []
        for field in fields[-2:]:
            kinds = [value for _, value in _PROPERTIES[:4] if type(value) is not type(example[field])]
            misses.append(_compact(example | {field: chooser.choice(kinds)}))
        prompt, data = _compact(schema), {"schema": schema, "near_misses": misses}
        answer, category = _compact(example), f"{len(fields)} fields"
        problems[prompt] = Problem(stable_id(prompt), prompt, answer, category, answer, data)
    return SchemaRl(name, **split(problems.values(), 200), instruction=SchemaRl.asks)


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
