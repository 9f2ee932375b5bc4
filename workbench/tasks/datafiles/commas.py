"""Decimal commas. Where 2,5 is two and a half, a spreadsheet parts a CSV file's cells by semicolons."""

import re

from workbench.tasks.datafiles.table import Suspect, Table, suspect

_AMOUNT = re.compile(r"([-+]?[$€£]? ?)(\d(?:[\d.,]*\d)?)( ?[^\d,\\{}()]{0,12})")
_WITH_A_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?")
_WITH_A_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")
_AS_A_POINT = str.maketrans({",": ".", ".": None})
_UNCLEAR = (
    "may or may not have a decimal comma. Write decimals with a point, thousands with no mark, "
    "and lists with a space after each comma"
)


def settle_commas(table: Table) -> None:
    """Write each column's decimal commas as points, or mark them as suspect where nothing settles them."""
    for name in table.rows[0] if table.textual else ():
        if not any(_has_a_mark(row[name]) for row in table.rows):
            continue
        cells = [(row, _AMOUNT.fullmatch(row[name].strip())) for row in table.rows if row[name].strip()]
        amounts = [(row, amount) for row, amount in cells if amount and not isinstance(row[name], Suspect)]
        marked = [(row, amount) for row, amount in amounts if not amount[2].isdecimal()]
        readings = {
            (bool(_WITH_A_COMMA.fullmatch(one[2])), bool(_WITH_A_POINT.fullmatch(one[2])))
            for _, one in marked
        }
        has_commas, has_points = (True, False) in readings, (False, True) in readings
        if table.delimiter == ";" and has_commas and not has_points:
            for row, (before, digits, after) in ((row, amount.groups()) for row, amount in marked):
                if _WITH_A_COMMA.fullmatch(digits):
                    row[name] = before + digits.translate(_AS_A_POINT) + after
        # Among formulas and words, 2,5 is a list of two answers.
        elif (table.delimiter == ";" and not has_points) or (has_commas and len(amounts) == len(cells)):
            for row, amount in marked:
                if "," in amount[2] and _WITH_A_COMMA.fullmatch(amount[2]):
                    row[name] = suspect(row[name], _UNCLEAR)


def _has_a_mark(cell: str) -> bool:
    return "," in cell and bool(_AMOUNT.fullmatch(cell.strip()))
