"""These methods have the losses of their authors' code, and their claims' baselines have the same."""

import pytest

import workbench as wb
from workbench.core.stages import name_of

SHARED = ("kl_weight", "entropy_weight", "clip_low", "clip_high", "dual_clip")
# The aggregation, and then the values of SHARED. None stands for a term that is absent.
AUTHORS = {
    "arpo": ("token_mean", None, None, 0.2, 0.2, 3),
    "arpo_replay": ("token_mean", None, None, 0.2, 0.3, 3),
    "epo": ("token_mean", 0.01, 0.03, 0.2, 0.2, 3),  # The entropy weight is our variant's.
    "gigpo": ("token_mean", 0.01, 0.001, 0.2, 0.2, 3),
    "igpo": ("sequence_mean", 0.001, 0.001, 0.2, 0.2, 3),
    "multi_attempt": ("token_mean", 0.01, None, 0.2, 0.2, None),
    "r1_searcher": ("sequence_mean", 0, None, 0.2, 0.2, None),
    "research": ("token_mean", 0.001, 0.001, 0.2, 0.2, None),
    "spa_rl": ("token_mean", 0.3, None, 0.2, 0.2, None),
    "dump": ("token_mean", 0.001, 0.001, 0.2, 0.2, None),
    "ghpo": ("token_mean", None, None, 0.2, 0.2, None),
    "mopps": ("token_mean", None, 0.001, 0.2, 0.28, 10),
    "scaf_grpo": ("token_mean", None, None, 0.2, 0.2, 3),
    "sec": ("token_mean", None, None, 0.2, 0.2, None),
}


def loss_of(method):
    return (name_of(method.stage("aggregate")), *map(method.hyperparameters.get, SHARED))


@pytest.mark.parametrize("name", AUTHORS)
def test_the_loss_is_the_authors(name):
    assert loss_of(wb.method(name)) == AUTHORS[name]


@pytest.mark.parametrize("name", ["empg", "otc", "spa_rl", "stratified_grpo", "ladder", "rcs"])
def test_a_baseline_of_another_name_has_the_same_loss(name):
    method = wb.method(name)
    baseline = wb.method(method.card.claim.baseline, **method.card.claim.baseline_with)
    assert loss_of(baseline) == loss_of(method)
    assert baseline.hyperparameters.items() <= method.hyperparameters.items() | {("std_epsilon", 1e-6)}


@pytest.mark.parametrize(
    ("name", "fidelity"),
    [("empg", "interpretation")]
    + [(name, "paper") for name in ("r1_searcher", "mcts_dpo", "rest_mcts", "alphamath", "thinkless")],
)
def test_values_from_a_third_party_or_for_half_a_rule_do_not_verify_it(name, fidelity):
    assert wb.method(name).card.fidelity == fidelity
