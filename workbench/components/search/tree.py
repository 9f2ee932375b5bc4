"""The tree that every search grows. It holds no gold answer, and counts all that is spent on it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench.components.search.work import Work, ask
from workbench.core.episode import NOTHING, Ids, Sample
from workbench.core.problem import Problem
from workbench.training.context import Context

# Gives each node's response so far a number per step, or one for the whole.
Scorer = Callable[[list["Node"]], Sequence[Sequence[float]]]


class Grows(Protocol):
    """What a tree asks of the grower that samples its steps."""

    context: Context
    limit: int
    text: Callable[[Ids], str]
    answer: Callable[[Problem, str], str]

    def __call__(self, draws: list[Any]) -> list[Sample]: ...
    def has_ended(self, written: Sample) -> bool: ...
    def prompt_with(self, problem: Problem, told: str) -> Ids | None: ...


@dataclass(eq=False, slots=True)
class Node:
    """A `step` after its parent's. `written` is the response so far, and `text` its text.

    A node without a step begins a response to its `prompt`. It is the root, or else it was `told` more.
    `key` decides the random numbers of its children. `value` and `visits` are the backup rule's.
    """

    tree: "Tree"
    key: int
    prompt: Ids
    parent: "Node | None" = None
    step: Sample = NOTHING
    written: Sample = NOTHING
    text: str = ""
    told: str = ""
    ended: bool = False
    children: list["Node"] = field(default_factory=list)
    # How often it was sampled, and how many steps and whole continuations were sampled from it.
    times_drawn: int = 0
    draws: list[int] = field(default_factory=lambda: [0, 0])
    scores: Sequence[float] | None = None
    value: float = math.nan
    visits: int = 0

    @property
    def score(self) -> float:
        """The scorer's value for the node's last step."""
        return self.scores[-1] if self.scores else math.nan

    @property
    def answer(self) -> str:
        """The answer that the response commits to.

        It is empty where there is none, as when it was cut off.
        """
        return self.tree.grower.answer(self.tree.problem, self.text) if self.written.finished else ""

    @property
    def is_exhausted(self) -> bool:
        """Whether every path through it has ended."""
        return self.ended or (bool(self.children) and all(child.is_exhausted for child in self.children))

    def lineage(self) -> Iterator["Node"]:
        """Yield this node, then each ancestor."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent


class Tree:
    """Siblings with the same tokens are one node, and each draw is paid for. `notes` become columns."""

    def __init__(self, grower: Grows, problem: Problem, key: int) -> None:
        self.grower, self.problem = grower, problem.unlabelled()
        self.root = Node(self, key, grower.context.rollouts.prompt_ids(self.problem))
        self.nodes, self.samples = [self.root], list[Node]()
        self.tokens = self.scorer_calls = 0
        self.notes: dict[str, float] = {}
        self._by_key: dict[int, Node] = {}

    @property
    def endings(self) -> list[Node]:
        return [node for node in self.nodes if node.ended]

    def grow(
        self, parents: Sequence[Node], count: int, *, whole: bool = False, greedy: bool = False
    ) -> Work[list[Node]]:
        """Draw `count` children of each parent, of one step or of the `whole` rest. A node may repeat."""
        draws = []
        for parent in parents:
            for _ in range(count):
                draws.append((parent, 0 if greedy else parent.draws[whole], whole, greedy))
                parent.draws[whole] += not greedy
        steps = yield from ask(self.grower, draws)
        return [self.add(draw[0], step) for draw, step in zip(draws, steps, strict=True)]

    def sample(self, count: int) -> Work[list[Node]]:
        """Give the first `count` whole responses. Every search of one attempt gets the same ones."""
        self.samples += yield from self.grow([self.root], count - len(self.samples), whole=True)
        return self.samples[:count]

    def add(self, parent: Node, step: Sample) -> Node:
        self.tokens += len(step.ids)
        if (key := hash((parent.key, step.ids))) not in self._by_key:
            written = parent.written.followed_by(step)
            text, ended = self.grower.text(written.ids), self.grower.has_ended(written)
            self._adopt(Node(self, key, parent.prompt, parent, step, written, text, ended=ended))
        self._by_key[key].times_drawn += 1
        return self._by_key[key]

    def restart(self, parent: Node, told: str) -> Node:
        """Sample a new response to the question followed by `told`, or to the question alone where that is
        too long.
        """
        prompt = self.grower.prompt_with(self.problem, told)
        self.notes["too_long"] = max(self.notes.get("too_long", 0), prompt is None)
        if (key := hash((parent.key, -1, prompt or ()))) not in self._by_key:
            self._adopt(Node(self, key, prompt or self.root.prompt, parent, told=told if prompt else ""))
        return self._by_key[key]

    @contextmanager
    def aside(self, leaf: Node) -> Iterator[None]:
        """Charge for whatever is grown from `leaf` meanwhile, and then take it out of the tree."""
        count = len(self.nodes)
        yield
        for node in self.nodes[count:]:
            del self._by_key[node.key]
        del self.nodes[count:], leaf.children[:]

    def score(self, nodes: Sequence[Node], scorer: Scorer) -> Work[None]:
        """Call the scorer for each node that has no `scores` yet."""
        new = [node for node in dict.fromkeys(nodes) if node.scores is None]
        self.scorer_calls += len(new)
        for node, scores in zip(new, (yield from ask(scorer, new)), strict=True):
            node.scores = scores

    def rows(
        self, search: str, labelled: Problem, chosen: Sequence[Node], is_right: Callable[[Node], bool]
    ) -> list[dict[str, Any]]:
        """Describe each node of the finished search, as a row of the run's tables."""
        facts = {
            "search": search,
            "problem_id": labelled.id,
            "prompt": labelled.prompt,
            "gold": labelled.answer,
        }
        spent = {"spent_tokens": self.tokens, "scorer_calls": self.scorer_calls}
        places = {node: place for place, node in enumerate(self.nodes)}
        on_a_path = {node for end in chosen for node in end.lineage()}
        return [
            {
                **facts,
                **spent,
                "node": places[node],
                "parent": places[node.parent] if node.parent else -1,
                "text": node.text[len(node.parent.text) :] if node.parent and node.step.ids else node.told,
                "length": len(node.step.ids),
                "times_drawn": node.times_drawn,
                "visits": node.visits,
                "score": float(node.score),
                "value": float(node.value),
                "ended": node.ended,
                "correct": node.ended and is_right(node),
                "chosen": node in on_a_path,
            }
            for node in self.nodes
        ]

    def _adopt(self, node: Node) -> None:
        assert node.parent is not None
        node.parent.children.append(node)
        self.nodes.append(node)
        self._by_key[node.key] = node
