"""Episodes in environments. They advance together, a turn at a time, and sampled ids are only appended to."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Self

import numpy as np

from workbench.errors import WorkbenchError
from workbench.models.reader import Ids
from workbench.models.sampling import Request, Sample
from workbench.privacy import survived
from workbench.tasks.environments.answering import environment_of
from workbench.tasks.environments.deadline import within
from workbench.tasks.environments.environment import Environment, MisshapenError, Outcome, begin, stepped
from workbench.tasks.task import Problem
from workbench.training.episode import FRESH, Episode, Turn

if TYPE_CHECKING:
    from workbench.training.context import Context

_TOO_LONG = Outcome("Your reply was too long.", valid=False)


@dataclass(eq=False)
class Play:
    """An episode under way. The model next reads `stem` and then `observation`, or with no stem a prompt."""

    problem: Problem
    group: int
    environment: Environment
    # For sampling. Each play has its own, so that it does not matter which others it is batched with.
    rng: np.random.Generator
    observation: str
    stem: Ids = ()
    turns: tuple[Turn, ...] = ()
    actions: int = 0
    over: bool = False
    truncated: bool = False
    correct: bool = False
    error: str = ""

    def fork(self) -> Self:
        """A copy that goes on with other random numbers. It raises what the environment's `clone` does."""
        twin = copy.copy(self)
        twin.environment, twin.rng = self.environment.clone(), self.rng.spawn(1)[0]
        return twin

    def stop(self) -> None:
        """A budget has run out."""
        self.over = self.truncated = True

    def episode(self, origin: str) -> Episode:
        texts = [text for turn in self.turns for text in (turn.info["action"], turn.info["observation"])]
        response = "\n".join(filter(None, texts[:-1]))
        return Episode(
            self.problem, self.group, self.turns, response, self.correct, self.truncated, origin, self.error
        )


# One turn for the plays of some groups. It may add plays to a group, or replace them.
Round = Callable[["Player", list[list[Play]]], None]


def running(groups: Sequence[Sequence[Play]]) -> list[Play]:
    return [play for group in groups for play in group if not play.over]


def one_turn_each(player: "Player", groups: list[list[Play]]) -> None:
    for play, turn in player.speak(running(groups)):
        player.act(play, turn)


