"""Reward models, and any run's model as a reward."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from workbench.components.value_model import GAIN, ValueModel
from workbench.core.chats import History
from workbench.core.episode import Ids, Row
from workbench.core.settings import Settings
from workbench.models.backends.stock import fitted
from workbench.models.builtin.scoring import states_before
from workbench.models.model import Model
from workbench.models.named import Models
from workbench.models.protocols import Weights
from workbench.models.sources import Source, refuse_merging_4bit
from workbench.runs.lineage import REWARD_FILE
from workbench.training.checkpoints import instruction_in

SCORE = "score"
_OF_THE_MACHINE = ("device", "precision", "backend", "fastest_path", "micro_batch_tokens")


def rated_row(prompt: Ids, reply: Ids) -> Row:
    """Make the row whose value is read after the reply's end token, as in transformers' classifiers."""
    return Row(prompt, (*reply, 0), (False,) * len(reply) + (True,))


class RewardModel(ValueModel):
    """Linear heads on the last state, so that it exports as a classifier. Values are [rows, heads]."""

    def __init__(self, base: Model, body: Weights, heads: int = 1) -> None:
        super().__init__("reward_model", base, body, (heads,))
        probe = rated_row(self.text.prompt_ids("a"), self.text.reply_ids("a"))
        with torch.no_grad(), base.running() as network, network.autocast():
            state = states_before(network, [probe])[0].float()
        # A power of two, so that rounding on another machine gives the same.
        self.size = float(2 ** state.square().mean().sqrt().log2().round())

    def _of_states(self, states: Tensor) -> Tensor:
        return states.float() @ self.slopes() + self.head[0]

    def slopes(self) -> Tensor:
        return self.head[1:] * GAIN / (self.width * self.size)

    def frozen(self, slope: Tensor) -> dict[str, Tensor]:
        """Return what `RunReward` needs, given the one linear function of the state that is the reward."""
        return {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in (self.body | {SCORE: slope}).items()
        }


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
    """Return the weights of each model of a checkpoint's reward, which is their mean."""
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
        refuse_merging_4bit(run)
        here = {name: getattr(machine, name) for name in _OF_THE_MACHINE}
        own = run.weights_settings.model_copy(
            update=here | {"sampler": "builtin", "devices": 1, "reference": None}
        )
        with torch.random.fork_rng(devices=[]):
            self._models = Models(source.base, own, instruction_in(source.folder))
        self._beta, policy = run.info["method"]["hyperparameters"].get("beta", 1.0), self._models.policy
        fit = functools.partial(fitted, own=policy.weights, folder=source.folder, precision=own.precision)
        members = members_of(source) if source.holds_a_reward_model else []
        self._members = [(member.pop(SCORE), fit(member)) for member in members]
        if not self._members:
            policy.set_weights(fit(load_file(source.folder / "weights.safetensors")))

    @torch.no_grad()
    def __call__(self, replies: Sequence[Reply]) -> list[float]:
        text, is_rated = self._models.text, bool(self._members)
        has_ends = not self._models.settings.open_ended
        ids = [
            (
                text.prompt_ids(reply.prompt, reply.history),
                text.reply_ids(reply.response, ended=is_rated or (has_ends and reply.ended)),
            )
            for reply in replies
        ]
        return (self._rated(ids) if is_rated else self._implicit(ids)).tolist()

    def _rated(self, ids: list[tuple[Ids, Ids]]) -> Tensor:
        model, total = self._models.policy, torch.zeros(len(ids))
        for slope, weights in self._members:
            model.set_weights(weights)
            ratings = []
            for rows in model.host.micro_batches([[rated_row(*pair)] for pair in ids]):
                with model.running() as network, network.autocast():
                    states, owners = states_before(network, rows)
                ratings.append((states.float() @ slope.to(states.device))[owners].cpu())
            total += torch.cat(ratings)
        return total / len(self._members)

    def _implicit(self, ids: list[tuple[Ids, Ids]]) -> Tensor:
        units = [[Row(prompt, reply, (True,) * len(reply))] for prompt, reply in ids if reply]
        log_ratio = self._models.policy.logprobs(units) - self._models.start.logprobs(units)
        return self._beta * torch.stack(
            [own.sum() for own in log_ratio.split([len(reply) for _, reply in ids])]
        )
