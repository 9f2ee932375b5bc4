"""Episodes in environments. They advance together, a turn at a time, and sampled ids are only appended to."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from workbench.core.environment import Environment, MisshapenError, Outcome, begin, stepped
from workbench.core.episode import FRESH, Episode, Ids, Sample, Turn
from workbench.core.errors import WorkbenchError
from workbench.core.privacy import survived
from workbench.core.problem import Problem
from workbench.models.protocols import Sampler
from workbench.models.text import Text
from workbench.rollout.deadline import within
from workbench.rollout.generate import Rollouts, Sampling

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
        """Return a copy that goes on with other random numbers.

        It raises what the environment's `clone` does.
        """
        twin = copy.copy(self)
        twin.environment, twin.rng = self.environment.clone(), self.rng.spawn(1)[0]
        return twin

    def stop(self) -> None:
        """End the episode as truncated, because a budget has run out."""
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
    """It plays for training, unless it is given the random numbers of a `held_out` evaluation."""

    def __init__(
        self,
        rollouts: Rollouts,
        *,
        model: Sampler | None = None,
        sampling: Sampling | None = None,
        held_out: np.random.Generator | None = None,
    ) -> None:
        self.rollouts, self.model = rollouts, model or rollouts.models.sampler
        self._sampling = sampling or Sampling.for_training(rollouts.settings)
        self._trains = held_out is None
        self._rng = rollouts.rng if held_out is None else held_out
        # The most tokens that a sequence may hold.
        self.capacity = min(
            rollouts.settings.max_context_tokens or math.inf, self.model.positions or math.inf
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
        """Play a group of episodes for each problem, from one seed.

        Groups go in waves, which bounds the cache.
        """
        episodes: list[Episode] = []
        at_once = max(1, self.rollouts.settings.sample_batch_size // samples)
        starts = list(zip(problems, environments or [None] * len(problems), strict=True))
        for first in range(0, len(starts), at_once):
            groups = [self._group(*start, samples) for start in starts[first : first + at_once]]
            with self.rollouts.stopwatch.phase("sample"), self.model.session():
                while running(groups):
                    each_round(self, groups)
            episodes += [play.episode(origin) for group in groups for play in group]
        return episodes

    def _group(self, problem: Problem, given: Environment | None, samples: int) -> list[Play]:
        environment = given or self.rollouts.task.as_environment(problem)
        prompt = begin(environment, problem.seed or 0)
        group = self.rollouts.new_group() if self._trains else 0
        rng = np.random.default_rng(self._rng.integers(2**63))
        problem = problem if prompt == problem.prompt else replace(problem, prompt=prompt)
        start = Play(problem, group, environment, rng, prompt)
        return [start.fork() for _ in range(samples)]

    def context_of(self, play: Play) -> Ids:
        if not play.stem:
            return self.rollouts.prompt_ids(replace(play.problem, prompt=play.observation))
        text, most = self.model.text, self.rollouts.settings.max_observation_tokens
        return play.stem + text.observation_ids(
            play.observation, ended=play.stem[-1] in text.stop_ids, most=most
        )

    def speak(self, plays: Sequence[Play]) -> list[tuple[Play, Turn]]:
        """Sample each play's next turn, without taking it yet. A play with no room left is stopped."""
        settings, speakers, prompts, limits = self.rollouts.settings, [], [], []
        for play in plays:
            prompt = self.context_of(play)
            left = self._sampling.max_new_tokens - sum(len(turn.sampled) for turn in play.turns)
            if (room := int(min(left, settings.max_turn_tokens or left, self.capacity - len(prompt)))) > 0:
                speakers.append(play)
                prompts.append(prompt)
                limits.append(room)
            elif play.turns:
                play.stop()
            else:
                raise WorkbenchError(
                    f"A prompt of {len(prompt)} tokens leaves no room. Raise max_context_tokens."
                )
        rngs = [play.rng for play in speakers]
        samples = self.rollouts.generate(
            prompts, model=self.model, sampling=self._sampling, rng=rngs, limits=limits, counted=self._trains
        )
        return [
            (play, self._turn(prompt, sample, play.environment.stops))
            for play, prompt, sample in zip(speakers, prompts, samples, strict=True)
        ]

    def _turn(self, prompt: Ids, sample: Sample, stops: Sequence[str]) -> Turn:
        """Cut it at a stop, since a model may run on past a tool call, and invent its result."""
        turn, is_complete = Turn.of(prompt, sample), sample.finished
        if count := _tokens_up_to_a_stop(self.model.text, sample, stops):
            turn, is_complete = self.rollouts.shortened(turn, count), True
        info = {"action": self.model.text.response(turn.sampled), "observation": "", "reward": 0.0}
        return replace(turn, info=info | {"valid": is_complete, "tool": "", "measures": {}})

    def act(self, play: Play, turn: Turn) -> None:
        """Give the turn to the environment. If that raises or hangs, only this episode is lost."""
        settings, facts = self.rollouts.settings, dict(turn.info)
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
            earned = sum(turn.info["reward"] for turn in play.turns)
            play.over, play.correct = True, earned > 0 if outcome.success is None else outcome.success
        elif play.actions == settings.max_turns:
            play.stop()


def _tokens_up_to_a_stop(text: Text, sample: Sample, stops: Sequence[str]) -> int | None:
    """Return None where the sample ends by itself no later than that."""
    if not stops or not any(stop in text.response(sample.ids) for stop in stops):
        return None
    pieces = text.pieces(sample.ids)
    written = "".join(pieces)
    end = min((written.index(stop) + len(stop) for stop in stops if stop in written), default=len(written))
    count = 1 + sum(length < end for length in accumulate(map(len, pieces)))
    return None if sample.finished and count >= len(sample.ids) - 1 else count


def _step(play: Play, facts: dict[str, str], heard: bool) -> Outcome:
    environment = play.environment
    state = environment.state_key()
    facts["state"] = play.observation if state is None else str(state)
    facts["picture"] = str(environment.render() or "")
    outcome = stepped(environment, facts["action"]) if heard else _TOO_LONG
    facts["next_picture"] = str(environment.render() or "")
    return outcome
