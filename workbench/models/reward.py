"""Reward models, and any run's model as a reward."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from workbench.models.backends.stock import fitted
from workbench.models.policy import Policy
from workbench.models.reader import Ids
from workbench.models.scoring import Row, states_before
from workbench.models.sources import Source
from workbench.models.value import GAIN, ValueModel
from workbench.runs.lineage import REWARD_FILE
from workbench.runs.settings import Settings
from workbench.tasks.chats import History

SCORE = "score"
_OF_THE_MACHINE = ("device", "precision", "backend", "fastest_path", "micro_batch_tokens")


def rated_row(prompt: Ids, reply: Ids) -> Row:
    """It is read after the reply's end token, as transformers' classifiers are."""
    return Row(prompt, (*reply, 0), (False,) * len(reply) + (True,))


class RewardModel(ValueModel):
    """Linear heads on the last state, so that it exports as a classifier. Values are [rows, heads]."""

    def __init__(self, policy: Policy, body: dict[str, Tensor], heads: int = 1) -> None:
        super().__init__(policy, body, (heads,))
        probe = rated_row(policy.text.prompt_ids("a"), policy.text.reply_ids("a"))
        with torch.no_grad(), policy.network.autocast():
            state = states_before(policy.network, [probe])[0].float()
        self.width = state.shape[1]
        # A power of two, so that rounding on another machine gives the same.
        self.size = float(2 ** state.square().mean().sqrt().log2().round())

    def _of_states(self, states: Tensor) -> Tensor:
        return states.float() @ self.slopes() + self.head[0]

    def slopes(self) -> Tensor:
        return self.head[1:] * GAIN / (self.width * self.size)

    def frozen(self, slope: Tensor) -> dict[str, Tensor]:
        """What `RunReward` needs, given the one linear function of the state that is the reward."""
        return {name: one.detach().to("cpu", copy=True) for name, one in (self.body | {SCORE: slope}).items()}


class Embedder(RewardModel):
    """Its values are the last states themselves, scaled to about 1."""

    def _of_states(self, states: Tensor) -> Tensor:
        return states.float() / self.size


class Reply(NamedTuple):
    prompt: str
    history: History
    response: str
    ended: bool


def members_of(source: Source) -> list[dict[str, Tensor]]:
    """The weights of each model of a checkpoint's reward, which is their mean."""
    members: dict[str, dict[str, Tensor]] = {}
    for key, weight in load_file(source.folder / REWARD_FILE).items():
        member, _, name = key.partition(".")
        members.setdefault(member, {})[name] = weight
    return [members[member] for member in sorted(members)]


class RunReward:
    """A reward model's rating, or else a policy's implicit reward, β·log(π / π_start).

    It reads text, prompted as its own run was, and so can judge a model with another vocabulary.
    """

    def __init__(self, source: Source, machine: Settings) -> None:
        run = source.run
        assert run and source.base
        here = {name: getattr(machine, name) for name in _OF_THE_MACHINE}
        own = run.weights_settings.model_copy(
            update=here | {"sampler": "builtin", "devices": 1, "reference": None}
        )
        with (
            safe_open(source.folder / "weights.safetensors", "pt") as file,
            torch.random.fork_rng(devices=[]),
        ):
            self._policy = Policy(source.base, own, (file.metadata() or {}).get("instruction", ""))
        self._beta = run.info["method"]["hyperparameters"].get("beta", 1.0)
        fit = functools.partial(
            fitted, own=self._policy.trainable(), folder=source.folder, precision=own.precision
        )
        members = members_of(source) if source.holds_a_reward_model else []
        self._members = [{SCORE: member.pop(SCORE)} | fit(member) for member in members]
        if not self._members:
            self._policy.set_weights(fit(load_file(source.folder / "weights.safetensors")))

    @torch.no_grad()
    def __call__(self, replies: Sequence[Reply]) -> list[float]:
        text, ended = self._policy.text, bool(self._members) or not self._policy.settings.open_ended
        ids = [
            (
                text.prompt_ids(one.prompt, one.history),
                text.reply_ids(one.response, ended=bool(self._members) or (ended and one.ended)),
            )
            for one in replies
        ]
        return (self._rated(ids) if self._members else self._implicit(ids)).tolist()

    def _rated(self, ids: list[tuple[Ids, Ids]]) -> Tensor:
        policy, total = self._policy, torch.zeros(len(ids))
        for member in self._members:
            policy.set_weights(member)
            ratings = []
            for rows in policy.micro_batches([[rated_row(*one)] for one in ids]):
                with policy.network.autocast():
                    states, owners = states_before(policy.network, rows)
                ratings.append((states.float() @ member[SCORE].to(states.device))[owners].cpu())
            total += torch.cat(ratings)
        return total / len(self._members)

    def _implicit(self, ids: list[tuple[Ids, Ids]]) -> Tensor:
        policy = self._policy
        parts = policy.micro_batches([[Row(prompt, own, (True,) * len(own))] for prompt, own in ids if own])
        ratio = policy.logprobs(parts) - policy.logprobs(parts, reference=True)
        return self._beta * torch.stack([one.sum() for one in ratio.split([len(own) for _, own in ids])])
