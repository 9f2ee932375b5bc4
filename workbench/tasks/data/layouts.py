"""Give each of a table's columns its role, by the usual names and the user's settings."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.problem import Problem
from workbench.tasks.data import columns as usual
from workbench.tasks.data.cells import is_blank, structure_of
from workbench.tasks.data.choices import READINGS
from workbench.tasks.data.columns import USUAL, Layout, cell_at, path_to, plain_name
from workbench.tasks.data.comparisons import COMPARED, compares
from workbench.tasks.data.template import Template
from workbench.tasks.datafiles.reading import column_names
from workbench.tasks.datafiles.table import Table

Columns = Mapping[str, str | Sequence[str] | None]
_SEVERAL = ("context", "choices", "distractors", "ignore")


class Kind(NamedTuple):
    """What a checker reads from a row: the usual `names` of its roles, and which of them it `needs`.

    `complete` takes the problem so far, each role's cell, and the folder of the file. A kind that
    `is_shown_by` a table's column names needs no setting.
    """

    names: Mapping[str, str] = {}
    needs: tuple[str, ...] = ("question", "answer")
    complete: Callable[[Problem, Mapping[str, Any], Path], Problem] | None = None
    is_shown_by: Callable[[Collection[str]], bool] = lambda columns: False


@dataclass(frozen=True)
class Roles:
    """`named` is the setting `task_columns`. With `own_judge`, an answer may be anything or absent.

    `judged` are the names that the user's own functions take.
    """

    kind: Kind = field(default_factory=Kind)
    named: Columns = field(default_factory=dict)
    template: Template | None = None
    own_judge: bool = False
    judged: Collection[str] = ()
    # It takes the place of `kind` for a table that shows it.
    candidate: Kind = field(default_factory=Kind)

    def __post_init__(self) -> None:
        for role in self.named.keys() - (
            roles := {*USUAL, *READINGS, *COMPARED, *self.kind.names, *self.candidate.names}
        ):
            raise unknown("entry of task_columns", role, roles)

    def for_table(self, table: Table) -> "Roles":
        first = {name: structure_of(cell) for name, cell in table.rows[0].items()}
        columns = set(map(plain_name, column_names(first)))
        # A column that the user has given a role counts as one of that role's usual name.
        columns |= {names.split()[0] for role, names in self.candidate.names.items() if self.named.get(role)}
        columns -= {
            name
            for role, names in self.candidate.names.items()
            if self.named.get(role, "") is None
            for name in names.split()
        }
        return replace(self, kind=self.candidate) if self.candidate.is_shown_by(columns) else self

    @property
    def reading(self) -> str | None:
        """How the user says that the gold answer points to an option."""
        return next((role for role in READINGS if self.named.get(role)), None)

    def names(self, role: str) -> list[str]:
        usual_names = {**USUAL, **COMPARED, **self.kind.names}[role].split()
        given = self.named.get((role == "answer" and self.reading) or role, usual_names)
        names = [plain_name(name) for name in ([given] if isinstance(given, str) else given or ())]
        # Naming one more column of the question must not hide the others.
        return list(dict.fromkeys([*usual_names, *names])) if role == "context" and given else names

    def is_named(self, role: str) -> bool:
        return bool(self.named.get(role) or (role == "answer" and self.reading))

    def is_column(self) -> Callable[[str], bool]:
        known = {
            name for role in (*USUAL, "chosen", "rejected", *self.kind.names) for name in self.names(role)
        }
        known |= {name for names in self.candidate.names.values() for name in names.split()}
        known |= set(map(plain_name, self.template.fields if self.template else ()))
        return lambda name: plain_name(name) in known

    def layout(self, table: Table, index: int, notes: list[str]) -> Layout:
        """For the rows that have the columns of the one at `index`."""
        row, where = table.rows[index], table.name if table.textual else table.where(index)
        columns = {plain_name(name): name for name in row}
        if len(columns) < len(row):
            twice = Counter(map(plain_name, row)).most_common(1)[0][0]
            raise WorkbenchError(f"{where} has two columns named {twice!r}.")

        def found(role: str) -> list[usual.Path]:
            """Columns that are blank throughout come last."""
            paths = [path for name in self.names(role) if (path := path_to(name, row, columns))]
            if self.is_named(role) and not paths and role not in _SEVERAL:
                raise WorkbenchError(f"{where}: {unknown('column', self.names(role)[0], row)}")
            return sorted(paths, key=lambda path: all(is_blank(cell_at(one, path)) for one in table.rows))

        layout, present = Layout(), list(filter(found, COMPARED))
        is_compared = compares(present) or any(map(self.is_named, COMPARED))
        roles = dict.fromkeys([*self.kind.names, *(COMPARED if is_compared else ()), *USUAL])
        claimed = {
            path
            for role in (*roles, *_SEVERAL)
            if self.is_named(role) and role != "context"
            for path in found(role)
        }
        for role in (role for role in roles if role not in _SEVERAL):
            taken = () if self.is_named(role) else {*layout.used, *claimed}
            if paths := [path for path in found(role) if path not in taken]:
                layout.paths[role] = paths[0]
            if role == "answer" and paths[1:] and not self.is_named(role) and not is_compared:
                first, second = (".".join(path) for path in paths[:2])
                notes += [
                    f"{table.name}: the answer is read from {first!r}, not from {second!r}. "
                    "task_columns can choose."
                ] * (plain_name(second) not in usual.COMPLETIONS and not is_blank(cell_at(row, paths[1])))
        self._settle_rivals(layout, columns)
        self._add_parts(layout, table, columns, found)
        self._check(layout, row, where, present)
        return layout

    def _settle_rivals(self, layout: Layout, columns: Mapping[str, str]) -> None:
        is_answered = "answer" in layout or "solution" in layout or compares(layout.paths)
        # As in UltraChat, whose `prompt` is only the first of its messages.
        if layout.name("question") == "prompt" and "messages" in columns and not self.is_named("question"):
            layout.paths["question"] = (
                layout.paths["question"] if is_answered or self.judged else (columns["messages"],)
            )
        # Beside a gold answer, `answers` may as well be the options.
        if "answer" in layout and layout.name("aliases") == "answers" and not self.is_named("aliases"):
            del layout.paths["aliases"]
        if not self.is_named("solution") and self.names("solution"):
            free = (name for name in usual.COMPLETIONS if (columns.get(name),) not in layout.used)
            if layout.name("answer") in usual.COMPLETIONS:
                layout.paths["solution"] = layout.paths["answer"]
            elif "solution" not in layout and (name := next(filter(columns.__contains__, free), None)):
                layout.paths["solution"] = (columns[name],)

    def _add_parts(
        self,
        layout: Layout,
        table: Table,
        columns: Mapping[str, str],
        found: Callable[[str], list[usual.Path]],
    ) -> None:
        """The rest of the question: its options and its context."""
        if not self.kind.complete and self.names("choices"):
            layout.choices = found("choices")[: None if self.is_named("choices") else 1]
            if not layout.choices and "answer" in layout and "question" in layout:
                several = [path for path in usual.option_columns(columns) if path not in layout.used]
                # Bare letters also name operands.
                golds = (cell_at(row, layout.paths["answer"]) for row in table.rows[:20])
                are_options = several and (len(several[0][0].strip()) > 1 or not any(map(_is_number, golds)))
                layout.choices = several if are_options else []
            if not layout.choices and "answer" in layout and self.names("distractors"):
                layout.distractors = found("distractors") or usual.distractor_columns(columns)
        for path in found("context"):
            if all(path[0] != other[0] for other in layout.used):
                layout.context.append(path)
        layout.context.sort(key=lambda path: self.names("context").index(plain_name(".".join(path))))
        placed = set(map(plain_name, self.template.fields if self.template else ()))
        ignored = set(self.names("ignore"))
        layout.withheld = {name for name in columns.values() if plain_name(name) in placed | ignored}
        if "choices" in placed:
            layout.withheld |= {path[0] for path in layout.choices + layout.distractors}
        elif (
            self.is_named("choices")
            and len(layout.choices) == 1
            and layout.choices[0][0] not in USUAL["choices"].split()
        ):
            layout.withheld.discard(layout.choices[0][0])  # A template would show them without letters.
        shown = {path[0] for path in layout.used}
        if self.template and not self.template.wants_question:
            shown -= {path[0] for path in layout.context + layout.choices}
        settled = (
            shown
            | layout.withheld
            | {columns[name] for name in map(plain_name, self.judged) if name in columns}
        )
        # A title is its passage's, and these only repeat what has a role.
        settled |= {columns.get("title", "")} if layout.context else set()
        settled |= {columns.get("prompt", ""), columns["messages"]} if "messages" in columns else set()
        layout.unshown = [name for name in columns.values() if name not in settled and "*" not in ignored]

    def _check(self, layout: Layout, row: Mapping[str, Any], where: str, present: list[str]) -> None:
        for role in ("context", "choices", "distractors"):
            given = self.named.get(role) or ()
            names = [plain_name(name) for name in ([given] if isinstance(given, str) else given)]
            if names and {name.partition(".")[0] for name in names}.isdisjoint(map(plain_name, row)):
                raise WorkbenchError(f"{where}: {unknown('column', names[0], row)}")
        if self.template:
            secret = [layout.paths[role][0] for role in ("answer", "solution", "aliases") if role in layout]
            self.template.check(
                [*row, *["choices"] * bool(layout.choices or layout.distractors)], secret, where
            )
        for role in self.kind.needs:
            if role not in layout and not self._can_do_without(role, layout, row):
                if halves := {"chosen", "rejected"}.intersection(present):
                    (role,) = {"chosen", "rejected"} - halves or {role}
                usual_names = " or ".join(sorted(self.names(role), key=lambda name: name != role)[:3])
                raise WorkbenchError(
                    f"{where} has no {role} among its columns {list(row)!r:.200}. "
                    + (f"Name it {usual_names} in the header, or set" if usual_names else "Set")
                    + f' task_columns={{"{role}": "its name"}}.'
                )

    def _can_do_without(self, role: str, layout: Layout, row: Mapping[str, Any]) -> bool:
        if compares(layout.paths) and role in ("question", "answer"):
            return True
        if role == "question":
            return self.template is not None and not self.template.wants_question
        is_chat = "question" in layout and isinstance(
            structure_of(cell_at(row, layout.paths["question"])), list
        )
        marks_it = any(isinstance(structure_of(cell_at(row, path)), dict) for path in layout.choices)
        has_one = "solution" in layout or "aliases" in layout or is_chat or marks_it
        return role == "answer" and (self.own_judge or has_one)


def _is_number(cell: Any) -> bool:
    return str(cell).strip().lstrip("-").replace(".", "", 1).isdecimal()
