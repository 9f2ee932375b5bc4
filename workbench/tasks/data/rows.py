"""Find a table's columns by their names, and make a problem of each row."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from workbench.datafiles.table import Table
from workbench.errors import WorkbenchError, unknown
from workbench.progress import counted
from workbench.tasks.checking.commitments import reference_answer
from workbench.tasks.data.cells import RowError, chat_of, is_blank, structure_of, structured, text_of, tidy
from workbench.tasks.data.comparisons import COMPARED, compared, compares
from workbench.tasks.data.template import Filled, Template
from workbench.tasks.task import Comparison, History, Problem, stable_id

# Each role's usual names. The first that a table has is used.
USUAL = {
    "question": "prompt messages question problem query instruction input",
    "answer": "final_answer answer gold gold_answer ground_truth reward_model.ground_truth expected_answer "
    "correct_answer target label gt output completion response",
    "solution": "solution worked_solution rationale reasoning explanation",
    "id": "id unique_id problem_id question_id instance_id uid",
    "category": "category type subject topic level difficulty data_source",
    "hints": "hints hint",
    "variants": "easier_variants",
}
# A variant does not inherit these from its row.
_OF_ONE_QUESTION = ("question", "answer", "solution", "id", "hints", "variants")
_LONGEST_BARE_SOLUTION = 200
# The keys that lead to each role's cell.
Layout = dict[str, tuple[str, ...]]


class Kind(NamedTuple):
    """What a checker reads from a row: the usual `names` of its roles, and which of them it `needs`.

    `complete` takes the problem so far, each role's cell, and the folder of the file.
    """

    names: Mapping[str, str] = {}
    needs: tuple[str, ...] = ("question", "answer")
    complete: Callable[[Problem, Mapping[str, Any], Path], Problem] | None = None


class Found(NamedTuple):
    """`places` holds the index of each problem's row."""

    problems: list[Problem]
    places: list[int]
    notes: list[str]


