"""Small rewards between 0 and 1, to be summed with others. Each is NaN where its column is blank."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from workbench.core.problem import Problem
from workbench.rollout.rewards import Answered
from workbench.tasks.calling import columns_for
from workbench.tasks.checking.commitments import after_thinking, between_tags
from workbench.tasks.checking.overlap import word_f1
from workbench.tasks.data.cells import is_blank, structure_of
from workbench.tasks.rewards.reward import Reward

_ANSWER_LINE = re.compile(r"\banswer\*{0,2}:\*{0,2}", re.IGNORECASE)
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
_LONGEST_NGRAM, _CHRF_BETA = 6, 2


def cell_of(problem: Problem, column: str) -> Any:
    return columns_for(problem, [column])[column]


def stated(response: str) -> str:
    """Return what stands in <answer> tags, or else after the last "Answer:", or else after any thought."""
    text = after_thinking(response)
    tagged = between_tags(text, "answer")
    return (_ANSWER_LINE.split(text)[-1] if tagged is None else tagged).strip()


def f_score(precision: float, recall: float, beta: float) -> float:
    """F_β = (1 + β²)·P·R / (β²·P + R)."""
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall) if precision * recall else 0.0


@dataclass(frozen=True)
class Format(Reward):
    tags: tuple[str, ...]
    pattern: str | None
    partial: bool

    def score(self, sample: Answered) -> float:
        if self.pattern is not None:
            return float(bool(re.fullmatch(self.pattern, sample.reply.strip(), re.DOTALL)))
        text, end, outside, found = sample.reply, 0, "", 0
        for tag in self.tags:
            opening, closing = f"<{tag}>", f"</{tag}>"
            start, stop = text.find(opening), text.find(closing)
            is_once = text.count(opening) == text.count(closing) == 1
            if is_once and end <= start < stop and text[start + len(opening) : stop].strip():
                outside, end, found = outside + text[end:start], stop + len(closing), found + 1
        is_all = found == len(self.tags) and not (outside + text[end:]).strip()
        return (found + is_all) / (len(self.tags) + 1) if self.partial else float(is_all)


@dataclass(frozen=True)
class _AgainstAColumn(Reward):
    column: str

    @property
    def columns(self) -> Collection[str]:
        return [self.column]


@dataclass(frozen=True)
class SetOverlap(_AgainstAColumn):
    beta: float
    separators: str

    def score(self, sample: Answered) -> float:
        if not (gold := self._items(cell_of(sample.problem, self.column))):
            return math.nan
        named = self._items(stated(sample.reply))
        return f_score(len(named & gold) / max(len(named), 1), len(named & gold) / len(gold), self.beta)

    def _items(self, cell: Any) -> set[str]:
        if not isinstance(items := structure_of(cell), list):
            items = [] if is_blank(cell) else re.split(f"[{re.escape(self.separators)}]", str(cell))
        cleaned = (_BULLET.sub("", str(item).strip()).rstrip(".").strip("`'\"* ") for item in items)
        return {" ".join(item.casefold().split()) for item in cleaned if item}


@dataclass(frozen=True)
class Similarity(_AgainstAColumn):
    measure: str

    def score(self, sample: Answered) -> float:
        if is_blank(cell := cell_of(sample.problem, self.column)):
            return math.nan
        measure = chrf if self.measure == "chrf" else word_f1
        references = cell if isinstance(cell, list) else [cell]
        return max(measure(stated(sample.reply), str(reference)) for reference in references)


def chrf(text: str, reference: str) -> float:
    """chrF (Popović 2015): F₂ of the mean precision and recall of character 1- to 6-grams, without spaces."""
    both, precisions, recalls = ["".join(own.split()) for own in (text, reference)], [], []
    for n in range(1, 1 + min(_LONGEST_NGRAM, *map(len, both))):
        ours, theirs = (Counter(own[at : at + n] for at in range(len(own) - n + 1)) for own in both)
        precisions.append((ours & theirs).total() / ours.total())
        recalls.append((ours & theirs).total() / theirs.total())
    orders = max(len(recalls), 1)
    return f_score(sum(precisions) / orders, sum(recalls) / orders, _CHRF_BETA)


@dataclass(frozen=True)
class Length(Reward):
    least: int
    most: int | None
    margin: int
    unit: str

    def score(self, sample: Answered) -> float:
        if self.unit == "tokens" and not sample.ids:
            return math.nan
        count = len(
            {"tokens": sample.ids, "words": sample.reply.split(), "characters": sample.reply}[self.unit]
        )
        excess = max(self.least - count, 0 if self.most is None else count - self.most, 0)
        return max(0.0, 1 - excess / self.margin) if self.margin else float(not excess)
