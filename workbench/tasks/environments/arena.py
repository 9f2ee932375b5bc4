"""TextArena's offline games for one player, as `textarena:GAME`."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.environment import Environment, Info, Step
from workbench.core.errors import WorkbenchError, installing, unknown
from workbench.tasks.environments.seeded import Seeded, seeded
from workbench.tasks.names import ARENA

_ONLINE = re.compile(r"nltk|word_lists|jury|OpenRouter|openai")
_EXECUTES = re.compile(r"(?<![\w.])(eval|exec)\(")
_ENVIRONMENT = -1


class Arena(Environment):
    """The reward is the game's own, at its end. A win is a reward of 1."""

    def __init__(self, game: str) -> None:
        self.name = game

    def reset(self, *, seed: int = 0) -> tuple[str, Info]:
        import textarena

        super().reset(seed=seed)
        with self._own_generators():
            self.game: Any = textarena.make(f"{self.name}-raw")
            self.game.reset(num_players=1, seed=seed)
            return self._news(), {}

    def step(self, action: str) -> Step:
        with self._own_generators():
            errors = self.game.state.error_count
            done, _ = self.game.step(action if "[" in action else f"[{action.strip()}]")
            state, news = self.game.state, self._news()
        reward = (state.rewards or {}).get(0, 0) if done else 0
        valid = state.error_count <= errors and not state.game_info[0].get("invalid_move")
        return news, reward, done, False, {"valid": valid, "success": reward >= 1}

    def _news(self) -> str:
        return "\n".join(
            text for sender, text, *_ in self.game.get_observation()[1] if sender == _ENVIRONMENT
        )

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """The games draw from the global generators, and seed them."""
        python, numpy = random.getstate(), np.random.get_state()
        random.seed(seed := int(self.rng.integers(2**32)))
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def arena(address: str) -> Seeded:
    try:
        import textarena
        from textarena.envs.registration import ENV_REGISTRY
    except ImportError:
        raise WorkbenchError(f"{address} needs TextArena: {installing('textarena')}") from None
    games = {name.removesuffix("-raw"): spec for name, spec in ENV_REGISTRY.items() if name.endswith("-raw")}
    if (game := address.removeprefix(ARENA)) not in games:
        raise unknown("game of TextArena", game, games)
    # Read and not imported: some games download as they are imported.
    module = games[game].entry_point.partition(":")[0].split(".")
    folder = Path(textarena.__file__).parent.joinpath(*module[1:-1])
    source = "".join(file.read_text("utf-8", "replace") for file in folder.glob("*.py"))
    if _ONLINE.search(source):
        raise WorkbenchError(f"{address} is refused: it downloads word lists, or calls a hosted model.")
    if _EXECUTES.search(source):
        raise WorkbenchError(f"{address} is refused: it would evaluate the model's text as Python.")
    if "SinglePlayerState" not in source:
        raise WorkbenchError(f"{address} needs several players, and the workbench plays alone.")
    return seeded(game, Arena(game), f"{game} {metadata.version('textarena')}")
