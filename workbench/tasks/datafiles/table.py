"""What every reader gives, and the limits that all of them keep."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from workbench.core.errors import WorkbenchError

MOST_BYTES = 4 * 10**9
MOST_ROWS = 20_000_000
LONGEST_ROW = 20_000_000
DEEPEST = 64
ROWS_ABOVE_A_HEADER = 20
# Whether a name, in lower case, is one that the caller looks for.
IsColumn = Callable[[str], bool]


@dataclass
class Table:
    """`places` numbers the rows in `unit`s, as their owner sees them. A `textual` table has only text."""

    name: str
    unit: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    textual: bool = False
    delimiter: str = ""

    def add(self, place: int, row: dict[str, Any]) -> None:
        if len(self.rows) == MOST_ROWS:
            raise beyond(self.name, MOST_ROWS, "rows")
        self.rows.append(row)
        self.places.append(place)

    def at(self, place: int) -> str:
        return f"{self.name}, {self.unit} {place}"

    def where(self, index: int) -> str:
        return self.at(self.places[index])

    def add_cells(self, place: int, header: Sequence[str], cells: Sequence[str]) -> None:
        """A row under a header. A blank one is skipped."""
        joined = "".join(cells)
        if not joined or joined.isspace():
            return
        if len(joined) > LONGEST_ROW:
            raise beyond(self.at(place), LONGEST_ROW, "characters")
        if len(cells) != len(header) and ("".join(cells[len(header) :]).strip() or any(header[len(cells) :])):
            mend = " A cell that holds the delimiter must be in quotes." * bool(self.delimiter)
            raise WorkbenchError(
                f"{self.at(place)}: {len(cells)} cells, but the header has {len(header)}."
                + mend * (len(cells) > len(header))
            )
        row = dict(zip(header, cells, strict=False))
        if row.pop("", None) is not None and self.delimiter and not header[-1]:
            named = max((index + 1 for index, name in enumerate(header) if name), default=len(header))
            if stray := "".join(cells[named:]).strip():
                raise WorkbenchError(
                    f"{self.at(place)}: {stray!r:.40} is in a column without a name. "
                    "A cell that holds the delimiter must be in quotes."
                )
        self.add(place, row)


class Written(float):
    """A number that remembers how its file spelt it, so that 1.10 does not become 1.1."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __getnewargs__(self) -> tuple[str]:  # type: ignore[override]
        return (self.text,)


class Suspect(str):
    """A cell that may not hold what its author typed. It is refused only where it matters."""

    cause = ""


def suspect(text: str, cause: str) -> Suspect:
    cell = Suspect(text)
    cell.cause = cause
    return cell


def as_text(value: Any) -> str:
    """A single cell's value. A blank is "", and a whole number has no decimal point unless it was written."""
    if isinstance(value, float):
        if isinstance(value, Written):
            return value.text
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() else repr(float(value))
    # A lone surrogate, left where a text was cut inside a character, cannot be stored.
    text = "" if value is None else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def beyond(where: str, limit: int, what: str) -> WorkbenchError:
    return WorkbenchError(f"{where}: more than {limit:,} {what}, which is the limit.")


def check_depth(value: Any, where: str) -> None:
    level = [value]
    for _ in range(DEEPEST + 1):
        nested = [
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        ]
        if not nested:
            return
        level = [inner for one in nested for inner in one]
    raise beyond(where, DEEPEST, "levels of nesting")


def header_score(cells: Iterable[str], is_column: IsColumn) -> int:
    return len({name for cell in cells if is_column(name := cell.strip().lower())})


def as_header(cells: Iterable[str], where: str) -> list[str]:
    header = [name.strip() for name in cells]
    for name, count in Counter(name.lower() for name in header if name).items():
        if count > 1:
            raise WorkbenchError(f"{where} has {count} columns named {name!r}.")
    return header
