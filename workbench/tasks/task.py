"""Problems, and the task that holds them in three pools."""

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Self

from workbench.datafiles.reading import in_bulk
from workbench.files import digest_files
from workbench.privacy import survived
from workbench.tasks.chats import TOOL_CALLS, TOOLS, History
from workbench.tasks.checking.answers import check_answer, final_answer, repeats
from workbench.tasks.checking.confidence import without_confidence
from workbench.tasks.checking.options import are_the_same, picked
from workbench.tasks.environments.environment import Environment

# A response, or else actions with the observations between them.
Script = str | tuple[str, ...]
# Gives a number to each prompt with its response.
Judge = Callable[[Sequence[tuple[str, str]]], list[float]]
POOLS = ("train", "validation", "test")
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
        """Only what the model is asked. The columns go too, since any may hold the answer."""
        shown: dict[str, Any] = {"history": self.history, "source": self.source, "choices": self.choices}
        return Problem(self.id, self.prompt, "", self.category, **shown)


def stable_id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def squeezed(*texts: str) -> str:
    """Joined, with single spaces."""
    text = " ".join(texts).strip()
    # Most texts have only single spaces, and splitting them would take a fifth of a large file's time.
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


def spoken(history: History | None) -> list[str]:
    return [text for role, text in history or () if role not in ("system", TOOLS, TOOL_CALLS)]


def content_key(problem: Problem) -> str:
    """Equal for two problems that ask the same, whatever their ids, spacing, system texts and templates."""
    return problem.key or _as_worded(problem)


def keys_of(problem: Problem) -> set[str]:
    """Two problems that share one are the same. Two tables may lay out one question in different columns."""
    return {content_key(problem), _as_worded(problem)}


def _as_worded(problem: Problem) -> str:
    # An environment may hide what tells its problems apart.
    return squeezed(
        *spoken(problem.history), problem.prompt, "" if problem.seed is None else str(problem.seed)
    )


