"""Symbolic equivalence by Math-Verify. Only a `bounded.Worker` imports this, as it changes SymPy."""

import logging
import re
from fractions import Fraction
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, normalize_latex
from math_verify import verify
from math_verify.parser import parse_latex_cached
from sympy.parsing import sympy_parser

_DIGITS = 60
_LARGEST_POWER = 10**5
# Units are removed beforehand: Math-Verify's list would also take the t from 2t, and "million" from anything.
# A letter on its own before a relation is a variable, though the parser takes I, i and e for constants.
_SOLVED_FOR = re.compile(r"(?:^|[,(] ?)([IiEe]|\\(?:pi|gamma)) ?(?:[=<>]|\\[lgn]e)")
_NORMALISATION = NormalizationConfig(malformed_operators=True, nits=True, boxed="none")


def _name_or_number(text: str, *_: Any, **__: Any) -> sympy.Basic:
    return sympy.Symbol(text) if text.isidentifier() else sympy.Rational(Fraction(text))


# SymPy would read each number with `eval`, as a float that Math-Verify then rounds to six places.
sympy_parser.parse_expr = _name_or_number
logging.disable()


def equivalent(answer: str, gold: str) -> bool:
    for number, name in enumerate(sorted({*_SOLVED_FOR.findall(gold)})):
        alone = re.compile(rf"(?<![\\A-Za-z]){re.escape(name)}(?![A-Za-z])")
        answer, gold = (alone.sub(f"v_{{{900 + number}}}", text) for text in (answer, gold))
    try:
        ours, theirs = (parse_latex_cached(normalize_latex(text, _NORMALISATION)) for text in (answer, gold))
        if _states_nothing(theirs) or (_states_nothing(ours) and not isinstance(theirs, sympy.Expr)):
            return False
        if any(map(_is_enormous, (ours, theirs))):
            return bool(ours == theirs)
        if all(isinstance(one, sympy.Expr) and one.is_number for one in (ours, theirs)):
            # Math-Verify's tolerance is absolute, so it takes any two tiny numbers for equal.
            size, gap = (abs(one.doit().evalf(_DIGITS)) for one in (theirs, theirs - ours))
            if size.is_finite and size > 0 and not gap < size * sympy.Rational(1, 10 ** (_DIGITS - 10)):
                return False
        return bool(verify(theirs, ours, numeric_precision=_DIGITS, timeout_seconds=None))
    except MemoryError:
        raise
    except Exception:  # The parser and SymPy raise all kinds for text that is not mathematics.
        return False


def _states_nothing(expression: Any) -> bool:
    """Math-Verify compares relations by their solutions, so it takes any two without a variable for equal."""
    return isinstance(expression, sympy.logic.boolalg.Boolean) and not expression.free_symbols


def _is_enormous(expression: Any) -> bool:
    """Innermost first, so that no exponent is evaluated before its own are known to be small."""
    for part in sympy.postorder_traversal(expression):
        count = (
            part.exp
            if isinstance(part, sympy.Pow)
            else part.args[0]
            if isinstance(part, sympy.factorial)
            else None
        )
        if count is not None and count.is_number and abs(count.evalf()) > _LARGEST_POWER:
            return True
    return False


# What loads on first use must not count towards an answer's time.
equivalent("\\frac{x^2-1}{x+1}", "x-1")
