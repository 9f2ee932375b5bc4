"""The trainer's log-probs under the sampler's weights, and whether the sampler's own agree with them."""

import torch
from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.errors import BadStepError
from workbench.training.context import Context


class Agreement:
    """`first` and `later` are the rows of the micro-batches of the first update, and of the others.

    Unless the sampler lags, the first update is on-policy, so its own forward passes give its old log-probs.
    """

    def __init__(self, batch: Batch, first: list[Tensor], later: list[Tensor]) -> None:
        self._batch, context, settings = batch, batch.context, batch.context.settings
        if context.models.sampler_age:
            first, later = [], first + later
        blank = batch.per_token(torch.full((len(batch),), torch.nan))
        self.old_logprob = batch.columns.get("old_logprob", blank).clone()
        self._on_policy = context.columns.on_policy(batch)
        self._compared = self._on_policy.clone()
        # Other samplers, and bf16, round by more than a narrow clip range.
        exact = self._on_policy & (settings.precision == "fp32" and settings.sampler == "builtin")
        missing = torch.zeros(len(batch), dtype=torch.bool)
        for rows in later:
            missing[rows] = self.old_logprob[rows].isnan().any(1)
        self.old_logprob[missing & exact] = batch.sampler_logprob[missing & exact]
        self._compared &= ~(missing & exact)
        # Micro-batch by micro-batch, so that they are rounded as the update's own passes will be.
        for rows in later:
            if len(rows := rows[(missing & ~exact)[rows]]):
                self.old_logprob[rows] = context.columns.logprob(context.models.sampler, batch[rows])
        self._spot_check = torch.zeros(0)
        if not any(self._on_policy[rows].any() for rows in first):
            self._spot_check = _spot_check(batch)

    def complete(self, rows: Tensor, logprob: Tensor) -> Tensor:
        """Return the old log-probs of `rows`: those of this pass where none were known."""
        old = self.old_logprob[rows]
        self.old_logprob[rows] = old = torch.where(old.isnan(), logprob, old)
        return old

    def ratio(self, rows: Tensor) -> Tensor:
        """Return π_trainer / π_sampler per token.

        It is 1 for episodes that this step's policy did not sample.
        """
        difference = self.old_logprob[rows] - self._batch.sampler_logprob[rows]
        return (difference * self._on_policy[rows, None]).nan_to_num(0).exp()

    def check(self) -> float:
        """Return the mean log-prob gap so far.

        One that shows a stale sampler stops the run, before it moves a weight.
        """
        batch, settings = self._batch, self._batch.context.settings
        gaps = (self.old_logprob - batch.sampler_logprob)[batch.sampled & self._compared[:, None]]
        gap = float(torch.cat([gaps, self._spot_check]).abs().nanmean())
        limit = settings.max_logprob_gap or settings.rounding_gap
        if gap > limit:
            raise BadStepError(
                f"At step {batch.context.step} the sampler's log-probs differ from the trainer's by "
                f"{gap:.3g} a token, above the limit of {limit:.3g}. The {settings.sampler} sampler is "
                "probably not running the current weights, so its samples would teach the wrong thing. "
                "Run `workbench doctor --selftest`. If the gap is only rounding, raise max_logprob_gap "
                "and set importance_cap.",
                batch,
                kind="stale_sampler",
            )
        return gap


def _spot_check(batch: Batch) -> Tensor:
    """Score one fresh group for the gap alone, where the first update scores nothing fresh."""
    context: Context = batch.context
    for rewarded in (batch, *context.record.rewarded):
        if len(fresh := rewarded[context.columns.on_policy(rewarded)]):
            group = fresh[fresh.groups()[0]]
            return (context.columns.logprob(context.models.sampler, group) - group.sampler_logprob)[
                group.sampled
            ]
    return torch.zeros(0)
