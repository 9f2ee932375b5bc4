"""What stands around a number and is part of the answer: its currency, and its direction."""

import re
from fractions import Fraction

from workbench.tasks.checking.quantities import quantity

# As `units.py` names them. A pound of money and one of weight share a word.
_CURRENCIES = {"$": "dollar", "€": "euro", "£": "lb", "¥": "yen", "₹": "rupee", "¢": "cent"}
_CURRENCIES |= {"USD": "dollar", "EUR": "euro", "GBP": "lb", "JPY": "yen", "INR": "rupee"}
_SIGN = "|".join(map(re.escape, _CURRENCIES))
_AMOUNT = r"-?\d(?:[\d,.]*\d)?(?: (?:thousand|[mb]illion))?"
_MONEY = re.compile(rf"(?P<before>{_SIGN}) ?(?P<a>{_AMOUNT})|(?P<b>{_AMOUNT}) ?(?P<after>[€£¥₹¢])")
# A pair of dollar signs sets mathematics, unless the second begins another amount.
_MATHS = re.compile(r"(?<!\\)\$((?:\\\$|[^$])*)(?<!\\)\$(?!\d)")

_DIRECTIONS = {
    "up": "increas(?:e[sd]?|ing)|rises?|rose|gain(?:s|ed)?|profits?|growth|surplus|upwards?",
    "down": "decreas(?:e[sd]?|ing)|falls?|fell|drop(?:s|ped)?|loss(?:es)?|reduction|decline"
    "|deficit|downwards?",
    "anticlockwise": "(?:anti|counter)[- ]?clockwise",
    "clockwise": "clockwise",
    **{f"{one}{other}": f"{one}[- ]?{other}" for one in ("north", "south") for other in ("east", "west")},
    **{point: f"{point}(?:wards?)?" for point in ("north", "south", "east", "west")},
}
# These are everyday words too, so an answer may leave them out. It may not turn them round.
_OPPOSITES = """
    more/less more/fewer up/down left/right above/below higher/lower larger/smaller longer/shorter
    taller/shorter faster/slower older/younger heavier/lighter earlier/later early/late before/after
    ahead/behind forward/backward forwards/backwards over/under warmer/colder
"""
_DIRECTION = re.compile(
    rf"\b(?:{'|'.join(f'(?P<{name}>{words})' for name, words in _DIRECTIONS.items())})\b", re.IGNORECASE
)


def currencies_of(text: str, value: Fraction) -> set[str]:
    """The currencies whose signs the text, as it was written, puts on that value."""
    bare = re.sub(r"\\text\{|[{}\\]", "", _MATHS.sub(r" \1 ", text))
    amounts = (
        (quantity(one["a"] or one["b"]), one["before"] or one["after"]) for one in _MONEY.finditer(bare)
    )
    return {_CURRENCIES[sign] for amount, sign in amounts if amount and abs(amount.value) == abs(value)}


def without_directions(text: str) -> str:
    """ "An increase of 5%" and "5% increase" are both 5%."""
    bare, count = _DIRECTION.subn("", text)
    return re.sub(r"(?i)^(?:an? )? *(?:of|by) ", "", bare).strip() if count else text


def directions_agree(answer: str, gold: str) -> bool:
    """Where the gold answer states a direction, the answer must state that one, and no other."""
    ours, theirs = ({one.lastgroup for one in _DIRECTION.finditer(text)} for text in (answer, gold))
    said, meant = (set(re.findall("[a-z]+", text.lower())) for text in (answer, gold))
    turned = any(
        one in meant - said and other in said - meant
        for pair in _OPPOSITES.split()
        for one, other in (pair.split("/"), reversed(pair.split("/")))
    )
    return not turned and (not theirs or ours == theirs)
