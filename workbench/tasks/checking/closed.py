"""Closed questions: yes or no, and options with letters. Nothing here sees the gold answer."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from workbench.tasks.checking import sentences
from workbench.tasks.checking.commitments import Commitment, commitments, sentences_of, takes_back
from workbench.tasks.checking.quantities import plain

Answer = TypeVar("Answer")
_VERDICTS = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_VERDICT = re.compile(rf"({'|'.join(_VERDICTS)})(?:$|[,;:!.]| [-—(]| (?=because|since)) ?(.*)", re.IGNORECASE)
_ANOTHER_VERDICT = re.compile(
    r"\W*(?:(?:and|or|but|also|wait|actually)\W+)*(yes|no|true|false)\b(?! [a-z])", re.I
)
_NAMED = r"(?:(?i:options?|choices?) )?"
_LABELLED = re.compile(
    rf"{_NAMED}(?:[(\[] ?([A-Za-z]) ?[)\]]|([A-Z])(?:[).:]|$|(?=,? (?:because|since)\b| [-—] | \("
    r"| is (?:the )?(?:correct|right|best)\b)))(.*)",
    re.DOTALL,
)
_ANOTHER_LETTER = re.compile(r"\([A-Z]\)|(?<![\w.°])[A-Z][).]|(?:^|\band|\bor|[,;/&]) ?[A-Z]\b(?! [a-z])")
_LETTERS = re.compile(rf"{_NAMED}(\(?[A-Z]\)?(?:(?:,? and |, ?| & |; ?| )?\(?[A-Z]\)?){{1,9}})")


class Choice(NamedTuple):
    """`letters` are in order. `text` is what follows a single one."""

    letters: str
    text: str = ""


def verdict_in(text: str) -> str:
    """The "yes" or "no" that a plain text begins with, whatever reason follows. Otherwise empty."""
    said = _VERDICT.fullmatch(text)
    return _VERDICTS[said[1].lower()] if said and not _ANOTHER_VERDICT.match(said[2]) else ""


def choice_in(text: str) -> Choice | None:
    """The letters that a plain text is, or the one letter with which it begins."""
    if several := _LETTERS.fullmatch(text):
        letters = re.findall("[A-Z]", several[1])
        return Choice("".join(sorted(letters))) if len(set(letters)) == len(letters) else None
    one = _LABELLED.fullmatch(text.upper() if len(text) == 1 else text)
    if one is None or _ANOTHER_LETTER.search(one[3]):
        return None
    return Choice((one[1] or one[2]).upper(), one[3].strip(" -—:").removeprefix("(").removesuffix(")"))


def stated_verdict(response: str) -> str:
    return _stated(response, verdict_in) or ""


def stated_choice(response: str) -> Choice | None:
    return _stated(response, choice_in)


def _stated(response: str, read: Callable[[str], Answer]) -> Answer | None:
    """Without a mark, a response may also open with its answer, if nothing after it offers another."""
    found = commitments(response)
    answers = [_read(one, read) for one in found]
    if found and found[0].form == "closing":
        first, *rest = (Commitment(one, "closing") for one in sentences_of(response))
        if rest and (opening := _read(first, read, whole=True)):
            if any(takes_back(one.text) or sentences.is_unsure(one.text) for one in rest):
                return None
            answers = [opening, *filter(None, [*(_read(one, read, whole=True) for one in rest), *answers])]
    distinct = {one.letters if isinstance(one, Choice) else one for one in answers}
    return answers[0] if len(distinct) == 1 else None


def _read(commitment: Commitment, read: Callable[[str], Answer], *, whole: bool = False) -> Answer | None:
    """Unless it must be the `whole` sentence's beginning, the answer may be its predicate."""
    text = plain(commitment.text)
    if commitment.form != "exact" and sentences.is_unsure(text):
        return None
    if (answer := read(text)) or whole or commitment.form == "exact":
        return answer or None
    answers = {read(sentences.stated_words(one)) or None for one in sentences.alternatives(text)}
    return answers.pop() if len(answers) == 1 else None
