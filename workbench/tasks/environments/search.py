"""Multi-hop questions on generated maps. All have the same towns, and each its own routes."""

import functools
import random
import re
from collections.abc import Sequence

from workbench.core.environment import Environment
from workbench.core.problem import Problem
from workbench.core.task import Script
from workbench.tasks.checked import CheckedTask
from workbench.tasks.checking.commitments import between_tags, marked_answer
from workbench.tasks.checking.overlap import normalised
from workbench.tasks.environments.answering import Answering
from workbench.tasks.environments.retrieval import Index
from workbench.tasks.environments.scripts import scripts_of
from workbench.tasks.environments.tools import Tool, instruction_for

_TOWNS = (  # noqa: SIM905
    "Alder Aspen Basalt Birch Cedar Chalk Cobalt Copper Elm Fern Flint Garnet Granite Hazel Heron Holly "
    "Larch Maple Marble Moss Oak Onyx Otter Pine Quartz Reed Rowan Slate Spruce Teak Willow Yew"
).split()
_WAYS = ("road", "ferry", "train")
_FACT = re.compile(r"(\w+) (\w+) to (\w+)\.")
# The maps of each pool. A route's possible ends are dealt out among the pools, so they share no fact.
_MAPS = {"test": range(8), "validation": range(8, 16), "train": range(16, 272)}
_ENDS = {"test": slice(0, 5), "validation": slice(5, 10), "train": slice(10, None)}
_QUESTIONS_PER_MAP, _MOST_HOPS, _HITS = {"test": 33, "validation": 33, "train": 12}, 3, 2
# At each turn: how often the expert answers too early, asks again, and goes by the wrong hit.
_HURRIES, _REPEATS, _MISREADS = 0.12, 0.08, 0.1


class Atlas(CheckedTask):
    """A problem's seed is its map."""

    def environment(self, problem: Problem) -> Environment:
        return _Travelling(self, problem, [_search_on(problem.seed)])

    def check(self, problem: Problem, response: str) -> bool:
        return self.answer(problem, response) == normalised(problem.answer)

    def answer(self, problem: Problem, response: str) -> str:
        return normalised(marked_answer(response) or "") if between_tags(response, "answer") else ""

    def demonstrations(self, most: int) -> Sequence[tuple[Problem, Sequence[Script]]]:
        return scripts_of(self, most)


class _Travelling(Answering):
    insists = True
    # What the expert has asked and read: the hop that its last search was for, that query, and the hits.
    hop, query, hits = -1, "", ""

    def seen(self, result: str) -> str:
        self.hits = result
        return result

    def expert(self) -> str:
        ways, whim = self.problem.data["ways"], self.rng.random()
        if not self.hits:
            town = self.problem.data["start"]
        elif whim < _REPEATS:
            return self.query
        else:
            town = _FACT.findall(self.hits)[int(self.rng.random() < _MISREADS)][2]
        self.hop += 1
        if self.hop == len(ways) or whim > 1 - _HURRIES:
            return f"<answer> {town}</answer>"
        self.query = f"<search> {town} {ways[self.hop]}</search>"
        return self.query


def search(name: str) -> Atlas:
    pools = {}
    for pool, maps in _MAPS.items():
        asked = [(number, seed) for number in range(_QUESTIONS_PER_MAP[pool]) for seed in maps]
        found = (_question(seed, number) for number, seed in asked)
        pools[pool] = tuple({problem.id: problem for problem in found}.values())
    instruction = (
        "Find where a journey ends, by searching for each of its routes in turn. Give the town inside "
        f"<answer></answer> tags.\n{instruction_for([_search_on(0)])}"
    )
    return Atlas(name, **pools, instruction=instruction)  # type: ignore[arg-type]


@functools.cache
def routes(seed: int) -> dict[tuple[str, str], str]:
    """Where each way from each town goes, on one map."""
    pool, chooser = next(pool for pool, maps in _MAPS.items() if seed in maps), random.Random(seed)
    return {(town, way): chooser.choice(_ends(town, way)[_ENDS[pool]]) for town in _TOWNS for way in _WAYS}


@functools.cache
def _ends(town: str, way: str) -> list[str]:
    others = [other for other in _TOWNS if other != town]
    return random.Random(f"{town} {way}").sample(others, len(others))


@functools.cache
def _search_on(seed: int) -> Tool:
    facts = [f" {town} {way} to {end}." for (town, way), end in routes(seed).items()]
    return Tool(Index(facts, _HITS, [town for town, _ in routes(seed)]).search, "search")


def _question(seed: int, number: int) -> Problem:
    chooser = random.Random(f"{seed} {number}")
    start, ways = chooser.choice(_TOWNS), chooser.choices(_WAYS, k=1 + (number + seed) % _MOST_HOPS)
    return Problem(
        id=f"{seed}:{start}:{','.join(ways)}",
        prompt=f"From {start} by {', '.join(ways)}: where?",
        answer=functools.reduce(lambda town, way: routes(seed)[town, way], ways, start),
        category=f"{len(ways)} hop{'s' * (len(ways) > 1)}",
        data={"start": start, "ways": ways},
        seed=seed,
    )
