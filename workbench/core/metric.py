"""How to show a number that a stage logs. Runs store this, so that no view needs a list of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """`name` is a column of `metrics`, or one of `evaluations`, which reports then compare.

    `title` reads as part of a sentence. A share lies between 0 and 1, and is shown in per cent.
    """

    name: str
    title: str
    unit: str = ""
    is_share: bool = False
