"""An episode is a list of turns. A single answer is an episode of one turn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem

Ids = tuple[int, ...]
FRESH, SEARCHED = "fresh", "searched"


class Row(NamedTuple):
    """One sequence. Of the tokens in `tail`, only those that are `scored` get a log-prob.

    With a `support` for each of those, that is its log-prob among so many tokens, as it was sampled.
    """

    prompt: Ids
    tail: Ids
    scored: tuple[bool, ...]
    support: tuple[int, ...] = ()


class Sample(NamedTuple):
    """Sampled ids, the stop token included. Log-probs are of the distribution that was drawn from.

    Under top-k, top-p or min-p, `support` counts the tokens that each was drawn among. Entropies are of the
    whole vocabulary. `top_ids` and `top_logprobs` hold the request's `top` likeliest tokens, position after
    position.
    """

    ids: Ids
    logprob: tuple[float, ...]
    entropy: tuple[float, ...]
    finished: bool
    top_ids: Ids = ()
    top_logprobs: tuple[float, ...] = ()
    speaker: str = ""
    version: int | None = None
    support: tuple[int, ...] = ()

    def first(self, count: int) -> "Sample":
        """Return its first `count` tokens, as a finished sample."""
        top = count * len(self.top_ids) // len(self.ids)
        cut = self.ids[:count], self.logprob[:count], self.entropy[:count]
        alternatives = self.top_ids[:top], self.top_logprobs[:top]
        return Sample(*cut, True, *alternatives, self.speaker, self.version, self.support[:count])

    def followed_by(self, more: "Sample") -> "Sample":
        if not self.ids:
            return more
        sampled = self.ids + more.ids, self.logprob + more.logprob, self.entropy + more.entropy
        return Sample(
            *sampled,
            more.finished,
            self.top_ids + more.top_ids,
            self.top_logprobs + more.top_logprobs,
            more.speaker,
            more.version,
            _joined_support(self.support, len(self.ids), more.support, len(more.ids)),
        )


def _joined_support(first: Ids, first_count: int, second: Ids, second_count: int) -> tuple[int, ...]:
    """Join two runs of tokens' supports, with 0 for those that were drawn from the whole vocabulary."""
    return (first or (0,) * first_count) + (second or (0,) * second_count) if first or second else ()


NOTHING = Sample((), (), (), False)


@dataclass(frozen=True)
class Turn:
    """What the model reads in training, and the ids that it wrote.

    `logprob`, `entropy`, `support` and the `top` fields are the sampler's. `speaker` names the model that
    wrote the turn, and `version` counts the steps that its weights had been trained for. Given text has none
    of these. `info` is for whatever a rollout passes to later stages: see `play.py` for an environment's.
    """

    context: Ids
    sampled: Ids
    logprob: tuple[float, ...] = ()
    entropy: tuple[float, ...] = ()
    info: Mapping[str, Any] = field(default_factory=dict)
    top_ids: Ids = ()
    top_logprobs: tuple[float, ...] = ()
    speaker: str = ""
    version: int | None = None
    support: tuple[int, ...] = ()

    @classmethod
    def of(cls, context: Ids, sample: Sample, **info: Any) -> Self:
        return cls(context, sample.ids, sample.logprob, sample.entropy, info, *sample[4:])


@dataclass(frozen=True, eq=False)
class Episode:
    """One attempt at a problem. `origin` is "fresh" only if the current policy made it unaided.

    `error` is what the checker or the environment raised. The episode then has no verdict.
    """

    problem: Problem
    group: int
    turns: tuple[Turn, ...]
    response: str
    correct: bool
    truncated: bool = False
    origin: str = FRESH
    error: str = ""

    def __len__(self) -> int:
        return sum(len(turn.sampled) for turn in self.turns)

    @property
    def was_played(self) -> bool:
        """Whether its turns were taken in an environment."""
        return "action" in self.turns[0].info

    @property
    def reply(self) -> str:
        """The model's last message. The `response` of a played episode is the whole exchange."""
        return str(self.turns[-1].info["action"]) if self.was_played else self.response

    @property
    def tool_calls(self) -> int:
        return sum(bool(turn.info.get("tool")) for turn in self.turns)

    @property
    def ids(self) -> list[int]:
        return [token for turn in self.turns for token in turn.sampled]

    def facts(self) -> dict[str, float]:
        """Return the numbers that a played episode adds to tables, the environment's last measures among
        them.
        """
        if not self.was_played:
            return {}
        counts = {
            "turns": len(self.turns),
            "tool_calls": self.tool_calls,
            "invalid_actions": sum(not turn.info["valid"] for turn in self.turns),
            "environment_errors": int(bool(self.error)),
        }
        return {name: value for turn in self.turns for name, value in turn.info["measures"].items()} | counts

    def to_keep(self) -> Self:
        """Return a copy without the alternatives at each token, which are most of its size and serve only
        views.
        """
        return replace(self, turns=tuple(replace(turn, top_ids=(), top_logprobs=()) for turn in self.turns))

    def rows(self, *, whole: bool = False) -> list[Row]:
        """Return the sequences to train on. A turn whose context extends the last sequence joins it.

        With `whole`, they are scored over the whole vocabulary, however they were sampled.
        """
        rows: list[Row] = []
        for turn in self.turns:
            support = () if whole else turn.support
            seen = rows[-1].prompt + rows[-1].tail if rows else None
            if seen is not None and turn.context[: len(seen)] == seen:
                row, observed = rows.pop(), turn.context[len(seen) :]
                scored = row.scored + (False,) * len(observed) + (True,) * len(turn.sampled)
                support = _joined_support(row.support, sum(row.scored), support, len(turn.sampled))
                rows.append(Row(row.prompt, row.tail + observed + turn.sampled, scored, support))
            else:
                rows.append(Row(turn.context, turn.sampled, (True,) * len(turn.sampled), support))
        return rows


def only_turn(episode: Episode, purpose: str) -> Turn:
    if len(episode.turns) != 1:
        raise WorkbenchError(f"{purpose} needs episodes of one turn, and this has {len(episode.turns)}.")
    return episode.turns[0]
