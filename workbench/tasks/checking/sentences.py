"""The result that a sentence states, as opposed to its working. Nothing here sees the gold answer."""

import re

from workbench.tasks.checking.quantities import NUMBER, in_digits

_UNSURE = re.compile(
    r"\?\W*$|\b(?:maybe|perhaps|possibly|might|(?:could|may) (?:also )?be|not sure|cannot tell|either)\b",
    re.I,
)
_COMMA = r"(?:[^,]|,(?=\d))*"
_OPENING = re.compile(
    r"^(?:(?:so|thus|therefore|hence|then|finally|and|now)\b,? )*"
    rf"(?:(?:since|because|after|if|when|as|given|with|[a-z]+ing)\b{_COMMA}, (?=\D))?",
    re.I,
)
_UPSHOT = re.compile(
    r"[,;] (?:and )?(?:leaving|giving|making)\b"
    r"| (?:so(?! (?:far|that|many|much)\b)|then|therefore|thus|hence)\b(?=.*\w)"
    r"|,? which (?:means|gives|equals|makes|leaves|simplifies to)\b| for a total of\b",
    re.I,
)
_ASIDE = re.compile(
    r",? (?:which|because|since|where|when|if|assuming|as (?:shown|required|expected|desired))\b"
    r"|, (?:the|as|not|with|i\.e)\b| (?:—|--) ",
    re.I,
)
_VERB = re.compile(
    r"\b(?:is|are|was|were|be|equals?|gives|get|gets|has|have|had)\b(?: equal to\b)?:?"
    r"|(?<=\w)'s(?= [-\d])|: ",
    re.I,
)
_BRACKETED = re.compile(r"(?<=[\w%]) \([^()]*\)")
_CIRCUMSTANCE = re.compile(
    r"\b(?:after|in|for|over|per|on|of|by|with|from|at|among|across|within|during|every|each|than|to|into"
    r"|between|before)(?: (?:the|all|those|these|her|his|their|first|next|last|a))* $",
    re.I,
)
_TOTAL = re.compile(r"\b(?:total|sum|profit|cost|average|value) of $", re.I)
_QUALIFIED = re.compile(
    r"\b(?:not|no|never|cannot|half|twice|double|root|square of|cube of|at (?:least|most)|up to|between"
    r"|(?:more|less|fewer|greater|larger|smaller) than|multiple of|divisible by|factor of)\b|n't\b|\d to \d",
    re.I,
)
_OPERATOR = re.compile(r"[\\^<>+*/_|]|\d!|[\d)a-z] ?- ?[\d(]| - |\d\(")
_ASSIGNMENTS = re.compile(r"= ?[^ =]+(?:,| and|, and) \w ?=|[<>!]=")
_RESULT = re.compile(r"(-?[\d.,/]*\d%?(?: [a-z]+)?)(?: [a-z][^\d\\]*)?(?<!half)")
_FUNCTIONS = "sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi|abs"
_PROSE_WORD = rf"(?!(?:{_FUNCTIONS})\b)[A-Za-z']{{2,}}"
_WORDS_AROUND = re.compile(rf"^(?:{_PROSE_WORD},? (?![-+*/=^] ))+|(?<![-+*/=^])(?: {_PROSE_WORD})+$")
_LISTED = re.compile(r"\d \(-?\d+(?:[,;] ?-?[\d.]+)*\)|^[-\d., ]+ (?:and )?then\b")
_BOUNDED = re.compile(
    r"\b(?:anything but|except|other than|(?<!left )over|under|above|below|nearly|almost) $"
)
_OR = re.compile(r"(?:[,;.]? \(?|\()or\b(?: (?:maybe|perhaps|possibly|equivalently|about)\b,?)? ?", re.I)


def alternatives(text: str) -> list[str]:
    """ "17 or 19" offers two answers, and "the number of red or blue balls" none."""
    parts, start = [], 0
    for split in _OR.finditer(text):
        before, after = text[start : split.start()], text[split.end() :]
        if before and (re.search(r"[\d}]", before) or not _VERB.search(after)):
            parts.append(before)
            start = split.end()
    last = text[start:]
    return [*parts, last.removesuffix(")") if last.count(")") > last.count("(") and parts else last]


