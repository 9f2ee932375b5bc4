"""Whether the answer that a response commits to is the gold answer."""

import functools
import re
from typing import Any, NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.tasks.bounded import ExceededError, Worker
from workbench.tasks.checking import sentences
from workbench.tasks.checking.closed import choice_in, stated_choice, stated_verdict, verdict_in
from workbench.tasks.checking.commitments import LONGEST_ANSWER, Commitment, commitments, reference_answer
from workbench.tasks.checking.intervals import Interval, intervals_of
from workbench.tasks.checking.qualifiers import currencies_of, directions_agree, without_directions
from workbench.tasks.checking.quantities import Quantity, in_digits, plain, quantity, split_outside_brackets

SECONDS = 1.0
_SYMBOLIC = Worker("workbench.tasks.checking.symbolic")
_FUNCTION = re.compile(r"(?<![\\a-z])(sin|cos|tan|cot|sec|csc|log|ln|exp|pi)(?![a-z])")
_COMMAND = re.compile(r"\\(?:begin|end|operatorname)\{\w+\}|\\[A-Za-z]+|sqrt")
# Dates, times, versions, ranges and formulas such as H2O would all read as arithmetic.
_CODE = re.compile(r"\d+(?:[-:./]\d+){2,}|\d+:\d\d(?: ?[ap]\.?m)?|\d+-\d+|[A-Za-z]\w+", re.I)
_IN_A_BASE = re.compile(r"(\w+) ?_ ?\{?(\d+)\}?")
# "ACE" may be a word, but only options' letters come in the alphabet's order.
_LETTERS = re.compile(r"A?B?C?D?E?F?G?H?I?J?|[A-Z]")
_LABEL = re.compile(r"^(?:\([A-Z]\)|[A-Z]\)|[A-Z][:.](?= )) ?(?=\S)")
_SET_OF_WORDS = re.compile(r"\\?\{ ?[^\W\d_]{3,}(?>(?:,? ?[^\W\d_]+)*) ?\\?\}")
_VERDICT_AND_REASON = re.compile(r"\w+|\w+\. [A-Z]\w*\b.*")
_TRAILING_UNIT = re.compile(
    r"(?<![-+*/=^,])(?: (?!(?:sin|cos|tan|ln|pi)\b)[A-Za-z]{2,})+(?: ?\^ ?\{?\d\}?)?$"
)


class _Gold(NamedTuple):
    """`kind` is `number`, `maths`, `choice`, `option` (a letter and its text), `verdict`, `parts`, `set` or
    `words`.
    """

    kind: str
    text: str
    quantity: Quantity | None = None


def check_answer(response: str, gold: Any) -> bool:
    """Whether the final answer of `response` is `gold`, by the rule for the gold answer's kind."""
    if not isinstance(response, str) or gold is None:
        raise WorkbenchError(
            f"check_answer takes a response's text and a gold answer, not {response!r:.40}, {gold!r:.40}."
        )
    target = _gold(str(gold))
    if target.kind in ("choice", "verdict"):
        return final_answer(response, str(gold)) == target.text
    if target.kind == "option":
        letter, choice = target.text[1], stated_choice(response)
        return choice.letters == letter if choice else check_answer(response, target.text[3:])
    # A text of several sentences has no one final answer.
    if target.kind == "words" and target.text and response.split() == str(gold).split():
        return True
    found = commitments(response)
    if target.quantity and not all(_is_qualified_alike(one.text, target) for one in found):
        return False
    # Words and marks that make a hedge elsewhere may be the gold answer's own.
    if found and all(_spelling(plain(one.text), target) == _spelling(target.text, target) for one in found):
        return bool(target.text)
    if target.kind == "parts":
        return _parts_agree(found, str(gold))
    answers = _answers(found, target)
    if target.kind == "maths" and len(answers) > 1 and _agrees(", ".join(answers), target):
        return True
    return bool(answers) and all(_agrees(answer, target) for answer in answers)


