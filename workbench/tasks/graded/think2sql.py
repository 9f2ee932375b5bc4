"""Think2SQL: text to SQL, with partial credit for a result that overlaps the right one (arXiv 2504.15077)."""

import functools
import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem, stable_id
from workbench.tasks.bounded import ExceededError, Worker
from workbench.tasks.checking.commitments import after_thinking, between_tags
from workbench.tasks.data.cells import RowError, text_of
from workbench.tasks.data.layouts import Kind
from workbench.tasks.graded.graded import Grade, GradedTask
from workbench.tasks.pools import split

SECONDS, _GOLD_SECONDS = 2.0, 60.0
FORMAT_WEIGHT = 0.05
_SQLITE = Worker("workbench.tasks.graded.database")
_TAGS = ["<reasoning>", "</reasoning>", "<answer>", "</answer>"]


def has_format(response: str) -> bool:
    """A reasoning block, then an answer block, and nothing else."""
    parts = re.split(r"(</?(?:reasoning|answer)>)", response)
    return parts[1::2] == _TAGS and not "".join(parts[::4]).strip()


def query_in(response: str) -> str:
    """What the answer tags hold, or else the last fenced block."""
    tagged = between_tags(text := after_thinking(response), "answer")
    fenced = (text if tagged is None else tagged).split("```")[1:-1:2]
    return re.sub(r"(?i)^sql(ite)?\b", "", fenced[-1]).strip() if fenced else tagged or ""


def _address(database: str | Path) -> tuple[str, int | None]:
    return (str(database), database.stat().st_mtime_ns) if isinstance(database, Path) else (database, None)


def _from_row(problem: Problem, cells: Mapping[str, Any], folder: Path) -> Problem:
    given, gold = text_of(cells["database"], "database"), text_of(cells.get("answer"), "query")
    if not gold or not given:
        raise RowError(f"the {'database' if gold else 'query'} is empty")
    database = given if re.search(r"(?i)\bcreate\s", given) else _located(given, folder)
    prompt = f"{_tables(*_address(database))}\n\n{problem.prompt}"
    return replace(
        problem, prompt=prompt, answer=gold, solution="", data={**problem.data, "database": database}
    )


@functools.lru_cache(1024)
def _tables(database: str, stamp: int | None) -> str:
    try:
        return str(_SQLITE.call("tables", database, stamp, seconds=_GOLD_SECONDS))
    except (WorkbenchError, ExceededError) as error:
        raise RowError(str(error) or "the database takes too long to make") from None


def _located(name: str, folder: Path) -> Path:
    """Beside the table or in the working folder; or, as Spider and BIRD keep them, */NAME/NAME.sqlite."""
    for root in (folder, Path()):
        if len(name) < 250 and (path := root / Path(name).expanduser()).is_file():
            return path.resolve()
        if re.fullmatch(r"[\w-]{1,200}", name) and (found := sorted(root.glob(f"*/{name}/{name}.sqlite"))):
            return found[0].resolve()
    raise RowError(f"the database {name!r:.80} is neither a file nor statements that create one")


class Think2Sql(GradedTask):
    kind = Kind(
        {
            "database": "database db db_path sql_context context db_id",
            "answer": "query sql gold_sql answer gold",
            "question": "question prompt sql_prompt",
        },
        ("question", "answer", "database"),
        _from_row,
    )
    asks = (
        "Answer with one SQLite query. First reason inside <reasoning></reasoning> tags, then give the query "
        "inside <answer></answer> tags."
    )

    def grade(self, problem: Problem, response: str) -> Grade:
        """R = 0.95 × mean(cell precision, cell recall, ratio of row counts) + 0.05 × format.

        That can be 1 for the wrong rows, so a response is correct only if its rows are the gold query's.
        """
        correct, overlap, known = False, 0.0, (*_address(problem.data["database"]), problem.answer)
        if query := query_in(response):
            _SQLITE.call("prepare", *known, seconds=_GOLD_SECONDS)
            try:
                correct, overlap = _SQLITE.call("compare", *known, query, seconds=SECONDS)
            except ExceededError:
                correct, overlap = False, 0.0
        return Grade(
            correct, (1 - FORMAT_WEIGHT) * overlap + FORMAT_WEIGHT * has_format(after_thinking(response))
        )

    def answer(self, problem: Problem, response: str) -> str:
        return " ".join(query_in(response).rstrip("; ").split())

    def solutions(self, problem: Problem) -> list[str]:
        return [problem.solution or _response("", problem.answer)]


_TABLES = {
    "pets": ("age", "weight", "price"),
    "books": ("pages", "copies", "price"),
    "towns": ("area", "schools", "parks"),
    "teams": ("wins", "losses", "fans"),
}
_COMPARISONS = {"above": ">", "below": "<", "at least": ">=", "at most": "<="}
_SUMMARIES = {"highest": "MAX", "lowest": "MIN", "total": "SUM"}
_VALUES = range(1, 13)


def generate(name: str) -> Think2Sql:
    chooser = random.Random(0)
    problems = [problem for table in _TABLES for problem in _problems(table, chooser)]
    return Think2Sql(name, **split(problems, 200), instruction=Think2Sql.asks)


def _problems(table: str, chooser: random.Random) -> Iterator[Problem]:
    """Each column holds each value once, so that no result is empty and no two conditions agree."""
    columns = _TABLES[table]
    values = zip("abcdefghijkl", *(chooser.sample(_VALUES, len(_VALUES)) for _ in columns), strict=True)
    heading = f"{table}(name, {', '.join(columns)})"
    script = f"CREATE TABLE {heading}; INSERT INTO {table} VALUES {', '.join(map(str, values))};"
    for (shown, tested), words, value in product(permutations(columns, 2), _COMPARISONS, _VALUES[1:-1]):
        asked = {
            f"List name and {shown}": ("filter", f"name, {shown}"),
            **{
                f"Give the {word} {shown}": ("summary", f"{how}({shown})") for word, how in _SUMMARIES.items()
            },
        }
        for wish, (category, selected) in asked.items():
            other = chooser.choice([one for one in _COMPARISONS if one != words])
            gold, *misses = (
                f"SELECT {what} FROM {table} WHERE {tested} {_COMPARISONS[relation]} {value}"
                for what, relation in ((selected, words), (selected, other), (shown, words))
            )
            prompt, thought = (
                f"Table {heading}. {wish} where {tested} is {words} {value}.",
                f"filter {tested}",
            )
            data = {"database": script, "near_misses": [_response(thought, miss) for miss in misses]}
            yield Problem(stable_id(prompt), prompt, gold, category, _response(thought, gold), data)


def _response(thought: str, query: str) -> str:
    return f"<reasoning>{thought}</reasoning><answer>{query}</answer>"