class Player:
    """For training, unless it is given the generator of an evaluation."""

    def __init__(
        self,
        context: "Context",
        *,
        temperature: float | None = None,
        held_out: np.random.Generator | None = None,
    ) -> None:
        self.context, self._trains, settings = context, held_out is None, context.settings
        self._rng = context.rng if held_out is None else held_out
        if self._trains:
            self._shape = temperature or settings.temperature, settings.top_p, settings.top_tokens
        else:
            self._shape = settings.eval_temperature, settings.eval_top_p, 0
        self._budget = settings.max_new_tokens if self._trains else settings.eval_token_limit
        # The most tokens that a sequence may hold.
        self.capacity = min(
            settings.max_context_tokens or math.inf, context.policy.network.positions or math.inf
        )

    def play(
        self,
        problems: Sequence[Problem],
        samples: int,
        *,
        each_round: Round = one_turn_each,
        environments: Sequence[Environment | None] = (),
        origin: str = FRESH,
    ) -> list[Episode]:
        """A group per problem, which starts from one seed. Groups go in waves, which bounds the cache."""
        context, episodes = self.context, list[Episode]()
        at_once = max(1, context.settings.sample_batch_size // samples)
        starts = list(zip(problems, environments or [None] * len(problems), strict=True))
        for first in range(0, len(starts), at_once):
            groups = [self._group(*start, samples) for start in starts[first : first + at_once]]
            with context.stopwatch.phase("sample"), context.sampling(lagged=self._trains):
                while running(groups):
                    each_round(self, groups)
            episodes += [play.episode(origin) for group in groups for play in group]
        return episodes

    def _group(self, problem: Problem, given: Environment | None, samples: int) -> list[Play]:
        environment = given or environment_of(self.context.task, problem)
        prompt = begin(environment, problem.seed or 0)
        group = self.context.new_group() if self._trains else 0
        rng = np.random.default_rng(self._rng.integers(2**63))
        problem = problem if prompt == problem.prompt else replace(problem, prompt=prompt)
        start = Play(problem, group, environment, rng, prompt)
        return [start.fork() for _ in range(samples)]

    def context_of(self, play: Play) -> Ids:
        if not play.stem:
            return self.context.prompt_ids(replace(play.problem, prompt=play.observation))
        text, most = self.context.policy.text, self.context.settings.max_observation_tokens
        return play.stem + text.observation_ids(
            play.observation, ended=play.stem[-1] in text.stop_ids, most=most
        )

    def speak(self, plays: Sequence[Play]) -> list[tuple[Play, Turn]]:
        """Each play's next turn, not yet taken. One with no room left is stopped."""
        context, text, asked = self.context, self.context.policy.text, []
        for play in plays:
            ids, left = self.context_of(play), self._budget - sum(len(turn.sampled) for turn in play.turns)
            if (
                room := int(min(left, context.settings.max_turn_tokens or left, self.capacity - len(ids)))
            ) > 0:
                asked.append((play, ids, room))
            elif play.turns:
                play.stop()
            else:
                raise WorkbenchError(
                    f"A prompt of {len(ids)} tokens leaves no room. Raise max_context_tokens."
                )
        draws = np.zeros((len(asked), max((room for *_, room in asked), default=0)), np.float32)
        for row, (play, _, room) in zip(draws, asked, strict=True):
            row[:room] = play.rng.random(room, np.float32)
        prompts, rooms = [ids for _, ids, _ in asked], [room for *_, room in asked]
        samples = context.policy.sample(Request(prompts, draws, sorted(text.stop_ids), *self._shape, rooms))
        spoken = []
        for (play, ids, _), whole in zip(asked, samples, strict=True):
            one = self._up_to_a_stop(whole, play.environment.stops)
            blank = {"observation": "", "reward": 0.0, "valid": one.finished, "tool": "", "measures": {}}
            spoken.append((play, Turn.of(ids, one, action=text.response(one.ids), **blank)))
            if self._trains:
                context.count(ids, one, self._shape[0], generated=len(whole.ids))
        return spoken

    def act(self, play: Play, turn: Turn) -> None:
        """Give the turn to the environment. If that raises or hangs, only this episode is lost."""
        settings, facts = self.context.settings, dict(turn.info)
        heard = turn.info["valid"] or (self._trains and settings.judges_truncated)
        try:
            outcome = within(settings.turn_seconds, functools.partial(_step, play, facts, heard))
        except MisshapenError:
            raise
        except (Exception, SystemExit) as error:
            outcome = Outcome("", ended=True, success=False)
            play.error = survived(error, "A tool or the environment")
        facts |= {
            name: getattr(outcome, name) for name in ("observation", "reward", "valid", "tool", "measures")
        }
        play.turns += (replace(turn, info=facts),)
        play.stem, play.observation, play.actions = (
            turn.context + turn.sampled,
            outcome.observation,
            play.actions + 1,
        )
        if outcome.ended:
            earned = sum(one.info["reward"] for one in play.turns)
            play.over, play.correct = True, earned > 0 if outcome.success is None else outcome.success
        elif play.actions == settings.max_turns:
            play.stop()

    def _up_to_a_stop(self, one: Sample, stops: Sequence[str]) -> Sample:
        """A model may run on past a tool call, and invent its result."""
        text = self.context.policy.text
        if not stops or not any(stop in text.response(one.ids) for stop in stops):
            return one
        pieces = text.pieces(one.ids)
        written = "".join(pieces)
        end = min(
            (written.index(stop) + len(stop) for stop in stops if stop in written), default=len(written)
        )
        count = 1 + sum(length < end for length in accumulate(map(len, pieces)))
        if one.finished and count >= len(one.ids) - 1:
            return one
        top = count * self._shape[2]
        return Sample(
            one.ids[:count],
            one.logprob[:count],
            one.entropy[:count],
            True,
            one.top_ids[:top],
            one.top_logprobs[:top],
        )


def _step(play: Play, facts: dict[str, str], heard: bool) -> Outcome:
    environment = play.environment
    state = environment.state_key()
    facts["state"] = play.observation if state is None else str(state)
    facts["picture"] = str(environment.render() or "")
    outcome = stepped(environment, facts["action"]) if heard else _TOO_LONG
    facts["next_picture"] = str(environment.render() or "")
    return outcome
