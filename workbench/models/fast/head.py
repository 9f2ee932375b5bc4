"""The output head, log-softmax and their gradient, fused, for one block of the vocabulary at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from workbench.models.builtin.reader import Scores, UnsupportedError
from workbench.models.fast.memory import product

# A CPU wants a block to stay in its cache; a GPU wants few of them.
LOGITS_PER_BLOCK = {"cpu": 2**21, "other": 2**26}
FEWEST_WORDS = 512


@dataclass(frozen=True)
class Head:
    """logits = scale × cap × tanh(linear(state) / cap), or without the cap."""

    linear: torch.nn.Linear
    cap: float | None
    scale: float

    @classmethod
    def of(cls, model: Any) -> "Head":
        linear, config = model.get_output_embeddings(), model.config.get_text_config()
        if type(linear) is not torch.nn.Linear:
            raise UnsupportedError("its output head is not a linear layer")
        scale = (getattr(config, "logit_scale", 1) or 1) / (getattr(config, "logits_scaling", 1) or 1)
        return cls(linear, getattr(config, "final_logit_softcapping", None), scale)

    def finish(self, raw: Tensor, temperature: float = 1.0) -> Tensor:
        """fp32 logits from the linear layer's output, in place."""
        logits = raw.float()
        if self.cap:
            logits.div_(self.cap).tanh_().mul_(self.cap)
        return logits if self.scale == temperature else logits.mul_(self.scale / temperature)

    def logits(self, states: Tensor) -> Tensor:
        raw = self.linear(states).float()
        capped = self.cap * (raw / self.cap).tanh() if self.cap else raw
        return capped if self.scale == 1 else self.scale * capped

    def score(
        self, states: Tensor, state: Tensor, target: Tensor, temperature: float, entropy: bool
    ) -> Scores:
        device, weight = states.device.type, self.linear.weight
        if len(states) * len(weight) <= LOGITS_PER_BLOCK["cpu"]:  # So few are quicker kept than made twice.
            return scores_of(self.logits(states) / temperature, state, target, entropy)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        blocks = _Blocks(self, state, target, temperature, entropy)
        with torch.autocast(device, enabled=False):
            logprob, *of_states = _Score.apply(states.to(dtype), weight, self.linear.bias, blocks)
        return Scores(logprob, *(of_state.index_select(0, state) for of_state in of_states if entropy))


def scores_of(logits: Tensor, state: Tensor, target: Tensor, entropy: bool) -> Scores:
    """From each state's whole logits."""
    log_probs = logits.log_softmax(-1)
    logprob = log_probs.flatten().index_select(0, state * log_probs.shape[1] + target)
    if not entropy:
        return Scores(logprob)
    of_states = -(log_probs.exp() * log_probs).sum(-1), log_probs.detach().mean(-1)
    return Scores(logprob, *(of_state.index_select(0, state) for of_state in of_states))


@dataclass(frozen=True)
class _Blocks:
    head: Head
    state: Tensor
    target: Tensor
    temperature: float
    entropy: bool

    def of(self, states: Tensor) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
        """Each block's words, weights and logits, and the targets inside it with their flat places."""
        linear = self.head.linear
        size = max(FEWEST_WORDS, LOGITS_PER_BLOCK["cpu" if states.is_cpu else "other"] // len(states))
        size -= size % FEWEST_WORDS
        for start in range(0, linear.weight.shape[0], size):
            words = slice(start, start + size)
            weight = linear.weight[words].to(states.dtype)
            raw = product(states, weight.T)
            logits = self.head.finish(
                raw if linear.bias is None else raw.add_(linear.bias[words]), self.temperature
            )
            column = self.target - start
            inside = (column >= 0) & (column < len(weight))
            yield words, weight, logits, inside, self.state * len(weight) + column.where(inside, 0)

    @property
    def factor(self) -> float:
        return self.head.scale / self.temperature


class _Score(torch.autograd.Function):
    """A running softmax over the blocks. No logits outlive their block.

    ∂log p/∂state is the target's weights less their mean under p. With a frozen head the forward pass
    gathers that mean, and the backward pass needs no logits. Otherwise it makes them again.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, blocks: _Blocks) -> Any:
        for_states, *for_head = ctx.needs_input_grad[:3]
        early = for_states and not (any(for_head) or blocks.entropy or blocks.head.cap)
        top = torch.full((len(states), 1), torch.finfo(torch.float32).min, device=states.device)
        total, moment, logit_sum = (torch.zeros_like(top) for _ in range(3))
        mean = torch.zeros_like(states, dtype=torch.float32) if early else None
        picked = top.new_zeros(len(blocks.target))
        for _, weights, logits, inside, places in blocks.of(states):
            picked = logits.view(-1).index_select(0, places).where(inside, picked)
            before, top = top, torch.maximum(top, logits.amax(1, keepdim=True))
            fade = (before - top).exp_()
            if blocks.entropy:
                logit_sum += logits.sum(1, keepdim=True)
            logits.sub_(top)
            masses = logits.exp() if blocks.entropy else logits.exp_()
            if blocks.entropy:
                moment = fade * (moment + (before - top) * total) + logits.mul_(masses).sum(1, keepdim=True)
            total = fade * total + masses.sum(1, keepdim=True)
            if mean is not None:
                mean.mul_(fade).add_(masses.to(weights.dtype) @ weights)
        log_total = total.log()
        entropy = log_total - moment / total
        ctx.blocks = blocks
        ctx.save_for_backward(states, top + log_total, entropy, None if mean is None else mean.div_(total))
        mean_logprob = (logit_sum / len(weight) - top - log_total)[:, 0].clone()
        ctx.mark_non_differentiable(mean_logprob)
        return picked - top[blocks.state, 0] - log_total[blocks.state, 0], entropy[:, 0].clone(), mean_logprob

    @staticmethod
    def backward(ctx: Any, of_logprob: Tensor, of_entropy: Tensor, _of_mean: Tensor) -> Any:
        states, normaliser, entropy, mean = ctx.saved_tensors
        blocks, linear = ctx.blocks, ctx.blocks.head.linear
        pull = torch.zeros_like(entropy).index_add_(0, blocks.state, of_logprob[:, None])
        if mean is not None:
            towards = linear.weight.index_select(0, blocks.target) * of_logprob[:, None]
            of_states = (mean * -pull).index_add_(0, blocks.state, towards) * blocks.factor
            return of_states.to(states.dtype), None, None, None
        of_states = torch.zeros_like(states, dtype=torch.float32)
        of_weight = torch.empty_like(linear.weight) if ctx.needs_input_grad[1] else None
        of_bias = torch.empty_like(linear.bias) if ctx.needs_input_grad[2] else None
        for words, weights, logits, inside, places in blocks.of(states):
            slope = blocks.factor
            if cap := blocks.head.cap:
                slope = slope * (1 - (logits / (cap * blocks.factor)).square_())
            log_probs = logits.sub_(normaliser)
            away = pull + of_entropy[:, None] * (log_probs + entropy) if blocks.entropy else pull
            of_logits = log_probs.exp_().mul_(-away)
            of_logits.view(-1).index_add_(0, places, of_logprob * inside)
            of_logits = of_logits.mul_(slope).to(states.dtype)
            of_states += of_logits @ weights
            if of_weight is not None:
                of_weight[words] = of_logits.T @ states
            if of_bias is not None:
                of_bias[words] = of_logits.sum(0)
        return of_states.to(states.dtype), of_weight, of_bias, None
