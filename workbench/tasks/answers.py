"""Find the answer that a response commits to, and compare it exactly with the gold answer."""

import re
from fractions import Fraction

_MARKERS = (
    # Only on the last line, since a Markdown heading begins the same way.
    re.compile(r"(?<!#)####(?!#)[ \t]*([^\n]*)\s*\Z"),
    re.compile(r"\banswer\**[ \t]*:\**\s*([^\n]*)", re.I),
    # To the end of its sentence, unless the next one takes it back.
    re.compile(r"\banswer is\b(?! (?:correct|right)\b)\**:?\**\s*((?:(?![.!] +(?!or\b))[^\n])*)", re.I),
)
_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_BOX = re.compile(r"\\boxed\s*\{")
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(rf"(?<![\w.])-?(?:{_DIGITS})(?:/\d+)?")
_FRACTION = re.compile(r"(?<!\d)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_UNIT = re.compile(r"\\(?:text|mathrm)\{([^{}]*)\}(?:\^\d)?|\^\{?\\circ\}?")
_ALTERS_NUMBER = re.compile(
    r"[\\^√π!<>]|\d[a-z]\b|\b(?:hundred|thousand|million|billion|trillion|dozen|not|negative|minus)\b", re.I
)
_HEDGE = re.compile(r"\bor\b", re.IGNORECASE)
_LONGEST_NUMBER = 1000


def check_answer(response: str, gold: str) -> bool:
    """Whether the final answer of `response` is `gold`: equal as exact numbers, or else as text."""
    answer, gold = final_answer(response, gold), _plain(str(gold))
    return bool(answer) and answer == (_spelt(_number(gold)) if _NUMBER.fullmatch(gold) else _squeezed(gold))


def final_answer(response: str, gold: str) -> str:
    """The answer in a canonical spelling, or "". Of `gold` it reads only whether it is a number."""
    marked = marked_answer(response)
    answer = _plain(_closing_sentence(response) if marked is None else marked)
    if _NUMBER.fullmatch(_plain(str(gold))):
        return _spelt(_stated_number(answer, last_of_several=marked is None))
    return _squeezed(answer)


def _spelt(value: Fraction | None) -> str:
    return "" if value is None else str(value)


def _squeezed(text: str) -> str:
    return "".join(text.split()).casefold()


def after_thinking(response: str) -> str:
    """The text outside `<think>`. An unfinished thought leaves none."""
    visible = response.rpartition("</think>")[2]
    return "" if "<think>" in visible else visible


def marked_answer(response: str) -> str | None:
    """The last answer in a box, in answer tags or after a marker such as `####`; None without any."""
    text = after_thinking(response)
    found = [(match.start(), match[1]) for pattern in (*_MARKERS, _TAGS) for match in pattern.finditer(text)]
    if boxes := [match.end() for match in _BOX.finditer(text)]:
        line_start = text.rfind("\n", 0, boxes[-1])
        offered = {_braced(text, start) for start in boxes[-8:] if start > line_start}
        innermost = {content for content in offered if not _BOX.match(content)}
        # Different boxes on one line are a list of candidates, not a commitment.
        found.append((boxes[-1], innermost.pop() if len(innermost) == 1 else ""))
    return max(found)[1].strip() if found else None


def _braced(text: str, start: int) -> str:
    depth = 1
    for position in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[position], 0)
        if depth == 0:
            return text[start:position]
    return ""


def _closing_sentence(response: str) -> str:
    return re.split(r"(?<=[.!?])\s+|\n", after_thinking(response).strip())[-1]


def _plain(text: str) -> str:
    """Drop markup that cannot change a value."""
    text = _FRACTION.sub(r"\1/\2", text.replace("−", "-").replace("{,}", ",").replace("\\,", ""))
    text = _UNIT.sub(lambda match: f" {match[1] or ''}", text.replace("\\dfrac", "\\frac"))
    return re.sub(r"\\?[$%]|[€£]|\*\*|\\[()\[\]]", "", text).strip().rstrip(".!").strip()


def _stated_number(answer: str, *, last_of_several: bool) -> Fraction | None:
    if _HEDGE.search(answer) or answer.endswith("?"):
        return None
    # In "the sum of 3 and 4 is 7" only what follows the verb is the result.
    verbs = r"=|\b(?:is|are|equals?|gives|get)\b" if last_of_several else "="
    result = re.split(verbs, answer)[-1]
    numbers = _NUMBER.findall(result)
    if len(numbers) != 1 or _ALTERS_NUMBER.search(result):
        return None
    return _number(numbers[0])


def _number(text: str) -> Fraction | None:
    numerator, _, denominator = text.replace(",", "").partition("/")
    if len(text) > _LONGEST_NUMBER or int(denominator or 1) == 0:
        return None
    return Fraction(numerator) / int(denominator or 1)
