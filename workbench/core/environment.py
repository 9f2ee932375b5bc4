"""What an environment is, and what the workbench reads from each of its steps."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from workbench.core.errors import WorkbenchError

Info = dict[str, Any]
# As in Gymnasium: the observation, the reward, terminated, truncated, and the info.
Step = tuple[str, float, bool, bool, Info]


class Environment:
    """A world that a model acts in with text, in Gymnasium's manner. See docs/agents.md."""

    # The system message.
    instruction: str = ""
    # A turn ends with the first of these that the model writes.
    stops: tuple[str, ...] = ()

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """The environment's own generator, which `reset` seeds. No other may decide anything."""
        return np.random.default_rng(0)

    def reset(self, *, seed: int = 0) -> tuple[str, Info]:
        """Return the first observation, and an info that is not read. Call this first, to seed `rng`."""
        self.rng = np.random.default_rng(seed)
        return "", {}

    def step(self, action: str) -> Step:
        """Take the model's action. The info may hold `valid`, `success`, `tool` and `measures`."""
        raise NotImplementedError(f"{type(self).__name__} defines no step")

    def state_key(self) -> Any:
        """Identify the state by text, numbers or a tuple of these. None stands for the last observation."""
        return None

    def clone(self) -> Self:
        """Return a copy that goes on independently, and would draw the same random numbers."""
        return copy.deepcopy(self)

    def render(self) -> str | None:
        """Draw the state for the credit explorer, as rows of characters with @ for the agent."""
        return None

    def expert(self) -> str | None:
        """Return an action for a built-in model to imitate.

        One that errs now and then leaves room to learn.
        """
        return None


class Outcome(NamedTuple):
    """One step, checked. `success` is None where the environment does not say."""

    observation: str
    reward: float = 0.0
    ended: bool = False
    valid: bool = True
    success: bool | None = None
    tool: str = ""
    measures: Mapping[str, float] = {}


def begin(environment: Environment, seed: int) -> str:
    """Reset it. Its generator is seeded here too, since a subclass may forget to."""
    environment.rng = np.random.default_rng(seed)
    match environment.reset(seed=seed):
        case (str(observation), _):
            return observation
        case other:
            raise _misshapen(environment, "reset", "(observation, info)", other)


def stepped(environment: Environment, action: str) -> Outcome:
    match result := environment.step(action):
        case (str(observation), reward, terminated, truncated, Mapping() as info) if _is_finite(reward):
            return Outcome(
                observation,
                float(reward),
                bool(terminated or truncated),
                bool(info.get("valid", True)),
                None if info.get("success") is None else bool(info["success"]),
                str(info.get("tool") or ""),
                {str(name): float(value) for name, value in info.get("measures", {}).items()},
            )
    raise _misshapen(environment, "step", "(observation, reward, terminated, truncated, info)", result)


class MisshapenError(WorkbenchError):
    """An environment does not keep to the interface. Unlike its other errors, this ends the run."""


def _is_finite(reward: Any) -> bool:
    return isinstance(reward, int | float | np.number | np.bool_) and bool(np.isfinite(reward))


def _misshapen(environment: Environment, method: str, shape: str, result: Any) -> MisshapenError:
    return MisshapenError(
        f"{type(environment).__name__}.{method} must return {shape}, with text for the observation and "
        f"only finite numbers. It returned {result!r:.100}."
    )