@dataclass(frozen=True)
class Reader:
    """With `own_judge`, the user's functions judge, so an answer may be anything or absent."""

    kind: Kind = field(default_factory=Kind)
    named: Mapping[str, str | Sequence[str] | None] = field(default_factory=dict)
    template: Template | None = None
    own_judge: bool = False

    def __post_init__(self) -> None:
        for role in self.named.keys() - (roles := {*USUAL, *COMPARED, *self.kind.names}):
            raise unknown("entry of task_columns", role, roles)

    def names(self, role: str) -> list[str]:
        given = self.named.get(role, {**USUAL, **COMPARED, **self.kind.names}[role].split())
        return [_plain(name) for name in ([given] if isinstance(given, str) else given or ())]

    def is_column(self) -> Callable[[str], bool]:
        known = {
            name for role in (*USUAL, "chosen", "rejected", *self.kind.names) for name in self.names(role)
        }
        known |= set(map(_plain, self.template.fields if self.template else ()))
        return lambda name: _plain(name) in known

    def read(self, table: Table, folder: Path, *, strict: bool = True) -> Found:
        """Unless `strict`, faulty rows are counted and left out: a public data set cannot be mended."""
        found, faults, layouts = Found([], [], []), [], dict[tuple[str, ...], Layout]()
        if table.textual:
            layout = self._layout(table, 0, [])
            roles = {path[0] for path in layout.values() if len(path) == 1}
            # A space at the end of a prompt, or before its response, is part of the text.
            spaced = [layout[role][0] for role in ("question", "chosen", "rejected") if role in layout]
            tidy(table, roles, layout.get("answer", ()) * self.own_judge, spaced * compares(layout))
        for index, row in enumerate(table.rows):
            if all(map(is_blank, row.values())):
                continue
            if (keys := tuple(row)) not in layouts:
                layouts[keys] = self._layout(table, index, found.notes)
            try:
                found.problems.append(self._problem(row, layouts[keys], folder))
                found.places.append(index)
            except RowError as fault:
                faults.append(f"{table.where(index)}: {fault}.")
        if faults and (strict or not found.problems):
            raise WorkbenchError(faults[0] + f" {len(faults):,} rows have faults." * (len(faults) > 1))
        if faults:
            found.notes.append(f"{counted(len(faults), 'faulty row')} left out. The first is {faults[0]}")
        if not found.problems:
            raise WorkbenchError(f"{table.name} holds no problems.")
        found.notes[:] = [*dict.fromkeys(found.notes), *_decimal_commas(table, found)]
        if not self.own_judge and not self.kind.complete:
            found.notes.extend(_prose_answers(table, found))
        if table.textual and re.fullmatch(r"(?i)(grand )?total:?|sum:?", found.problems[-1].prompt):
            found.notes.append(
                f"{table.where(found.places[-1])} is taken as a problem, but looks like a total."
            )
        return _identified(table, found, self.template)

    def _layout(self, table: Table, index: int, notes: list[str]) -> Layout:
        row, layout, where = table.rows[index], Layout(), table.name if table.textual else table.where(index)
        columns = {_plain(name): name for name in row}
        if len(columns) < len(row):
            twice = Counter(map(_plain, row)).most_common(1)[0][0]
            raise WorkbenchError(f"{where} has two columns named {twice!r}.")
        present = [role for role in COMPARED if any(_path(name, columns) for name in self.names(role))]
        is_compared = compares(present) or any(self.named.get(role) for role in COMPARED)
        for role in dict.fromkeys([*self.kind.names, *(COMPARED if is_compared else ()), *USUAL]):
            paths = [path for name in self.names(role) if (path := _path(name, columns))]
            if paths := [path for path in paths if role in self.named or path not in layout.values()]:
                layout[role] = paths[0]
            elif self.named.get(role):
                raise WorkbenchError(f"{where}: {unknown('column', self.names(role)[0], row)}")
            if (
                len(paths) > 1
                and role in ("question", "answer")
                and role not in self.named
                and not is_compared
            ):
                notes.append(
                    f"{table.name}: the {role} is read from {'.'.join(paths[0])!r}, not from "
                    f"{'.'.join(paths[1])!r}. task_columns can choose."
                )
        if self.template:
            self.template.check(
                row, [layout[role][0] for role in ("answer", "solution") if role in layout], where
            )
        for role in self.kind.needs:
            if role not in layout and not self._can_do_without(role, layout, row):
                if halves := {"chosen", "rejected"}.intersection(present):
                    (role,) = {"chosen", "rejected"} - halves or {role}
                usual = " or ".join(sorted(self.names(role), key=lambda name: name != role)[:3])
                raise WorkbenchError(
                    f"{where} has no {role} among its columns {list(row)!r:.200}. "
                    + (f"Name it {usual}, or set" if usual else "Set")
                    + f' task_columns={{"{role}": "its name"}}.'
                )
        return layout

    def _can_do_without(self, role: str, layout: Layout, row: Mapping[str, Any]) -> bool:
        if compares(layout) and role in ("question", "answer"):
            return True
        if role == "question":
            return self.template is not None and not self.template.wants_question
        is_chat = (
            isinstance(structure_of(row[layout["question"][0]]), list) if "question" in layout else False
        )
        return role == "answer" and (self.own_judge or "solution" in layout or is_chat)

    def _problem(self, row: dict[str, Any], layout: Layout, folder: Path) -> Problem:
        cells = {
            role: row[path[0]] if len(path) == 1 else _inside(row, *path) for role, path in layout.items()
        }
        comparisons: tuple[Comparison, ...] = ()
        if compares(layout):
            cells["question"], comparison = compared(cells)
            comparisons = (comparison,)
        question, history, reply = _asked(cells.get("question"), layout.get("question", ("",))[0])
        if not question and "question" in layout and "question" in self.kind.needs:
            raise RowError("the question is empty")
        answer, solution = "", text_of(cells["solution"], "solution") if "solution" in cells else reply
        if comparisons and is_blank(cells.get("answer")):
            solution = solution * ("solution" in cells) or comparisons[0].best
        elif self.kind.complete is None:
            # A short explanation is no answer, but some data sets call their answers solutions.
            may_be_bare = (
                "answer" not in layout and _plain(layout.get("solution", ("solution",))[-1]) == "solution"
            )
            answer, solution = self._answer(cells.get("answer"), solution, may_be_bare)
        problem = Problem(
            text_of(cells["id"], "id") if "id" in cells else "",
            question,
            answer,
            text_of(cells["category"], "category") if "category" in cells else "",
            solution,
            row,
            _hints(cells["hints"]) if "hints" in cells else {},
            history,
            variants=self._variants(cells["variants"], row, layout, folder) if "variants" in cells else (),
            comparisons=comparisons,
        )
        if self.template:
            self.template.values(problem)  # Refuses a faulty cell while its row is known.
        return self.kind.complete(problem, cells, folder) if self.kind.complete else problem

    def _variants(self, cell: Any, row: dict[str, Any], layout: Layout, folder: Path) -> tuple[Problem, ...]:
        """Each is a row of its own, with the other cells of the row that holds it."""
        variants = [] if is_blank(cell) else structure_of(cell)
        if not isinstance(variants, list) or not all(isinstance(one, dict) for one in variants):
            raise RowError('the variants must be a list such as [{"question": "…", "answer": "…"}]')
        shared = {role: path for role, path in layout.items() if role not in _OF_ONE_QUESTION}
        own = {path[0] for role, path in layout.items() if role in _OF_ONE_QUESTION}
        inherited, problems = {name: value for name, value in row.items() if name not in own}, []
        for number, variant in enumerate(variants, 1):
            keys = {_plain(key): key for key in variant}
            roles = {
                role: (keys[name],)
                for role in _OF_ONE_QUESTION
                for name in reversed([*self.names(role), role, *USUAL[role].split()])
                if name in keys
            }
            try:
                if "question" not in roles:
                    raise RowError("there is no question")
                problems.append(self._problem(inherited | variant, shared | roles, folder))
            except RowError as fault:
                raise RowError(f"in variant {number}, {fault}") from None
        return tuple(problems)

    def _answer(self, cell: Any, solution: str, may_be_bare: bool) -> tuple[str, str]:
        """GSM8K's answer is a worked solution that ends in "#### 18". MATH has only a solution."""
        if isinstance(cell, list | dict):
            only = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
            if not isinstance(only, list | dict):
                answer, solution = self._answer(only, solution, False)
                return structured(answer, cell), solution
            if not self.own_judge:
                raise RowError("the answer is a list or a mapping. Give one answer, or your own checker")
            return structured(text_of(cell, "answer"), cell), solution
        given = text_of(cell, "answer")
        if final := reference_answer(given or solution):
            return final, solution or given
        is_bare = len(solution) <= _LONGEST_BARE_SOLUTION and "\n" not in solution
        answer = given or (solution if may_be_bare and is_bare else "")
        if not self.own_judge and (final == "" or not answer):
            raise RowError(
                "the answer is marked, but nothing follows the mark"
                if final == ""
                else "there is no answer"
                + ", and the solution marks none with a box or ####" * bool(solution)
            )
        return answer, solution


