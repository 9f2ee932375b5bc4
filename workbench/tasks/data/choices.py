"""Multiple choice: a row's options in each usual layout, and the letter that its gold answer means."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import Any, NamedTuple

from workbench.core.problem import stable_id
from workbench.tasks.checking.closed import choice_in
from workbench.tasks.checking.commitments import reference_answer
from workbench.tasks.checking.quantities import plain
from workbench.tasks.data.cells import RowError, is_blank, structure_of, text_of

# The entries of `task_columns` that name the gold answer's column, and say how it points to an option.
READINGS = ("answer_from_0", "answer_from_1", "answer_text")
_LETTER = "letter"


class Options(NamedTuple):
    """`labels` are the table's own names for them. `right` holds letters, where the options mark the gold."""

    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    right: str = ""


def lettered(texts: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in zip(ascii_uppercase, texts, strict=False))


def options_of(cells: Sequence[Any], question: str) -> Options | None:
    """From one cell that holds all of them, or from a cell for each. None for a row that has none."""
    if all(map(is_blank, cells)):
        return None
    cell = structure_of(cells[0]) if len(cells) == 1 else list(cells)
    if isinstance(cell, list) and all(isinstance(one, dict) and "text" in one for one in cell):
        cell = {"text": [one["text"] for one in cell], "label": [one.get("label") for one in cell]}
    if isinstance(cell, str):
        found = Options(options_in(cell, r"(?:^|[\s,;])"))
    elif isinstance(cell, list):
        found = Options(_texts(cell))
    elif not isinstance(cell, dict):
        found = Options(())
    elif isinstance(cell.get("text"), list):
        found = Options(_texts(cell["text"]), tuple(text_of(one, "label") for one in cell.get("label") or ()))
    elif isinstance(cell.get("choices"), list) and isinstance(cell.get("labels"), list):
        found = shuffled(dict(zip(_texts(cell["choices"]), cell["labels"], strict=False)), question)
    elif all(len(key) == 1 for key in cell) and not set(map(repr, cell.values())) <= {"0", "1"}:
        found = Options(_texts([cell[key] for key in sorted(cell)]), tuple(sorted(cell)))
    else:
        found = shuffled(cell, question)
    if not 2 <= len(found.texts) <= len(ascii_uppercase):
        raise RowError('the choices must be 2 to 26 options: a list, or a text such as "A) 1 B) 2"')
    return found


def shuffled(is_right: Mapping[str, Any], question: str) -> Options:
    """A table that marks the right option usually lists it first."""
    if not all(mark in (0, 1) for mark in is_right.values()):
        raise RowError("a mapping of choices must lead from letters to options, or from options to 0 or 1")
    texts = sorted(is_right, key=lambda text: stable_id(" ".join(question.split()) + text))
    right = [letter for letter, text in zip(ascii_uppercase, texts, strict=False) if is_right[text]]
    return Options(tuple(texts), right="".join(right))


def options_in(text: str, before: str) -> tuple[str, ...]:
    """The options that a text lists under A, B and so on. Each label follows the pattern `before`."""
    for alphabet in (ascii_uppercase, ascii_uppercase.lower()):
        labels: list[re.Match[str]] = []
        for letter in alphabet:
            label = re.compile(rf"{before}(?:\({letter}\)|{letter} ?\)|{letter}[.:](?= ))", re.MULTILINE)
            if not (found := label.search(text, labels[-1].end() if labels else 0)):
                break
            labels.append(found)
        if len(labels) > 1:
            between = [text[one.end() : following.start()] for one, following in pairwise(labels)]
            return tuple(
                one.strip().rstrip(" ,;") for one in (*between, text[labels[-1].end() :].partition("\n")[0])
            )
    return ()


def _texts(cells: Sequence[Any]) -> tuple[str, ...]:
    """Without blank ones at the end, and without letters of their own."""
    texts = [text_of(cell, "option") for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    labels = [
        re.match(rf"(?i)\({letter}\)|{letter} ?[).:]", text)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    if all(labels) and len(labels) == len(texts):
        return tuple(text[label.end() :].strip() for text, label in zip(texts, labels, strict=True) if label)
    return tuple(texts)


def _by_letter(options: Options, gold: str) -> str:
    if gold in options.labels:
        return ascii_uppercase[options.labels.index(gold)]
    choice = choice_in(plain(gold))
    return choice.letters if choice and max(choice.letters) <= ascii_uppercase[len(options.texts) - 1] else ""


def _by_text(options: Options, gold: str) -> str:
    for spelt in (str, lambda text: plain(text).casefold().removesuffix(".0")):
        if spelt(gold) in (texts := list(map(spelt, options.texts))):
            return ascii_uppercase[texts.index(spelt(gold))]
    return ""


def _by_index(first: int) -> Callable[[Options, str], str]:
    def read(options: Options, gold: str) -> str:
        place = int(gold.removesuffix(".0")) - first if re.fullmatch(r"\d\d?(?:\.0)?", gold) else -1
        return ascii_uppercase[place] if 0 <= place < len(options.texts) else ""

    return read


_READ = dict(zip((_LETTER, *READINGS), (_by_letter, _by_index(0), _by_index(1), _by_text), strict=True))


def letters_by(reading: str, options: Options, gold: Any) -> str:
    """Empty where the gold answer, or any in a list of them, means no option."""
    golds = (
        gold if isinstance(gold := structure_of(gold) if reading != "answer_text" else gold, list) else [gold]
    )
    texts = [text_of(one, "answer") for one in golds]
    letters = [_READ[reading](options, reference_answer(text) or text) for text in texts]
    return "".join(sorted({*"".join(letters)})) if all(letters) else ""


def readings_of(rows: Sequence[tuple[Options, Any]], usual_first: int) -> list[str]:
    """The ways of reading a column's gold answers that fit the most rows, likeliest first."""
    fitted = {reading: [letters_by(reading, *row) for row in rows] for reading in _READ}
    most = max(sum(map(bool, letters)) for letters in fitted.values())
    order = [_LETTER, READINGS[usual_first], READINGS[1 - usual_first], "answer_text"]
    best = [reading for reading in order if sum(map(bool, fitted[reading])) == most]
    return best[:1] if best[0] == _LETTER else best
