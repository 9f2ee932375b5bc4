"""Units that make two equal numbers two different quantities. Nothing is converted."""

import re

# Each unit's spellings, in the singular.
_UNITS = """
    inch inche, ft foot feet, yd yard, mi mile, acre, hectare ha, kg kilo, ton tonne, lb pound gbp sterling,
    oz ounce, gallon gal, quart, pint, cup, tsp teaspoon, tbsp tablespoon, atm atmosphere, bar, psi,
    s sec, min minute, h hr hour, day, week, month, year yr, decade, century centurie, degree, rad radian,
    cent, pence penny, dollar usd, euro eur, yen jpy yuan cny, rupee inr, peso, franc chf,
    celsius, fahrenheit, kelvin, A amp, am, pm, bc bce, ad ce, st nd rd th,
    january jan, february feb, march, april, may, june, july, august aug, september sept, october oct,
    november nov, december dec
"""
# These take prefixes. The symbol comes first.
_METRIC = """
    m meter metre, g gram gramme, L liter litre, s second, Hz hertz, N newton, V volt, J joule, W watt,
    A ampere, Pa pascal, mol mole, cal calorie, eV electronvolt, Wh, Ah, F farad, \u03a9 ohm
"""
_DIGITAL = "B byte, b bit, bps"
_SMALL = {"": "", "m": "milli", "c": "centi", "d": "deci", "\u03bc": "micro", "n": "nano"}
_LARGE = {"": "", "k": "kilo", "M": "mega", "G": "giga", "T": "tera"}
_BINARY = {"Ki": "kibi", "Mi": "mebi", "Gi": "gibi", "Ti": "tebi"}
_RATES = {"mph": "mi/h", "kph": "km/h", "kmh": "km/h"}
_POWERS = {"square": "2", "sq": "2", "cubic": "3"}
_ONE = re.compile(
    r" ?(?:degrees? (?=cel|fah|kel))?(?:(square|sq|cubic) )?([^\W\d_]+)(?: ?\^ ?\{?([23]))?", re.IGNORECASE
)
# After a number these begin the rest of a sentence, and name nothing that was counted.
_NO_NOUN = re.compile(
    r"an?|the|in|on|at|of|for|to|by|from|with|per|each|and|so|as|that|which|is|are|was|were|will|ha[sd]|have"
    r"|total|all|altogether|overall|left|now|remain\w*|more|less|fewer|units?|\w+ly"
)


def _prefixed(units: str, prefixes: dict[str, str]) -> dict[str, str]:
    return {
        spelling: short + symbol
        for symbol, *names in map(str.split, units.split(","))
        for short, long in prefixes.items()
        for spelling in (short + symbol, *(long + name for name in names))
    }


_EXACT = _prefixed(_DIGITAL, _LARGE | _BINARY) | _prefixed(_METRIC, _SMALL | _LARGE)
# Letter case tells mW from MW, but people also type KM and gb.
_IN_ANY_CASE = {spelling.lower(): unit for spelling, unit in reversed(_EXACT.items()) if len(spelling) > 1}
_IN_ANY_CASE |= {spelling: unit.split()[0] for unit in _UNITS.split(",") for spelling in unit.split()}
_IN_ANY_CASE |= {"l": "L"}


def is_unit(word: str) -> bool:
    return word.lower() in _RATES or _name(word) is not None


def units_of(words: str) -> tuple[str, ...]:
    """The unit that the words begin with, and those that divide it, as far as they are known."""
    words = re.sub(r"[A-Za-z]+", lambda word: _RATES.get(word[0].lower(), word[0]), words.replace(".", ""))
    units = []
    for part in re.split(r"/| (?:per|an?) ", words):
        if not (one := _ONE.match(part)) or not (name := _name(one[2])):
            break
        units.append(name + _POWERS.get((one[1] or "").lower(), one[3] or ""))
    return tuple(units)


def units_agree(ours: str, theirs: str) -> bool:
    pair = {ours, theirs}
    return len(pair) == 1 or ("degree" in pair and not pair.isdisjoint({"celsius", "fahrenheit", "kelvin"}))


def nouns_of(words: list[str]) -> frozenset[str]:
    """What the words after a number say was counted, such as pears. Empty if they go on to something else."""
    if not words or _NO_NOUN.fullmatch(words[0].lower()):
        return frozenset()
    return frozenset(_name(word) or re.sub(r"(?:ies|es|[esy])$", "", word.lower()) for word in words)


def _name(word: str) -> str | None:
    word = word.replace("\u00b5", "\u03bc")
    return (
        _EXACT.get(word) or _IN_ANY_CASE.get(word.lower()) or _IN_ANY_CASE.get(word.lower().removesuffix("s"))
    )