def content_key(problem: Problem, template: Template | None = None) -> str:
    """Equal for two problems that ask the same, whatever their spacing, system messages and templates."""
    parts = [content for role, content in problem.history or () if role != "system"]
    if isinstance(problem.prompt, Filled):
        parts += problem.prompt.parts
    else:
        parts += [problem.prompt, *(template.values(problem) if template else ())]
    if problem.seed is not None:  # An environment may hide what tells its problems apart.
        parts.append(str(problem.seed))
    text = " ".join(parts).strip()
    # Most texts have only single spaces, and splitting them would take a fifth of a large file's time.
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _path(name: str, columns: Mapping[str, str]) -> tuple[str, ...]:
    outer, dot, inner = name.partition(".")
    return (
        (columns[name],) if name in columns else (columns[outer], inner) if dot and outer in columns else ()
    )


def _inside(row: Mapping[str, Any], outer: str, inner: str) -> Any:
    cells = structure_of(row[outer])
    return (
        next((cells[key] for key in cells if _plain(key) == inner), None) if isinstance(cells, dict) else None
    )


def _asked(cell: Any, column: str) -> tuple[str, History | None, str]:
    """The last question, the messages before it, and any reply to it."""
    if (chat := chat_of(cell)) is None:
        return text_of(cell, "question"), None, ""
    reply = ""
    if chat and chat[-1][0] == "assistant" and _plain(column) != "prompt":
        chat, reply = chat[:-1], chat[-1][1].strip()
    if not chat or chat[-1][0] != "user":
        raise RowError("the prompt's last message must be the user's")
    return chat[-1][1].strip(), chat[:-1], reply


def _hints(cell: Any) -> dict[str, tuple[str, ...]]:
    """A text, a list of them, or a mapping from each tier's name to either."""
    tiers = hints if isinstance(hints := structure_of(cell), dict) else {"given": hints}
    texts = {
        str(tier): [text_of(one, "hint") for one in (items if isinstance(items, list) else [items])]
        for tier, items in tiers.items()
    }
    return {tier: tuple(filter(None, items)) for tier, items in texts.items() if any(items)}


def _decimal_commas(table: Table, found: Found) -> list[str]:
    """Some countries write 2,5 for 2.5. In their files, which have semicolons, so may 1,234 be."""
    decimal = re.compile(r"-?[\d.]+,\d+" if table.delimiter == ";" else r"-?[\d.]+,(\d\d?|\d{4,})")
    for problem, index in zip(found.problems, found.places, strict=True) if table.textual else ():
        if decimal.fullmatch(problem.answer):
            return [
                f"{table.where(index)}: the comma in the answer {problem.answer} is not read as a decimal "
                "point. If it is one, write a point."
            ]
    return []


def _prose_answers(table: Table, found: Found) -> list[str]:
    places = zip(found.problems, found.places, strict=True)
    if not (long := [index for one, index in places if len(one.answer) > _LONGEST_BARE_SOLUTION]):
        return []
    return [
        f"A response must repeat {counted(len(long), 'long answer')} word for word. The first is in "
        f"{table.where(long[0])}. Mark the final answer with #### or a box, or give your own checker."
    ]


def _identified(table: Table, found: Found, template: Template | None) -> Found:
    """The table's own ids are kept only if every row has a different one."""
    ids = {problem.id for problem in found.problems}
    if "" in ids or len(ids) < len(found.problems):
        if ids != {""}:
            found.notes.append(
                f"{table.name}: some ids are blank or repeated, so ids are made from the questions."
            )
        for problem in found.problems:
            # Nobody has seen these yet, and a copy of each would double the time that a large file takes.
            object.__setattr__(problem, "id", stable_id(content_key(problem, template)))
    return found
