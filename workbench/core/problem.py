"""A problem, and when two problems are the same."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.core.chats import TOOL_CALLS, TOOLS, History

# A variant's id is its parent's, this, and a number.
VARIANT_MARK = " ↳ "


@dataclass(frozen=True)
class Comparison:
    """Responses to one prompt that came with the data. Only the differences of their ratings count."""

    responses: tuple[str, ...]
    ratings: tuple[float, ...]
    rater: str = ""

    @property
    def best(self) -> str:
        return self.responses[self.ratings.index(max(self.ratings))]


@dataclass(frozen=True)
class Problem:
    """One question. Its `id` is stable across runs, seeds and machines.

    Where the prompt is a chat, `prompt` is its last message and `history` holds those before it.
    `source` names the problem's task, where a run has several. `seed` resets its environment.
    `hints` holds each tier's items, weakest first, and `variants` are easier problems. `guidance` is help
    that a method has added after the prompt, which no checker, reward or evaluation sees.
    With `choices`, the answer is their letters. `aliases` are other answers that count.
    `key` says what is asked, however it is worded: see `content_key`.
    """

    id: str
    prompt: str
    answer: str
    category: str = ""
    solution: str = ""
    data: Mapping[str, Any] = field(default_factory=dict, hash=False)
    hints: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    history: History | None = None
    source: str = ""
    seed: int | None = None
    variants: tuple["Problem", ...] = ()
    guidance: str = ""
    comparisons: tuple[Comparison, ...] = ()
    # Out of the repr, which is in a task's digest where a problem is another's variant.
    choices: tuple[str, ...] = field(default=(), repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)
    key: str = field(default="", repr=False, compare=False)

    @property
    def asked(self) -> str:
        return self.prompt + self.guidance

    def unlabelled(self) -> "Problem":
        """Keep only what the model is asked. The columns go too, since any may hold the answer."""
        shown: dict[str, Any] = {"history": self.history, "source": self.source, "choices": self.choices}
        return Problem(self.id, self.prompt, "", self.category, **shown)


def stable_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def squeezed(*texts: str) -> str:
    """Join the texts, with a single space for each run of white space."""
    text = " ".join(texts).strip()
    # Most texts have only single spaces, and splitting them would take a fifth of a large file's time.
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


def spoken(history: History | None) -> list[str]:
    return [text for role, text in history or () if role not in ("system", TOOLS, TOOL_CALLS)]


def content_key(problem: Problem) -> str:
    """Return a key that is equal for problems that ask the same, whatever their ids, spacing, system texts
    and templates.
    """
    return problem.key or _as_worded(problem)


def keys_of(problem: Problem) -> set[str]:
    """Return keys of which two equal problems share one, even if their tables lay the question out in
    different columns.
    """
    return {content_key(problem), _as_worded(problem)}


def _as_worded(problem: Problem) -> str:
    # An environment may hide what tells its problems apart.
    return squeezed(
        *spoken(problem.history), problem.prompt, "" if problem.seed is None else str(problem.seed)
    )
