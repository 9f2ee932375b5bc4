"""What the methods that help a failed group share: finding it, sampling again, and swapping episodes in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.training.context import Context

NEEDS = ("correct", "several_samples", "guided_model")


def failed_groups(batch: Batch, unaided_share: float = 0.0) -> dict[int, Tensor]:
    """Return, by id, the rows of each judged group that holds no right answer.

    Early in the run there are none.
    """
    if unaided_share and batch.context.progress < unaided_share:
        return {}
    return {
        int(batch.group[rows[0]]): rows
        for rows in batch.groups()
        if not batch.correct[rows].any() and not all(batch.episodes[row].error for row in rows)
    }


def sampled_again(
    context: Context, asked: Sequence[tuple[int, Problem, str]], samples: Mapping[int, int] | int = 1
) -> dict[int, Batch]:
    """Sample and reward episodes for each group's id, guided problem and origin.

    `samples` may differ by group. A problem whose guidance leaves the model no room to answer is left out.
    """
    rows = [
        (group, problem, origin)
        for group, problem, origin in asked
        if context.models.policy.has_room(
            context.rollouts.prompt_ids(problem), context.settings.max_new_tokens
        )
        for _ in range(samples if isinstance(samples, int) else samples[group])
    ]
    if not rows:
        return {}
    drawn = zip(context.sample([problem for _, problem, _ in rows], 1), rows, strict=True)
    batch = context.reward(
        [replace(episode, group=group, origin=origin) for episode, (group, _, origin) in drawn]
    )
    return {int(batch.group[rows[0]]): batch[rows] for rows in batch.groups()}


def swapped(batch: Batch, places: Mapping[int, Tensor], others: Mapping[int, Batch]) -> Batch:
    """Put each group's `others` at its `places` in the batch, and log how many groups this rescued."""
    failed, joined, order = failed_groups(batch), batch, list(range(len(batch)))
    for group, episodes in others.items():
        for offset, row in enumerate(places[group].tolist()):
            order[row] = len(joined) + offset
        joined += episodes
    edited = joined[order]
    edited.log(failed_groups=len(failed), rescued_groups=len(failed) - len(failed_groups(edited)))
    return edited


def require(context: Context, who: str, is_there: object, needed: str) -> None:
    context.task.require_single_turns(who)
    if not is_there:
        raise WorkbenchError(f"On {context.task.name}, {who} needs {needed}.")