@dataclass(frozen=True)
class Task:
    """Problems for training, for tuning (`validation`) and for verdicts (`test`), and how to judge them."""

    name: str
    train: tuple[Problem, ...]
    validation: tuple[Problem, ...]
    test: tuple[Problem, ...]
    instruction: str = ""
    # What was left out or assumed in loading, for the run's warnings.
    notes: tuple[str, ...] = ()
    # What the setting `prompt_template` does to a problem, for those that are made later.
    templated: Callable[[Problem], Problem] | None = field(default=None, kw_only=True)

    @property
    def teaches_guidance(self) -> bool:
        """Whether `demonstrations` teach a built-in model to read hints and critiques."""
        return False

    def check(self, problem: Problem, response: str) -> bool:
        response = without_confidence(response)
        if problem.choices and (letters := picked(response, problem.choices)):
            return are_the_same(letters, problem.answer, problem.choices)
        golds = problem.aliases if problem.choices else (problem.answer, *problem.aliases)
        return any(
            check_answer(response, gold) and not repeats(response, problem.prompt, gold) for gold in golds
        )

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        """The task's own reward, which may give partial credit. NaN where it cannot judge."""
        return float(correct)

    @functools.cached_property
    def is_binary(self) -> bool:
        """Whether `score` is always the verdict."""
        return type(self).score is Task.score

    @property
    def rules(self) -> Any:
        """What, besides the problems and the workbench's code, decides a verdict."""
        return type(self).__name__

    @property
    def judge_models(self) -> list[str]:
        """The classifiers that have a say in its verdicts."""
        return []

    def judged_by(self, judge_named: Callable[[str], Judge]) -> Self:
        """The task with those at hand. Tasks load no model themselves."""
        return self

    def foresee(self, attempts: Iterable[tuple[Problem, str]]) -> None:
        """These responses are about to be judged, which a model does faster all at once."""

    def judge(self, problem: Problem, response: str) -> tuple[bool, str]:
        """The verdict, and the error if `check` raised one. One odd response must not end a run."""
        try:
            return self.check(problem, response), ""
        except Exception as error:
            return False, survived(error, "The checker")

    def answer(self, problem: Problem, response: str) -> str:
        """What the response commits to, spelt alike where two agree, for a vote. Empty for nothing."""
        response = without_confidence(response)
        return (
            picked(response, problem.choices) if problem.choices else final_answer(response, problem.answer)
        )

    def solutions(self, problem: Problem) -> list[str]:
        """Every worked solution that the task knows."""
        return [problem.solution or f"Answer: {problem.answer}"] * bool(problem.solution or problem.answer)

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        """The responses that a built-in model imitates before it is trained."""
        return [(problem, self.solutions(problem) or ["Answer: "]) for problem in self.train[:most]]

    def environment(self, problem: Problem) -> Environment | None:
        """A new one in which to play the problem, if that takes more than one answer."""
        return None

    @functools.cached_property
    def interactive(self) -> bool:
        return type(self).environment is not Task.environment

    def history(self, problem: Problem) -> History:
        """The messages that the model reads before the prompt."""
        return problem.history or ()

    def steps(self, response: str) -> list[tuple[int, int]]:
        """The character span of each step: one per line that is not blank, with the breaks after it."""
        return [match.span() for match in re.finditer(r"\s*\S[^\n]*\s*", response)]

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        """For each of `steps(response)`: is it right, and can it still lead to the answer?"""
        raise NotImplementedError

    @property
    def checks_steps(self) -> bool:
        return type(self).check_steps is not Task.check_steps

    def critique(self, problem: Problem, response: str) -> str:
        """What is wrong with a wrong response. Empty if the task cannot say."""
        return ""

    def variants(self, problem: Problem) -> list[Problem]:
        """Problems that are one step easier, worded as the task's own are."""
        return [self.worded(one) for one in self.easier(problem)]

    def easier(self, problem: Problem) -> list[Problem]:
        return list(problem.variants)

    def worded(self, problem: Problem) -> Problem:
        return self.templated(problem) if self.templated else problem

    @property
    def needs_answers(self) -> bool:
        """False if `check` can judge a response to a question that nobody has answered."""
        return True

    def held_out(self, pool: str, count: int) -> list[Problem]:
        """A pool's first `count` problems of each source."""
        seen, chosen = Counter[str](), []
        for problem in getattr(self, pool):
            seen[problem.source] += 1
            if seen[problem.source] <= count:
                chosen.append(problem)
        return chosen

    @functools.cached_property
    def columns(self) -> list[str]:
        """The keys that any problem's `data` has."""
        return list(dict.fromkeys(key for pool in POOLS for one in getattr(self, pool) for key in one.data))

    @functools.cached_property
    def digest(self) -> str:
        contents = functools.cache(lambda path: digest_files([path]))
        with in_bulk():
            rows = [list(map(_facts, getattr(self, pool))) for pool in POOLS]
            text = json.dumps(
                [self.instruction, self.rules, rows],
                check_circular=False,
                default=lambda value: contents(value) if isinstance(value, Path) else repr(value),
            )
        return hashlib.sha256(text.encode()).hexdigest()


def _facts(problem: Problem) -> list[Any]:
    """Without choices or aliases it counts as in the first release, whose runs so still compare."""
    *facts, choices, aliases, _ = vars(problem).values()
    return [*facts, choices, aliases] if choices or aliases else facts


def shuffled(problems: Iterable[Problem], seed: int = 0) -> tuple[Problem, ...]:
    """In the order of a hash of their ids, on which a file's order has no bearing."""
    salt = f"{seed}:" if seed else ""
    return tuple(sorted(problems, key=lambda problem: stable_id(salt + problem.id)))


def split(problems: Iterable[Problem], held_out: int) -> dict[str, Any]:
    """Three disjoint pools."""
    ordered = shuffled(problems)
    return {
        "test": ordered[:held_out],
        "validation": ordered[held_out : 2 * held_out],
        "train": ordered[2 * held_out :],
    }


def split_by_level(levels: Iterable[Iterable[Problem]], held_out: int) -> dict[str, Any]:
    """Interleaved, so that the first n problems of a held-out pool cover the levels evenly."""
    splits = [split(level, held_out) for level in levels]
    return {
        pool: tuple(filter(None, chain.from_iterable(zip_longest(*(level[pool] for level in splits)))))
        for pool in POOLS
    }