def stated_number(sentence: str) -> str:
    """The number with the words after it, or the expression that stands in its place. "" for none."""
    if _LISTED.search(sentence):
        return ""
    clause = _BRACKETED.sub("", _main_clause(sentence.removesuffix("!")))
    clause = clause if re.search(r"\d", clause) else in_digits(clause)
    if (
        "=" in clause
        and not _ASSIGNMENTS.search(clause)
        and not _QUALIFIED.search(clause.partition("=")[0][-12:])
    ):
        # After an equation's result, words only describe it: "= 15 more than Tom".
        if result := _RESULT.fullmatch(clause.rpartition("=")[2].strip()):
            return result[1]
        clause = clause.rpartition("=")[2].strip()
    subject, predicate = _parts(clause)
    if _QUALIFIED.search(predicate) or re.search(r"\b(?:not|cannot|never)\b|n't\b", subject[-12:]):
        return ""
    if not (numbers := list(NUMBER.finditer(predicate))) and re.fullmatch(
        r"the \w*(?: ?answer|result)", predicate
    ):
        numbers = list(NUMBER.finditer(predicate := subject))
    if _OPERATOR.search(NUMBER.sub("0", predicate).replace("/h", "").replace("m/s", "")):
        return _WORDS_AROUND.sub("", predicate)
    results = [one for one in numbers if not _is_circumstance(predicate, one)] or numbers
    if len(results) != 1 or _BOUNDED.search(predicate[: results[0].start()]):
        return ""
    end = next((one.start() for one in numbers if one.start() > results[0].start()), len(predicate))
    return re.split(r"[,;:] ", predicate[results[0].start() : end])[0].strip(" !")


def stated_expression(sentence: str) -> str:
    predicate = _parts(_main_clause(sentence))[1]
    return "" if _QUALIFIED.search(predicate) else _WORDS_AROUND.sub("", predicate)


def stated_words(sentence: str) -> str:
    subject, predicate = _parts(_main_clause(sentence))
    # "Paris is the capital" names its answer first.
    named_first = predicate.startswith("the ") and not re.match(r"(?:the|it|this|that)\b|$", subject, re.I)
    return subject if named_first else predicate


def is_unsure(sentence: str) -> bool:
    return bool(_UNSURE.search(sentence))


def _main_clause(sentence: str) -> str:
    if is_unsure(sentence):
        return ""
    clause = _OPENING.sub("", _UPSHOT.split(sentence)[-1].strip(" ,"))
    # An aside can only follow the result.
    value = re.search(r"[\d\\]", clause)
    aside = _ASIDE.search(clause, value.start() if value else 0)
    return clause[: aside.start()] if aside else clause


def _parts(clause: str) -> tuple[str, str]:
    """What stands before and after the verb: the last one that a value follows."""
    verbs = list(_VERB.finditer(clause))
    valued = [verb for verb in verbs if re.search(r"[\d\\]", clause[verb.end() :])]
    if not valued and re.search(r"\d", clause) and not re.search(r"\b(?:answer|result)$", clause):
        return "", clause
    for verb in (valued or verbs)[-1:]:
        subject = clause[: verb.start()].strip()
        # "A is 3 and B is 5" singles out neither.
        if len(valued) > 1 and re.search(r"\d", clause[valued[-2].end() : verb.start()]):
            return "", ""
        return subject, clause[verb.end() :].strip()
    return "", clause


def _is_circumstance(predicate: str, number: re.Match[str]) -> bool:
    """As the 3 is in "18 eggs in 3 days", or the 5 in "a 5-day trip"."""
    before = predicate[: number.start()]
    compound = re.match(r"-[a-z]{2}", predicate[number.end() :])
    return bool(compound or (_CIRCUMSTANCE.search(before) and not _TOTAL.search(before)))
