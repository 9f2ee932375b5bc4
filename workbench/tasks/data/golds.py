"""A row's gold answer, the other answers that count, and the text to imitate."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.tasks.checking.commitments import reference_answer
from workbench.tasks.checking.quantities import split_outside_brackets
from workbench.tasks.data.cells import RowError, is_blank, structure_of, structured, text_of, verbatim

LONGEST_BARE_SOLUTION = 200
_BLANK = re.compile(r"(?:\\?_){3,}|\\underline\{\\(?:hspace|q?quad)")


class Gold(NamedTuple):
    answer: str = ""
    solution: str = ""
    aliases: tuple[str, ...] = ()


def gold_of_row(cells: Mapping[str, Any], solution: str, *, stands_in: str, own_judge: bool) -> Gold:
    """GSM8K's answer is a worked solution that ends in "#### 18". MATH has only a solution.

    Where that marks no answer, it `stands_in` for one "always", if "short", or "never".
    """
    cell, aliases = cells.get("answer"), _aliases(cells["aliases"]) if "aliases" in cells else ()
    if isinstance(cell, list | dict):
        only = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
        if not isinstance(only, list | dict):
            gold = gold_of_row({"answer": only}, solution, stands_in="never", own_judge=own_judge)
            return gold._replace(answer=structured(gold.answer, cell), aliases=aliases)
        if own_judge:
            return Gold(structured(text_of(cell, "answer"), cell), solution)
        if isinstance(cell, list) or not (aliases := _aliases(cell)):
            raise RowError(
                "the answer is a list or a mapping. Give one answer or your own checker, or, if any of them "
                'is right, name its column in task_columns={"aliases": …}'
            )
        cell = None
    if is_blank(cell) and aliases:
        return Gold(aliases[0], solution, aliases[1:])
    given = verbatim(cell, "answer") * (not is_blank(cell))
    if final := reference_answer(given or solution):
        return Gold(final, solution or given, aliases)
    is_short = len(solution.strip()) <= LONGEST_BARE_SOLUTION and "\n" not in solution.strip()
    answer = (given or solution * (stands_in == "always" or (stands_in == "short" and is_short))).strip()
    if not own_judge and not answer:
        raise RowError(
            "there is no answer" + ", and the solution marks none with a box or ####" * bool(solution)
        )
    if not own_judge and final == "" and stands_in != "always":
        raise RowError("the answer is marked, but nothing follows the mark")
    return Gold(answer, solution or given * (given != answer), aliases)


def in_order(answer: str, question: str) -> str:
    """Answers to several blanks are parted by semicolons, under which the checker keeps their order."""
    if "," not in answer or (blanks := len(_BLANK.findall(question))) < 2:
        return answer
    parts = split_outside_brackets(answer, r",(?!\d{3})")
    return "; ".join(parts) if len(parts) == blanks else answer


def _aliases(cell: Any) -> tuple[str, ...]:
    """A list, or a mapping as SQuAD, TriviaQA and DROP have."""
    if isinstance(cell := structure_of(cell), dict):
        lists = (cell.get(key) for key in ("value", "text", "spans", "aliases"))
        cell = [one for own in lists for one in (own if isinstance(own, list) else [own])]
    items = cell if isinstance(cell, list) else [cell]
    texts = (text_of(one.get("text") if isinstance(one, dict) else one, "answer") for one in items)
    return tuple(dict.fromkeys(filter(None, texts)))
