"""Colours. Each name keeps its own for as long as the process lasts, so it is the same in every view."""

import colorsys
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, product
from typing import Any

import numpy as np

from workbench.analysis.arms import UNTRAINED

# Okabe and Ito's colour-blind-safe set, with two of Tol's. All read on white and on black.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999933", "#AA4499")
GREY = "#868b91"
# For a figure's words. A figure cannot know the page's theme, and this contrasts 4 to 1 with either.
INK = "#777d85"
_DASHES = 4
_places = {"grpo": 0}


def colour(label: str) -> str:
    return GREY if label == UNTRAINED else nth_colour(_places.setdefault(label, len(_places)))


def nth_colour(place: int) -> str:
    return PALETTE[place] if place < len(PALETTE) else _further()[(place - len(PALETTE)) % len(_further())]


@functools.cache
def _further() -> list[str]:
    """Order some hundreds of middling colours so that each is the farthest from all before it."""
    grid = product(np.arange(48) / 48, (0.38, 0.46, 0.54, 0.62), (0.4, 0.65, 0.9))
    candidates = 255 * np.array([colorsys.hls_to_rgb(*point) for point in grid])
    luma = candidates @ (0.21, 0.72, 0.07)
    candidates = candidates[(luma > 75) & (luma < 185)].round().astype(int)

    def distance(rgb: Any) -> np.ndarray:
        return np.square(candidates - rgb) @ (2, 4, 3)  # The usual weights for how different they look.

    nearest = np.min([distance(list(bytes.fromhex(used[1:]))) for used in (GREY, *PALETTE)], axis=0)
    ordered = []
    while nearest.any():
        rgb = candidates[nearest.argmax()]
        ordered.append("#" + bytes(rgb.tolist()).hex())
        nearest = np.minimum(nearest, distance(rgb))
    return ordered


def free_colours(taken: Collection[str]) -> Iterator[str]:
    """Yield colours for what is no method, such as a category, in a figure whose methods have `taken`."""
    return (one for one in map(nth_colour, count()) if one not in taken)


def styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Give the start of each label's series."""
    return {label: {"name": label, "colour": colour(label)} for label in labels}


def column_styles(labels: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Style a table's columns by what precedes any comma. Dashes part the columns of one subject.

    Beside a known method, a single word is a method too, and has its colour. The others take free ones.
    """
    subjects = [label.partition(",")[0] for label in labels]
    has_methods = any(subject in (UNTRAINED, *_places) for subject in subjects)
    colours = {subject: colour(subject) for subject in subjects if has_methods and " " not in subject}
    free = free_colours(set(colours.values()))
    for subject in subjects:
        colours[subject] = colours.get(subject) or next(free)
    return {
        label: {"name": label, "colour": colours[subject], "dash": subjects[:place].count(subject) % _DASHES}
        for place, (label, subject) in enumerate(zip(labels, subjects, strict=True))
    }
