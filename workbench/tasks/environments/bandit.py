"""A Bernoulli bandit in text. A reply says which arm UCB would pull, and then pulls one."""

import math
import re
from collections.abc import Sequence

from workbench.core.environment import Environment, Info, Step
from workbench.tasks.environments.seeded import Seeded, seeded

ARMS = ("red", "blue", "green", "gold", "pink")
PULLS = 12
PROMPT = f"Arms: {', '.join(ARMS)}"
_BEST, _OTHERS = 0.9, (0.1, 0.5)
_STATED, _PULLED = (re.compile(rf"\b{word}\W+({'|'.join(ARMS)})\b", re.I) for word in ("ucb", "pull"))
# How often the expert pulls the arm that it has named, and how often a random one. It is greedy otherwise.
_FOLLOWS_UCB, _WANDERS = 0.25, 0.05
# Each pull's arm and payout.
Pulls = Sequence[tuple[str, int]]


class Bandit(Environment):
    """An episode succeeds if it pulls the best arm more often than any other."""

    instruction = (
        f"Each arm pays 1 with a fixed, unknown chance, and otherwise 0. Earn the most in {PULLS} pulls. "
        "An arm's UCB is its mean payout plus sqrt(2 ln(pulls so far) / its own pulls), and is highest while "
        "it is untried. Name the arm of highest UCB and then pull any arm, as in 'UCB red pull blue'."
    )

    def reset(self, *, seed: int = 0) -> tuple[str, Info]:
        super().reset(seed=seed)
        self.chances = dict(zip(ARMS, self.rng.uniform(*_OTHERS, len(ARMS)).tolist(), strict=True))
        self.best = ARMS[self.rng.integers(len(ARMS))]
        self.chances[self.best], self.pulls, self.turns = _BEST, list[tuple[str, int]](), 0
        return PROMPT, {}

    def step(self, action: str) -> Step:
        arm, luck, self.turns = pulled_in(action), self.rng.random(), self.turns + 1
        payout = int(arm is not None and luck < self.chances[arm])
        self.pulls += [(arm, payout)] if arm else []
        counts = [sum(one == name for one, _ in self.pulls) for name in ARMS if name != self.best]
        info = {
            "valid": arm is not None,
            "success": len(self.pulls) - sum(counts) > max(counts),
            "measures": {
                "arm_coverage": len(dict(self.pulls)) / len(ARMS),
                "regret": _BEST * self.turns - sum(self.chances[one] for one, _ in self.pulls),
            },
        }
        return str(payout) if arm else "Pull an arm.", payout, False, self.turns == PULLS, info

    def state_key(self) -> str:
        return " ".join(f"{arm}{payout}" for arm, payout in sorted(self.pulls))

    def expert(self) -> str:
        stated, whim = self.rng.choice(ucb_arms(self.pulls)), self.rng.random()
        arms = [stated] if whim < _FOLLOWS_UCB else ARMS if whim > 1 - _WANDERS else greedy_arms(self.pulls)
        return reply(stated, self.rng.choice(arms or [stated]))


def bandit(name: str) -> Seeded:
    return seeded(name, Bandit, summarised=0.0)


def reply(stated: str, pulled: str) -> str:
    return f"UCB {stated} pull {pulled}"


def stated_in(action: str) -> str | None:
    return found[1].lower() if (found := _STATED.search(action)) else None


def pulled_in(action: str) -> str | None:
    return found[1].lower() if (found := _PULLED.search(action)) else None


def ucb_arms(pulls: Pulls) -> list[str]:
    """Those of highest mean + √(2·ln t / n)."""
    paid = _payouts(pulls)
    if untried := [arm for arm in ARMS if arm not in paid]:
        return untried
    bonus = 2 * math.log(len(pulls))
    return _highest({arm: sum(own) / len(own) + math.sqrt(bonus / len(own)) for arm, own in paid.items()})


def greedy_arms(pulls: Pulls) -> list[str]:
    """Of the arms that were tried, those of highest mean."""
    return _highest({arm: sum(own) / len(own) for arm, own in _payouts(pulls).items()})


def _payouts(pulls: Pulls) -> dict[str, list[int]]:
    return {arm: [payout for one, payout in pulls if one == arm] for arm in ARMS if arm in dict(pulls)}


def _highest(values: dict[str, float]) -> list[str]:
    return [arm for arm, value in values.items() if math.isclose(value, max(values.values()))]
