"""Each method's colour. It depends on the name alone, so it is the same in every view."""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from workbench.analysis.arms import UNTRAINED

# Okabe and Ito's colour-blind-safe set, with two of Tol's. All read on white and on black.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999933", "#AA4499")
GREY = "#868b91"
# The usual baselines never share a colour.
_BASELINES = ("grpo", "dr_grpo", "dapo", "nsr", "rloo", "gspo", "reinforce", "forking_tokens")
_FIXED = {UNTRAINED: GREY, **dict(zip(_BASELINES, PALETTE, strict=True))}
_DASHES = 4


def colour(label: str) -> str:
    return _FIXED.get(label) or PALETTE[1 + zlib.crc32(label.encode()) % (len(PALETTE) - 1)]


def styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The start of each label's series. Methods outnumber colours, so dashes part those that meet."""
    found, used = {}, Counter({GREY: 1})
    for label in sorted(set(labels), key=lambda label: (label not in _FIXED, label)):
        found[label] = {"name": label, "colour": colour(label), "dash": used[colour(label)] % _DASHES}
        used[colour(label)] += 1
    return found
