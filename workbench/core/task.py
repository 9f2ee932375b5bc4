"""A task holds problems in three pools, and judges responses to them."""

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from workbench.core.chats import History
from workbench.core.environment import Environment
from workbench.core.errors import WorkbenchError
from workbench.core.files import digest_files, in_bulk
from workbench.core.privacy import survived
from workbench.core.problem import Problem

# A response, or else actions with the observations between them.
Script = str | tuple[str, ...]
# Gives a number to each prompt with its response.
Judge = Callable[[Sequence[tuple[str, str]]], list[float]]
POOLS = ("train", "validation", "test")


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
        raise NotImplementedError

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        """Return the task's own reward, which may give partial credit. NaN where it cannot judge."""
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
        """Return the task with its classifiers at hand. Tasks load no model themselves."""
        return self

    def check_machine(self) -> None:
        """Refuse if responses cannot be judged on this machine."""

    def prefetch_verdicts(self, attempts: Iterable[tuple[Problem, str]]) -> None:
        """Judge these responses ahead of `check`, where that is faster all at once."""

    def judge(self, problem: Problem, response: str) -> tuple[bool, str]:
        """Return the verdict, and the error if `check` raised one. One odd response must not end a run."""
        try:
            return self.check(problem, response), ""
        except Exception as error:
            return False, survived(error, "The checker")

    def answer(self, problem: Problem, response: str) -> str:
        """Extract the response's answer, spelt alike where two agree, for a vote.

        It is empty if there is none.
        """
        raise NotImplementedError

    def measures(self, responses: Sequence[str | None], instructions: str) -> dict[str, list[float]]:
        """Return further columns of an evaluation. A response that was cut off is None."""
        return {}

    def solutions(self, problem: Problem) -> list[str]:
        """Return every worked solution that the task knows."""
        return [problem.solution or f"Answer: {problem.answer}"] * bool(problem.solution or problem.answer)

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        """Return the responses that a built-in model imitates before it is trained."""
        return [(problem, self.solutions(problem) or ["Answer: "]) for problem in self.train[:most]]

    def environment(self, problem: Problem) -> Environment | None:
        """Make a new environment in which to play the problem, if that takes more than one answer."""
        return None

    def as_environment(self, problem: Problem) -> Environment:
        """Return the problem's environment, or else one that takes a single answer."""
        raise NotImplementedError

    @functools.cached_property
    def interactive(self) -> bool:
        return type(self).environment is not Task.environment

    def require_single_turns(self, purpose: str) -> None:
        if self.interactive:
            raise WorkbenchError(f"{purpose} needs a single-turn task, and {self.name} takes several.")

    def history(self, problem: Problem) -> History:
        """Return the messages that the model reads before the prompt."""
        return problem.history or ()

    def steps(self, response: str) -> list[tuple[int, int]]:
        """Return each step's character span: one per line that is not blank, with the breaks after it."""
        return [match.span() for match in re.finditer(r"\s*\S[^\n]*\s*", response)]

    def check_steps(self, problem: Problem, response: str) -> list[bool]:
        """Tell, for each of `steps(response)`, whether it is right and can still lead to the answer."""
        raise NotImplementedError

    @property
    def checks_steps(self) -> bool:
        return type(self).check_steps is not Task.check_steps

    def critique(self, problem: Problem, response: str) -> str:
        """Say what is wrong with a wrong response, or nothing if the task cannot tell."""
        return ""

    def variants(self, problem: Problem) -> list[Problem]:
        """Return problems that are one step easier, worded as the task's own are."""
        return [self.worded(easier) for easier in self.easier(problem)]

    def easier(self, problem: Problem) -> list[Problem]:
        return list(problem.variants)

    def worded(self, problem: Problem) -> Problem:
        return self.templated(problem) if self.templated else problem

    @property
    def needs_answers(self) -> bool:
        """False if `check` can judge a response to a question that nobody has answered."""
        return True

    def held_out(self, pool: str, count: int) -> list[Problem]:
        """Return a pool's first `count` problems of each source."""
        seen, chosen = Counter[str](), []
        for problem in getattr(self, pool):
            seen[problem.source] += 1
            if seen[problem.source] <= count:
                chosen.append(problem)
        return chosen

    @functools.cached_property
    def columns(self) -> list[str]:
        """The keys that any problem's `data` has."""
        return list(
            dict.fromkeys(key for pool in POOLS for problem in getattr(self, pool) for key in problem.data)
        )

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
    """List what identifies a problem.

    Without choices or aliases it is as in format 1, whose runs so still compare.
    """
    *facts, choices, aliases, _ = vars(problem).values()
    return [*facts, choices, aliases] if choices or aliases else facts
