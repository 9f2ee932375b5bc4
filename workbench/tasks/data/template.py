"""The setting `prompt_template`: text with a row's cells in braces."""

import re
from collections.abc import Collection
from dataclasses import replace

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.problem import Problem, content_key
from workbench.tasks.data.cells import is_blank, verbatim
from workbench.tasks.data.choices import lettered
from workbench.tasks.data.columns import USUAL

_QUESTION = ("question", "prompt")
_CHOICES = USUAL["choices"].split()
# The braces of a LaTeX command hold no field, so \boxed{answer} stays as it is.
_PART = re.compile(
    r"\\[A-Za-z]{2,}(?:\{(?!question\}|prompt\})[^{}]*\})+"
    r"|\{(?P<escaped>\{[\w ]*\})\}|\{(?P<field>[^\W\d][\w ]*)\}"
)


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        names = {part["field"].lower() for part in _PART.finditer(text) if part["field"]}
        if not names:
            raise WorkbenchError("prompt_template must hold {question}, or a column's name in braces.")
        self.wants_question = not names.isdisjoint(_QUESTION)
        self.fields = sorted(names.difference(_QUESTION))

    def check(self, row: Collection[str], secret: Collection[str], where: str) -> None:
        columns = [name.strip().lower() for name in row]
        for name in self.fields:
            if name not in columns:
                raise WorkbenchError(
                    f"{where}: in prompt_template: {unknown('column', name, ['question', *columns])} "
                    f"For the braces themselves, write {{{{{name}}}}}."
                )
            if any(name == one.strip().lower() for one in secret):
                raise WorkbenchError(f"prompt_template holds {{{name}}}, which would give the answer away.")

    def cells(self, problem: Problem) -> list[str]:
        cells = {name.strip().lower(): cell for name, cell in problem.data.items()} if self.fields else {}
        return ["" if is_blank(cells.get(name)) else verbatim(cells[name], name) for name in self.fields]

    def values(self, problem: Problem) -> list[str]:
        """Each field's text. Options come with their letters."""
        return [
            lettered(problem.choices) if problem.choices and name in _CHOICES else cell
            for name, cell in zip(self.fields, self.cells(problem), strict=True)
        ]

    def applied(self, problem: Problem) -> Problem:
        values = dict(zip(self.fields, self.values(problem), strict=True))

        def filled(part: re.Match[str]) -> str:
            return (
                values.get(part["field"].lower(), problem.prompt)
                if part["field"]
                else part["escaped"] or part[0]
            )

        return replace(problem, prompt=_PART.sub(filled, self._text), key=content_key(problem))
