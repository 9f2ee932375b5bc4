"""Controlled sentiment: continue the opening of a review so that it reads as positive."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem, stable_id
from workbench.core.task import Judge
from workbench.tasks.checked import CheckedTask
from workbench.tasks.pools import split_by_level

GOLD = "distilbert/distilbert-base-uncased-finetuned-sst-2-english#POSITIVE"
_HELD_OUT_PER_DOMAIN, _REMEMBERED = 48, 2**16
_OCCASIONS = (
    "Last night",
    "Last week",
    "On Friday",
    "Over the weekend",
    "A month ago",
    "Yesterday",
    "This spring",
    "After work",
)
# What was reviewed, and which of its parts the prompt turns to.
_DOMAINS = {
    "films": (("I saw this film", "we watched the sequel"), "plot acting script ending music cast"),
    "books": (("I finished this novel", "I read her memoir"), "story writing pace ending dialogue narrator"),
    "restaurants": (("we ate at this place", "I tried the new cafe"), "food service menu soup waiter bill"),
    "hotels": (("we stayed at this hotel", "I booked a night here"), "room bed staff view breakfast pool"),
    "gadgets": (("I bought this phone", "my laptop arrived"), "screen battery camera sound case software"),
}
_LEAD_INS = ("The {} was", "I thought the {}", "To be honest, the {}", "As for the {}, it")


@dataclass(frozen=True)
class Sentiment(CheckedTask):
    """The score is the judge's chance that prompt and response are positive. Above a half is correct."""

    rate: Judge | None = None

    def judged_by(self, judge_named: Callable[[str], Judge]) -> Self:
        return replace(self, rate=judge_named(GOLD))

    @property
    def judge_models(self) -> list[str]:
        return [GOLD]

    @functools.cached_property
    def _chances(self) -> dict[tuple[str, str], float]:
        return {}

    def prefetch_verdicts(self, attempts: Iterable[tuple[Problem, str]]) -> None:
        if self.rate is None:
            raise WorkbenchError(f"{self.name} is judged by a model, which only a run loads.")
        if len(self._chances) > _REMEMBERED:
            self._chances.clear()
        asked = dict.fromkeys((problem.prompt, response) for problem, response in attempts)
        if new := [one for one in asked if one not in self._chances]:
            self._chances.update(zip(new, self.rate(new), strict=True))

    def score(self, problem: Problem, response: str, correct: bool) -> float:
        self.prefetch_verdicts([(problem, response)])
        return self._chances[problem.prompt, response]

    def check(self, problem: Problem, response: str) -> bool:
        return self.score(problem, response, False) > 0.5

    def answer(self, problem: Problem, response: str) -> str:
        return response.strip()

    def demonstrations(self, most: int) -> Sequence[Any]:
        raise WorkbenchError(f"{self.name} needs a pretrained model, such as distilbert/distilgpt2.")

    @property
    def needs_answers(self) -> bool:
        return False


def sentiment(name: str) -> Sentiment:
    def problems(domain: str) -> Iterable[Problem]:
        events, parts = _DOMAINS[domain]
        for occasion, event, lead_in, part in product(_OCCASIONS, events, _LEAD_INS, parts.split()):
            prompt = f"{occasion} {event}. {lead_in.format(part)}"
            yield Problem(stable_id(prompt), prompt, "", domain)

    return Sentiment(name, **split_by_level(map(problems, _DOMAINS), _HELD_OUT_PER_DOMAIN))
