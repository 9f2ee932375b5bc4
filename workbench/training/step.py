"""One training step: the stages, in order."""

from collections.abc import Sequence
from functools import partial

from workbench.core.batch import Batch
from workbench.core.errors import BadStepError, WorkbenchError
from workbench.core.stages import Stage, name_of
from workbench.training.context import Context, StepRecord


def train_step(context: Context) -> tuple[Batch, Batch]:
    """Return the batch as it was first collected, and as it was trained on."""
    method, stopwatch = context.method, context.rollouts.stopwatch
    context.models.advance_sampler(context.settings.sampler_lag)
    collected = context.collect()  # choose, rollout, reward
    with stopwatch.phase("credit"):
        batch = select(method.stages("select"), collected)
        batch = assign_credit(batch)  # credit, reweight
    with stopwatch.phase("update"):
        batch = method.stage("update")(batch)  # objective, aggregate, penalties
        context.models.policy.version = context.step
        for hooks in method.hooks:
            hooks.observe(batch)
    return collected, batch


def select(chain: Sequence[Stage], batch: Batch) -> Batch:
    record: StepRecord = batch.context.record
    before = record.selected_so_far
    for index, stage in enumerate(chain):
        record.selected_so_far = partial(select, chain[:index])
        batch = _edited(stage, batch)
    record.selected_so_far = before
    return batch


def assign_credit(batch: Batch) -> Batch:
    """Run the credit stage of the batch's own context, and then its reweight stages."""
    if not len(batch):
        return batch
    context: Context = batch.context
    credit = context.method.stage("credit")
    batch = _with_finite_credit(credit, context.columns.filled("credit", credit, batch))
    for reweight in context.method.stages("reweight"):
        batch = _with_finite_credit(reweight, _edited(reweight, batch)) if len(batch) else batch
    return batch


def _edited(stage: Stage, batch: Batch) -> Batch:
    edited = stage(batch.context.columns.provided(stage, batch))
    if not isinstance(edited, Batch):
        raise WorkbenchError(
            f"{name_of(stage)} returned {type(edited).__name__}, but select and reweight stages return a "
            "batch, such as batch[rows] or batch.replace(credit=...)."
        )
    return edited


def _with_finite_credit(stage: Stage, batch: Batch) -> Batch:
    """Give unscorable episodes no credit, and blame the stage for any other credit that is not a number."""
    credit = batch.credit.masked_fill(batch.reward.isnan()[:, None], 0)
    if not credit.isfinite().all():
        raise BadStepError(
            f"{name_of(stage)} gave credit that is not finite at step {batch.context.step}. "
            "A group with equal rewards has a deviation of 0: is something divided by it?",
            batch,
            stage=name_of(stage),
        )
    return batch.replace(credit=credit)
