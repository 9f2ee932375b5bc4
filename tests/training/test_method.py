from dataclasses import dataclass

import pytest

import workbench as wb
from tests.helpers import assert_same_weights
from workbench.core.stages import name_of
from workbench.methods.catalog import catalog


@dataclass(frozen=True)
class Scale:
    temperature: float = 1.0
    clip_high: float = 3.0

    def __call__(self, batch):
        return batch.replace(credit=batch.credit * self.temperature)


def names(method, *roles):
    return [name_of(stage) for role in roles for stage in method.stages(role)]


def test_a_mix_takes_only_the_seconds_own_changes():
    mix = wb.method("dr_grpo+forking_tokens")
    assert mix.name == "dr_grpo+forking_tokens"
    assert names(mix, "reward", "select", "credit", "reweight", "aggregate", "penalties") == [
        "task_reward",
        "centred",
        "EntropyQuota",
        "constant_length",
    ]


def test_a_removal_is_a_change_too():
    assert names(wb.method("grpo+dr_grpo"), "credit", "penalties") == ["centred"]
    assert names(wb.method("grpo+forking_tokens"), "penalties") == ["ReferenceKL"]


def test_chains_extend_in_the_order_written():
    scaled, forking = (
        wb.method("grpo").replace(name="scaled", reweight=[Scale()]),
        wb.method("forking_tokens"),
    )
    assert names(scaled + forking, "reweight") == ["Scale", "EntropyQuota"]
    assert names(forking + scaled, "reweight") == ["EntropyQuota", "Scale"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dr_grpo+nsr", "dr_grpo and nsr both change the credit stage"),
        ("gspo+forking_tokens+rloo", "gspo and rloo both change the objective stage"),
        ("forking_tokens+forking_tokens", "both change the reweight stage"),
        ("empo+alphamath", "ValueGuidedSearch .* reads correctness"),
        ("empo+rest_mcts", "ProgressSearch .* reads correctness"),
        ("dapo+grpo", "grpo has no changes of its own"),
        ("grpo+forking_token", "Did you mean 'forking_tokens'"),
    ],
)
def test_what_cannot_mix_is_refused(name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.method(name)


def test_a_label_free_method_cannot_meet_correctness(train):
    vote = wb.method("grpo").replace(name="vote", reward=lambda batch: batch.length, label_free=True)
    with pytest.raises(wb.WorkbenchError, match=r"vote is label-free.*DynamicSampling \(from dapo\)"):
        wb.method("forking_tokens") + vote
    with pytest.raises(wb.WorkbenchError, match="the method is label-free"):
        train(vote.replace(credit=lambda batch: batch.correct))
    assert train(vote).metrics.accuracy.min() > 0


def test_hyperparameters_are_qualified_where_ambiguous():
    method = wb.method("dapo").replace(name="scaled", reweight=[Scale()])
    assert {
        "scaled.temperature",
        "scaled.clip_high",
        "dapo.clip_high",
        "clip_low",
    } <= method.hyperparameters.keys()
    with pytest.raises(wb.WorkbenchError, match=r"Use scaled\.clip_high or dapo\.clip_high"):
        method.configure(clip_high=1)
    changed = method.configure(**{"dapo.clip_high": "0.5"}, scaled__temperature=2, dual_clip=None)
    assert (changed.stage("objective").clip_high, changed.stage("objective").dual_clip) == (0.5, None)
    assert changed.stage("reweight") == Scale(2, 3)
    assert method.stage("objective").clip_high == 0.28


def test_a_bad_stage_is_refused():
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'credit'"):
        wb.method("grpo").replace(credits=len)
    with pytest.raises(wb.WorkbenchError, match="an instance of a class"):
        wb.method("grpo").replace(reweight=[Scale])
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'ref_logprob'"):
        wb.stage(needs=["ref_logprobs"])(lambda batch: batch)


@pytest.mark.parametrize("entry", catalog().values(), ids=catalog())
def test_the_catalog_read_from_text_agrees_with_the_code(entry):
    assert (entry.load().name, entry.load().card.fidelity) == (entry.name, entry.fidelity)
    assert entry.load().card.claim.baseline in {"untrained", *catalog()}


@pytest.mark.parametrize("mix", ["grpo+lore", "sft+lore", "lore+gspo", "lore+rft"])
def test_a_mix_that_cannot_work_is_refused_by_name(train, mix):
    with pytest.raises(wb.WorkbenchError, match="lore"):
        train(mix)


def test_a_part_of_a_mix_that_changes_nothing_is_named(train):
    with pytest.warns(UserWarning, match="rft changed nothing in this run"):
        idle = train("alphamath+rft", simulations=4)
    assert_same_weights(idle, train("alphamath", simulations=4))
    assert train("dr_grpo+forking_tokens").info["warnings"] == []


def test_turns_without_any_entropy_keep_a_finite_credit(train):
    assert train("sft+empg", steps=1).tokens.query("group >= 0").credit.notna().all()