def final_answer(response: str, gold: str) -> str:
    """The answer in a canonical spelling, or "". Of `gold` it reads only the kind.

    With no `gold`, the answer's own look decides that.
    """
    if not str(gold):
        return _unaided_answer(response)
    target, spelt = _gold(str(gold)), dict[str, None]()
    if target.kind == "verdict":
        return stated_verdict(response)
    if target.kind == "choice":
        return choice.letters if (choice := stated_choice(response)) else ""
    if target.kind == "parts":
        return ";".join(_spelling(plain(one.text), target) for one in commitments(response))
    for answer in _answers(commitments(response), target):
        number = quantity(answer)
        spelt[_spelling(answer, target) if number is None else str(number.value)] = None
    return "" if "" in spelt or (len(spelt) > 1 and target.kind != "maths") else ",".join(spelt)


def _unaided_answer(response: str) -> str:
    for text, form in commitments(response)[:1]:
        example = text.rpartition("=")[2].strip()
        if form != "closing" and example and _gold(example).kind != "words":
            return final_answer(response, example)
    return final_answer(response, "0") or final_answer(response, "words")


def repeats(response: str, question: str, gold: str) -> bool:
    """Whether the answer is an expression copied from the question, such as the sum that it asks for."""
    target = _gold(gold)
    if target.kind not in ("number", "maths"):
        return False
    asked, own = _spelling(plain(question), target), _spelling(target.text, target)
    spelt = (_spelling(one, target) for one in _answers(commitments(response), target) if not quantity(one))
    return any(one != own and len(one) > 2 and one in asked for one in spelt)


@functools.lru_cache(2**14)
def _gold(gold: str) -> _Gold:
    text = plain(written := reference_answer(gold) or gold)
    if len(text) > LONGEST_ANSWER:
        return _Gold("words", text)
    if len(split_outside_brackets(text, ";")) > 1:
        return _Gold("parts", text)
    if (number := quantity(without_directions(text))) is not None and len(text.split()) <= 4:
        return _Gold(
            "number", text, number._replace(unit=number.unit or (*currencies_of(written, number.value),))
        )
    if _VERDICT_AND_REASON.fullmatch(text) and (verdict := verdict_in(text)):
        return _Gold("verdict", verdict)
    letters, choice = "".join(re.findall(r"[A-Z](?![a-z])", text)), choice_in(text)
    if (
        choice
        and not choice.text
        and letters
        and _LETTERS.fullmatch(choice.letters if "and" in text else letters)
    ):
        return _Gold("choice", choice.letters)
    if choice and choice.text and text.startswith(f"({choice.letters})"):
        return _Gold("option", text)
    if intervals_of(text):
        return _Gold("maths", text)
    if _SET_OF_WORDS.fullmatch(text):
        return _Gold("set", text)
    is_maths = text == "pi" or (_is_maths(text) and not _CODE.fullmatch(text))
    return _Gold("maths" if is_maths else "words", text)


def _is_qualified_alike(answer: str, target: _Gold) -> bool:
    assert target.quantity
    currencies, unit = currencies_of(answer, target.quantity.value), target.quantity.unit[:1]
    return directions_agree(answer, target.text) and (not currencies or not unit or unit[0] in currencies)


def _parts_agree(found: list[Commitment], gold: str) -> bool:
    """Semicolons part the answers to several blanks, each of which must be right in its place."""
    wanted = split_outside_brackets(_gold(gold).text, ";")
    texts = [plain(one.text) for one in found]
    if len(found) == 1 and found[0].form == "closing":
        texts = [sentences.stated_expression(texts[0])]
    separator = ";" if len(texts) > 1 or ";" in "".join(texts) else r",? and |,(?!\d{3})"
    given = split_outside_brackets(";".join(texts), separator)
    return len(given) == len(wanted) and all(
        check_answer(f"\\boxed{{{ours}}}", theirs) for ours, theirs in zip(given, wanted, strict=True)
    )


def _is_maths(text: str) -> bool:
    """Words must not reach the symbolic check, which would read them as products of letters in any order."""
    bare = _COMMAND.sub(" ", _FUNCTION.sub(" ", _latex(text)))
    if re.search(r"[^\W\d_]{4}|[^\W\d_]{2} +[^\W\d_]{2}|[^\x00-\x7f]", bare):
        return False
    return bool(re.search(r"[\\\d^=<>+*/]|^[a-z]$|[a-z] ?- ?[a-z]\b|^-", _latex(text)))


