from dataclasses import dataclass, field

import pytest

import workbench as wb
from tests.views.odd import answer, each, embedded, opening
from workbench.methods.catalog import catalog


def replayed(view, run, step, rule, measure="credit", **knobs):
    """The rule's numbers for each trained token of the step, or the reason why there are none."""
    positions = [
        knob["labels"].index(knobs[knob["name"]]) if knob["name"] in knobs else knob["start"]
        for knob in opening(view)["rules"][rule]["knobs"]
    ]
    values = []
    for one in run.episodes.query(f"step == {step} and trained").itertuples():
        reply = answer(view, "replay", 0, step, rule, positions, one.group)
        if "reason" in reply:
            return reply["reason"]
        values += each(reply["episodes"][str(one.episode)][measure], one.length)
    return values


@pytest.mark.parametrize("name", catalog())
def test_a_method_replays_to_the_credit_that_it_trained_on(train, name):
    run = train(name, max_new_tokens=7)
    view, trained = wb.what_if(run, name), run.tokens.query("step == 2").dropna(subset="credit")
    assert trained.credit.any()
    for rule in (0, 1):
        assert replayed(view, run, 2, rule) == pytest.approx(list(trained.credit), rel=0.01, abs=1e-4)


def test_another_rule_gives_what_a_run_of_it_would_have(train):
    run, other = train(updates_per_batch=1), train("dr_grpo", updates_per_batch=1)
    view, tokens = wb.what_if(run, "dr_grpo"), other.tokens.query("step == 1")
    assert replayed(view, run, 1, 1) == pytest.approx(list(tokens.credit), rel=0.01)
    assert replayed(view, run, 1, 1, "weighted") == pytest.approx(list(tokens.push * len(tokens)), rel=0.01)


def powered(batch, power=2.0, flip=False):
    return (batch.reward + 1) ** power * (-1 if flip else 1)


def test_sliders_come_from_hyperparameters_and_from_a_functions_defaults(six_runs):
    run = six_runs[0]
    view = wb.what_if(run, ["forking_tokens", powered], sliders={"power": [1, 3]})
    quota, own = (
        {knob["name"]: knob["labels"] for knob in rule["knobs"]} for rule in opening(view)["rules"][1:]
    )
    assert own == {"power": ["1", "2", "3"], "flip": ["False", "True"]}
    assert quota["keep"] == ["highest", "lowest", "random"] and quota["keep_share"][0] == "0.05"
    assert set(replayed(view, run, 1, 2, power="3", flip="True")) == {-1, -8}
    assert sum(replayed(view, run, 1, 1, "mask", keep_share="0.5")) == -(
        -len(run.tokens.query("step == 1")) // 2
    )
    assert {question[4] for question in embedded(view) if question[:4] == ("replay", 0, 1, 2)} == {
        (0, 0),
        (1, 0),
        (2, 0),
        (1, 1),
    }


@dataclass
class Remembers:
    seen: list = field(default_factory=list, init=False)

    def __call__(self, batch):
        return batch.reward.add_(5)


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("rloo", "needs ref_logprob, which 24 of this step's episodes lack. A run with kl_log_share=1"),
        (lambda batch: batch.context.collect(), "needs more rollouts"),
        (lambda batch: batch.context.sample([batch.episodes[0].problem]), "needs a model"),
        (lambda batch: batch.context.task.train, "needs the task"),
        (lambda batch: [len(one.problem.solution) for one in batch.episodes], "needs a problem's solution"),
        (lambda batch: batch.episodes[0].turns[0].info["state"], "needs a turn's context or info"),
        (lambda batch: 1 / 0, "It raised ZeroDivisionError"),
    ],
)
def test_a_rule_that_cannot_be_replayed_says_why_and_spares_the_others(six_runs, rule, reason):
    run = six_runs[3]
    view = wb.what_if(run, rule, Remembers(), "dr_grpo")
    assert reason in replayed(view, run, 1, 1) and reason in repr(view)
    assert set(replayed(view, run, 1, 2)) == {5, 6} and "memory starts empty" in repr(view)
    assert max(map(abs, replayed(view, run, 1, 3))) < 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["gpro"], {}, "Did you mean 'grpo'"),
        ([3], {}, "A rule is a method"),
        (["forking_tokens"], {"sliders": {"keep_shar": [1]}}, "Did you mean 'keep_share'"),
        (["forking_tokens"], {"sliders": {"keep_share": [7]}}, "keep_share cannot be 7"),
        ([], {"step": "last"}, "step cannot be 'last'"),
    ],
)
def test_bad_arguments_are_refused(six_runs, arguments, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.what_if(six_runs[0], *arguments, **options)
