"""Exact arithmetic on model text, parsed and never executed."""

import ast
import functools
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

_LONGEST = 200
_ALLOWED = re.compile(r"[0-9+\-*/() ]+")
_SPELLINGS = {"×": "*", "·": "*", "\\times": "*", "\\cdot": "*", "÷": "/", "\\div": "/", "−": "-"}
_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class Expression(NamedTuple):
    value: Fraction
    numbers: tuple[Fraction, ...]


@functools.lru_cache(maxsize=2**14)  # Sampled lines repeat, and their sides more so.
def parse_expression(text: str, *, signed: bool = False, decimals: bool = False) -> Expression | None:
    """Numbers joined by + - * / and brackets, or None. Signs and decimal points must be allowed."""
    for spelling, symbol in _SPELLINGS.items():
        text = text.replace(spelling, symbol)
    text = text.strip()
    allowed = _ALLOWED.fullmatch(text.replace(".", "") if decimals else text)
    if len(text) > _LONGEST or not allowed or re.search(r"[\d)] *\(", text):
        return None
    numbers: list[Fraction] = []

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=int(number)):
                numbers.append(Fraction(number))
                return numbers[-1]
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))) if signed:
                numbers.append(Fraction(-number))
                return numbers[-1]
            case ast.Constant(value=float()):
                numbers.append(Fraction(text[node.col_offset : node.end_col_offset]))
                return numbers[-1]
            case ast.UnaryOp(op=ast.USub(), operand=operand) if signed and decimals:
                return -value(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise SyntaxError(text)

    try:
        return Expression(value(ast.parse(text, mode="eval").body), tuple(numbers))
    except (SyntaxError, ZeroDivisionError):
        return None


@functools.lru_cache(maxsize=2**14)
def parse_equation(text: str) -> Expression | None:
    """The left side of `expression = number`, or None unless the equation is true."""
    left, _, right = text.partition("=")
    expression, result = parse_expression(left, signed=True), parse_expression(right, signed=True)
    if expression is None or result is None or len(expression.numbers) < 2:
        return None
    return expression if expression.value == result.value else None