def _answers(found: list[Commitment], target: _Gold) -> list[str]:
    answers = []
    for text, form in found:
        for one in sentences.alternatives(plain(text)):
            one = _LABEL.sub("", one)  # As in "(B) linear".
            one = without_directions(one) if target.quantity and form == "exact" else one
            answers.append(_exact(one, target) if form == "exact" else _stated(one, target))
    return list(dict.fromkeys(answers))


def _exact(text: str, target: _Gold) -> str:
    if target.kind != "number":
        return text
    if "=" in text and not re.search(r",(?!\d{3})| and |[<>!]", text):
        text = text.rpartition("=")[2].strip()
    return text if re.search(r"\d", text) else in_digits(text)


def _stated(text: str, target: _Gold) -> str:
    if target.kind == "number":
        return text if "\\approx" in text and _is_maths(text) else sentences.stated_number(text)
    if target.kind == "maths" and intervals_of(text):
        return text
    return (sentences.stated_expression if target.kind == "maths" else sentences.stated_words)(text)


def _agrees(answer: str, target: _Gold) -> bool:
    if not answer:
        return False
    if _spelling(answer, target) == _spelling(target.text, target):
        return True
    if target.kind in ("words", "set"):
        return False
    if (wanted := intervals_of(target.text)) and _intervals_agree(intervals_of(answer), wanted):
        return True
    if "\\approx" in answer:
        return any(_agrees(side, target) for side in _approximated(answer))
    if based := _IN_A_BASE.fullmatch(target.text):
        if theirs := _IN_A_BASE.fullmatch(answer):
            return theirs.groups() == based.groups()
        return based[1][0].isdigit() and answer == based[1]
    if target.quantity is not None and (number := quantity(without_directions(answer))) is not None:
        return number.agrees_with(target.quantity)
    gold = target.text if target.quantity is None else f"{target.quantity.value}"
    return _is_maths(answer) and not re.search(r"\d ?_", answer) and _equivalent(_latex(answer), _latex(gold))


def _intervals_agree(given: list[Interval], wanted: list[Interval]) -> bool:
    def are_same(ours: Interval, theirs: Interval) -> bool:
        variables = {ours.variable, theirs.variable} - {""}
        ends = zip(ours[:2], theirs[:2], strict=True)
        return (
            ours.brackets == theirs.brackets
            and len(variables) < 2
            and all(_agrees(a, _gold(b)) for a, b in ends)
        )

    return len(given) == len(wanted) and all(any(are_same(one, other) for one in given) for other in wanted)


def _approximated(answer: str) -> list[str]:
    """Of "1/3 ≈ 0.33" either side may count. Two numbers that are far apart are two guesses."""
    left, _, right = (side.rpartition("=")[2].strip() for side in answer.rpartition("\\approx"))
    exact, rounded = quantity(left), quantity(right)
    if exact and rounded:
        return [left, right] * (abs(exact.value - rounded.value) <= abs(exact.value) / 20)
    return [left] if re.search(r"[\d\\]", left) else [right]


def _spelling(text: str, target: _Gold) -> str:
    if target.kind == "set":
        text = ",".join(sorted(re.split(r",? and |, ?", text.casefold().strip("\\{} "))))
    if target.kind == "words":
        text = re.sub(r"^(?:the|an?) (?=\w)", "", text.casefold().strip(" !\"'“”"))
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _latex(text: str) -> str:
    text = re.sub(r",? (?:and|or) ", ", ", text)
    text = re.sub(r"(?<!\\)sqrt ?\(([^()]*)\)", r"\\sqrt{\1}", _TRAILING_UNIT.sub(_unit_if_harmless, text))
    return _FUNCTION.sub(r"\\\1 ", text)


def _unit_if_harmless(words: re.Match[str]) -> str:
    """Two letters may as well be two variables, unless they are a unit that we know."""
    unit = quantity(f"1{words[0]}")
    return "" if unit and unit.value == 1 and (unit.unit or len(words[0]) > 3) else words[0]


@functools.lru_cache(2**14)
def _equivalent(answer: str, gold: str) -> bool:
    try:
        return bool(_SYMBOLIC.call("equivalent", answer, gold, seconds=SECONDS))
    except ExceededError:
        return False
