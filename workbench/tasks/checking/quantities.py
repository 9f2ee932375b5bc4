"""Plain numbers, however they are written, as exact fractions."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from workbench.tasks.checking.units import is_unit, nouns_of, units_agree, units_of

# Chinese and Japanese text has forms of its own for digits and punctuation.
_NARROW = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | {"。": ". ", "、": ", ", "\u3000": " "}
)
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–\u2010", "-")
    | dict.fromkeys("\u00a0\u2009\u202f\n\t", " ")
    | {"π": "\\pi ", "×": "\\times ", "·": "\\cdot ", "÷": "/", "∞": "\\infty ", "±": "\\pm "}
    | {"≈": "\\approx ", "≤": "\\le ", "≥": "\\ge ", "≠": "\\ne ", "\u222a": "\\cup ", "\u2019": "'"}
    | {
        one: "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", one).split("\u2044"))
        for one in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
    }
)
_RESPELT = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[⁻⁰¹²³⁴-⁹]+", lambda raised: f"^{{{unicodedata.normalize('NFKC', raised[0])}}}".replace("−", "-")),
        (r"√\s*([\d.]*\d|\w|\([^()]*\))", r"\\sqrt{\1}"),
        (r"(?<=[\w)])\*\*(?=[\w(])", "^"),
        (r"\\(?:text\w{0,2}|math(?:rm|bf|it)|mbox|boldsymbol)\s*\{([^{}]*)\}", r" \1 "),
        (
            r"(?:\^\s*(?:\\circ|\{\\circ\})|°|\\degree)(?: *([CF])\b)?",
            lambda degrees: {"C": " celsius", "F": " fahrenheit", None: ""}[degrees[1]],
        ),
        (r"(?<=\S) ?[✅✔✓🎉]\ufe0f?", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (
            r"\\frac\s*(\d|\{[^{}]*\})\s*(\d|\{[^{}]*\})",
            lambda m: f"\\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}",
        ),
        (r"\{,\}", ","),
        (r"(?<!\\)\\[ ;:]|\\q?quad|~", " "),
        (r"(?<!\\)\\(?:[,()\[\]]|! ?|(?:left|right|displaystyle)(?![a-z]))|\*\*|__|`", ""),
        (r"\\?[$€£¥₹¢]|\b(?:USD|EUR|GBP|JPY|INR) ?(?=\d)", ""),
        (r"\\%", "%"),
        (r"\s+", " "),
    )
]
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,3}(?: \d{3})+(?![\d/])|\d+)(?:\.\d+)?|\.\d+"
_MAGNITUDE = (
    r"(?:(?P<whole>\d+)(?: ?(?=\\frac\{\d)| (?=\d+/\d)))?"
    rf"(?:\\frac\{{(?P<above>-?\d+)\}}\{{(?P<below>-?\d+)\}}"
    rf"|(?P<decimal>{_DECIMAL})(?: ?/ ?(?P<over>\d+)(?!\.\d))?)"
    r"(?:[eE](?P<e>[-+]?\d{1,3})(?!\d)| ?(?:\\times|\\cdot|[*x]) ?10 ?\^ ?(?P<power>\d|\{-?\d{1,3}\})(?!\d))?"
)
NUMBER = re.compile(rf"(?<![\w.])(?P<sign>[-+] ?|(?i:negative|minus) )?{_MAGNITUDE}")
# An atomic group, because Python before 3.11.5 matches a possessive repeat of a group wrongly.
_UNIT_WORDS = re.compile(r"(?>(?:[^\W\d_]+|(?<=[^\W\d_]{2}| m|/s) ?\^ ?\{?[23]\}?|[ ./'-](?! ?[-/.]))*)")
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12}
_ALTERS = re.compile(
    r"(?:hundred|thousand|million|billion|trillion|dozen|third|quarter|fourth|fifth|tenth)(?:th)?s?"
    r"|half|halves|squared|cubed|factorial|pi|sqrt|root|plus|minus|not|or|lakh|crore|[^amgshl]"
)
_CAPITALS = {"N": "newton", "V": "volt", "K": "kelvin", "J": "joule", "W": "watt", "A": "ampere"}
# The T of "T-shirts", or a unit.
_LETTER = re.compile(rf"(?<= )(?:[A-Za-z]-(?=[a-z]{{2}})|([{''.join(_CAPITALS)}])\b)")
_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_ONES.split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), start=2)}
IN_WORDS = re.compile(
    rf"\b(?:({_TENS.replace(' ', '|')})[- ](?=(?:{'|'.join(_ONES.split()[1:10])})\b))?({'|'.join(_WORDS)})\b",
    re.I,
)
# A spreadsheet's 1/3 has about this many digits.
_FULL_PRECISION = 12


class Quantity(NamedTuple):
    value: Fraction
    percent: bool = False
    unit: tuple[str, ...] = ()
    rounded: bool = False
    nouns: frozenset[str] = frozenset()

    def agrees_with(self, other: "Quantity") -> bool:
        """A unit or a percent sign may be left out, and 35% is also 0.35."""
        if not all(map(units_agree, self.unit, other.unit)):
            return False
        if (self.percent and other.unit) or (other.percent and self.unit):
            return False
        if self.nouns and other.nouns and not (self.unit and other.unit) and not self.nouns & other.nouns:
            return False
        shares = [one.value / 100 if one.percent else one.value for one in (self, other)]
        slack = Fraction(self.rounded or other.rounded, 10**_FULL_PRECISION)
        return any(abs(a - b) <= slack * abs(b) for a, b in ((self.value, other.value), shares))


def narrowed(text: str) -> str:
    return text if text.isascii() else text.translate(_NARROW)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for found in re.finditer(rf"(?P<separator>{separator})|(?P<opens>[(\[{{])|[)\]}}]", text):
        if not found["separator"]:
            depth += 1 if found["opens"] else -1
        elif depth == 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def plain(text: str) -> str:
    """Without the markup that cannot change a value, and with one spelling of each symbol."""
    text = narrowed(text).translate(_SYMBOLS)
    for pattern, replacement in _RESPELT:
        text = pattern.sub(replacement, text)
    text = text.strip().rstrip(" .,;:")
    wrapped = len(text) > 2 and text[0] == text[-1] and text[0] in "*_\"'"
    return text[1:-1].strip(" .") if wrapped else text


def in_digits(text: str) -> str:
    return IN_WORDS.sub(lambda words: str(sum(_WORDS[word.lower()] for word in words.groups() if word)), text)


def quantity(text: str) -> Quantity | None:
    """The value of plain text that is one number, and perhaps its unit."""
    if not (number := NUMBER.match(text)) or (value := _value(number)) is None:
        return None
    percent = bool(sign := re.match(r"(?i) ?(?:%|per ?cent\b)", rest := text[number.end() :]))
    rest = re.sub(r"^ \((\w\w.*|[^\W\d])\)$", r" \1", rest[sign.end() :] if sign else rest)
    rest = re.sub(r"(?<=\b[ck]m)[23]\b|(?<=\bm)[23]\b", r"^\g<0>", _LETTER.sub(_as_word, rest))
    if not _UNIT_WORDS.fullmatch(rest):
        return None
    words = re.findall(r"[^\W\d_]+", re.sub(r"'s\b|\.", "", rest))
    while words and words[0].lower() in _SCALES:
        value *= _SCALES[words[0].lower()]
        rest = rest.partition(words.pop(0))[2]
    # Letters that touch the number are a variable, unless they are a unit that we know.
    touching = rest[:1].isascii() and rest[:1].isalpha() and not is_unit(words[0])
    if touching or any(_ALTERS.fullmatch(word.lower()) for word in _measuring(words) if word.isascii()):
        return None
    digits = (number["decimal"] or "").partition(".")[2].lstrip("0")
    return Quantity(
        value, percent, units_of(rest), len(digits) > _FULL_PRECISION, nouns_of(words * (not percent))
    )


def _as_word(letter: re.Match[str]) -> str:
    """Any other letter on its own is a variable."""
    return _CAPITALS[letter[1]] if letter[1] else ""


def _measuring(words: list[str]) -> list[str]:
    """The words that could change a value: the first, as in "5 thirds", or all of "5 and a half"."""
    return words if words[:1] in (["and"], ["times"]) else words[:1]


def _value(number: re.Match[str]) -> Fraction | None:
    above = (number["above"] or number["decimal"]).replace(",", "").replace(" ", "")
    if not (below := int(number["below"] or number["over"] or 1)):
        return None
    value = Fraction(above) / below + int(number["whole"] or 0)
    value *= Fraction(10) ** int((number["e"] or number["power"] or "0").strip("{}"))
    return -value if number["sign"] and number["sign"][0] != "+" else value
