"""Ways of answering, tried on held-out problems beside a majority vote that gets as many tokens."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from workbench.components.search.choice import majority, vote
from workbench.components.search.grower import Grower
from workbench.components.search.tree import Node, Tree
from workbench.components.search.work import Work, together
from workbench.core.episode import Episode, Turn
from workbench.core.errors import WorkbenchError
from workbench.core.hooks import Tables
from workbench.core.problem import Problem
from workbench.core.progress import bar
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.models.builtin.blend import Steer
from workbench.models.model import Blended
from workbench.training.context import Context
from workbench.training.evaluation import evaluation_table, with_rewards

# Given a name and a way to make some tables: those tables, which may have been kept from an earlier try.
Tick = Callable[[], object]
Keep = Callable[[str, Callable[[], Tables]], Tables]
MAJORITY = "majority vote"
_TREES_AT_ONCE, _PROBLEMS_WITH_TREES = 128, 16


@dataclass(frozen=True, eq=False)
class Strategy:
    """`answer` grows a tree and returns an ending. `size` is whatever tells namesakes apart."""

    name: str
    size: float
    answer: Callable[[Tree], Work[Node]]
    # Made when its turn comes, since one may hold a cache.
    make_steer: Callable[[], Steer] | None = None


def ladder(most: int) -> list[int]:
    """List the powers of two below `most`, and then `most`."""
    return [*(2**power for power in range((most - 1).bit_length())), most]


def at_sizes(name: str, search: Callable[[Tree, int], Work[Node]], sizes: Sequence[int]) -> list[Strategy]:
    def of(size: int) -> Strategy:
        return Strategy(name, size, lambda tree: search(tree, size))

    return list(map(of, sizes))


def check_searchable(settings: Settings, task: Task) -> None:
    if task.interactive:
        raise WorkbenchError(f"A search needs a single-turn task, and {task.name} takes several.")
    if not settings.eval_temperature:
        raise WorkbenchError("At eval_temperature 0 every sample is the same, so there is nothing to search.")


def evaluate_search(
    context: Context,
    strategies: Sequence[Strategy],
    own: tuple[str, float],
    keep: Keep = lambda name, make: make(),
) -> Tables:
    """Make the `evaluations` of the strategy with the `own` name and size, the `results` of all, and some
    `trees`.

    The first strategy is the one that the others are to improve on. A sample is one attempt at a search.
    """
    settings, has_votes = context.settings, any(strategy.name == MAJORITY for strategy in strategies)
    votes = [] if has_votes else at_sizes(MAJORITY, majority, (1, 2, 4))
    problems = context.task.held_out(settings.eval_split, settings.eval_problems)
    (ours,), parts = (strategy for strategy in strategies if (strategy.name, strategy.size) == own), []
    measured = [*strategies, *votes]
    for first, some, tick in in_parts(context, problems, len(measured), "Searching"):
        shown = max(_PROBLEMS_WITH_TREES - first, 0)
        parts.append(
            keep(f"{first}", functools.partial(_evaluate, context, some, measured, ours, shown, tick))
        )
    return {
        name: pd.concat([part[name] for part in parts if len(part[name])], ignore_index=True)
        for name in parts[0]
    }


def in_parts(
    context: Context, problems: Sequence[Problem], strategies: int, label: str
) -> Iterator[tuple[int, Sequence[Problem], Tick]]:
    """Yield so few problems at a time that their trees fit in memory, each time with what to call after a
    strategy.
    """
    count = max(1, _TREES_AT_ONCE // context.settings.eval_samples)
    with bar(label, len(problems) * strategies, unit="search", show=context.settings.progress) as shown:
        for first in range(0, len(problems), count):
            yield first, (some := problems[first : first + count]), functools.partial(shown.update, len(some))
            # A part that was kept from before has not ticked.
            shown.update((first + len(some)) * strategies - shown.n)


class Attempts:
    """`eval_samples` tries at each problem. Only this class sees gold answers, and only after a choice."""

    def __init__(self, context: Context, problems: Sequence[Problem]) -> None:
        self._context, self._grower = context, Grower(context, held_out=True)
        self.problems = [problem for problem in problems for _ in range(context.settings.eval_samples)]
        self._labelled, self._judge = (
            {problem.id: problem for problem in problems},
            functools.cache(context.task.judge),
        )

    def run(self, search: Callable[[Tree], Work[Any]], steer: Steer | None = None) -> list[Any]:
        policy, count = self._context.models.policy, self._context.settings.eval_samples
        trees = [self._grower.tree(problem, place % count) for place, problem in enumerate(self.problems)]
        self._grower.model = Blended(policy.name, [(policy, 1)], steer) if steer else policy
        with self._grower.model.session():
            found = together([search(tree) for tree in trees])
        self._context.task.prefetch_verdicts(
            (problem, node.text)
            for problem, tree in zip(self.problems, trees, strict=True)
            for node in tree.endings
        )
        return found

    @property
    def generated_tokens(self) -> int:
        """Count the tokens that were really sampled, which are fewer than the searches were charged for."""
        return self._grower.generated_tokens

    def verdict(self, node: Node) -> tuple[bool, str]:
        """Judge the node's response. An unfinished one is wrong."""
        problem = self._labelled[node.tree.problem.id]
        return self._judge(problem, node.text) if node.written.finished else (False, "")

    def is_right(self, node: Node) -> bool:
        return self.verdict(node)[0]

    def episode(self, node: Node) -> Episode:
        (correct, error), problem = self.verdict(node), self._labelled[node.tree.problem.id]
        turns = (Turn.of(node.prompt, node.written),)
        return Episode(problem, 0, turns, node.text, correct, not node.written.finished, error=error)

    def table(self, strategy: Strategy, chosen: Sequence[Node]) -> pd.DataFrame:
        return pd.DataFrame(
            {"problem_id": problem.id, "category": problem.category, "strategy": strategy.name}
            | {"size": float(strategy.size), "accuracy": float(self.is_right(node))}
            | {"spent_tokens": float(node.tree.tokens), "scorer_calls": float(node.tree.scorer_calls)}
            | {name: float(value) for name, value in node.tree.notes.items()}
            for problem, node in zip(self.problems, chosen, strict=True)
        )

    def trees(self, strategy: Strategy, chosen: Sequence[Node]) -> list[dict[str, Any]]:
        name, labelled = f"{strategy.name}, {strategy.size:g}", self._labelled
        return [
            row
            for node in chosen
            for row in node.tree.rows(name, labelled[node.tree.problem.id], [node], self.is_right)
        ]

    def at_equal_cost(self, spent: Sequence[float]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return what each attempt gets from plain samples of each mean cost in tokens, by a vote and at
        best.

        k is the same for all, and costs as much. Between whole numbers it is interpolated.
        """
        count, cost = 1, np.zeros(1)
        while cost[-1] < max(spent):
            count = math.ceil(count * max(spent) / cost[-1]) if cost[-1] else count
            drawn: list[list[Node]] = self.run(functools.partial(Tree.sample, count=count))
            cost = np.cumsum([[len(node.step.ids) for node in own] for own in drawn], 1).mean(0)
        voted = [[self.is_right(vote(own[: k + 1])) for k in range(count)] for own in drawn]
        reached = np.maximum.accumulate([list(map(self.is_right, own)) for own in drawn], 1)
        weights = np.array([np.interp(spent, cost, unit) for unit in np.eye(count)]).T
        return [(np.array(voted) @ own, reached @ own) for own in weights]


def _log_ratios(context: Context, steered: list[Episode]) -> list[float]:
    """Return log π_steered/π of each response, whose mean is the KL."""
    plain = context.models.policy.logprobs(
        [episode.rows() for episode in steered], temperature=context.settings.eval_temperature
    )
    parts = zip(steered, plain.split(list(map(len, steered))), strict=True)
    return [sum(episode.turns[0].logprob) - float(own.sum()) for episode, own in parts]


def _evaluate(
    context: Context,
    problems: Sequence[Problem],
    strategies: list[Strategy],
    own: Strategy,
    shown: int,
    tick: Tick,
) -> Tables:
    """Run every strategy.

    The first `shown` problems keep a tree of `own`, and of each other one at its last size.
    """
    attempts, tables = Attempts(context, problems), dict[Strategy, pd.DataFrame]()
    trees: dict[str, list[dict[str, Any]]] = {own.name: []}
    for strategy in strategies:
        chosen: list[Node] = attempts.run(
            strategy.answer, strategy.make_steer() if strategy.make_steer else None
        )
        tables[strategy], answers = attempts.table(strategy, chosen), list(map(attempts.episode, chosen))
        if strategy.make_steer:
            tables[strategy]["kl"] = _log_ratios(context, answers)
        if strategy is own:
            episodes = answers
        if strategy is own or strategy.name != own.name:
            trees[strategy.name] = attempts.trees(strategy, chosen[:: context.settings.eval_samples][:shown])
        tick()
    plain = attempts.at_equal_cost([table.spent_tokens.mean() for table in tables.values()])
    for (strategy, table), (voted, reached) in zip(tables.items(), plain, strict=True):
        gain = table.accuracy - tables[strategies[0]].accuracy
        table["vote"], table["ceiling"], table["own"] = voted, reached, strategy is own
        table["mended"], table["spoilt"] = gain.clip(lower=0), gain.clip(upper=0).abs()
    ours, keys = tables[own], ["strategy", "size", "own", "problem_id", "category"]
    evaluations = evaluation_table(context, episodes).assign(
        kl=ours.get("kl", math.nan),
        spent_tokens=ours.spent_tokens,
        scorer_calls=ours.scorer_calls,
        vote_gap=ours.accuracy - ours.vote,
        search_gain=ours.mended - ours.spoilt,
    )
    results = pd.concat(tables.values()).groupby(keys, sort=False).mean().reset_index()
    return {
        "evaluations": with_rewards(context, evaluations, episodes),
        "results": results.assign(step=context.step),
        "trees": pd.DataFrame(chain.from_iterable(trees.values())).assign(step=context.step),
    }
