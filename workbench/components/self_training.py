"""A base for methods that imitate the right paths of a search."""

import torch
from torch import Tensor

from workbench.components.aggregation import token_mean
from workbench.components.bases import token_grpo
from workbench.components.losses import weighted_logprob
from workbench.core.batch import Batch
from workbench.core.method import Method
from workbench.core.stages import stage


@stage(needs=["correct"])
def verdict(batch: Batch) -> Tensor:
    """R = 1 for a correct answer, else 0: what the search itself went by."""
    return batch.correct.double()


def right_paths(batch: Batch) -> Tensor:
    """1 on a path that ends in a correct answer, and 0 on any other."""
    return torch.where(batch.reward > 0, 1.0, 0.0)


def mean_over_credited(batch: Batch) -> Tensor:
    """A token mean over the paths that are imitated."""
    return token_mean(batch.replace(mask=batch.mask & (batch.credit != 0)))


def self_training(name: str) -> Method:
    """Make a base method that imitates the right paths of a search. A mix leaves these changes behind."""
    return token_grpo(
        name, reward=verdict, credit=right_paths, objective=weighted_logprob, aggregate=mean_over_credited
    )
