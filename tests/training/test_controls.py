import dataclasses
import functools
import math

import pytest
import torch
import transformers

import workbench as wb
from tests import bytewise
from tests.helpers import assert_same_run, final_weights, start
from workbench.launch.settings import resolve_settings
from workbench.runs.damage import check_run
from workbench.training import loop
from workbench.training.defaults import scheduled_share


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("constant_with_warmup", {}),
        ("linear", {"lr_schedule": "linear"}),
        ("cosine", {"lr_schedule": "cosine"}),
        ("cosine_with_min_lr", {"lr_schedule": "cosine", "min_lr_share": 0.1}),
    ],
)
@pytest.mark.parametrize("warmup", [{"warmup_steps": 4}, {"warmup_share": 0.19}])
def test_a_schedule_is_transformers_own_but_wastes_no_step_at_a_rate_of_0(theirs, ours, warmup):
    options = {"min_lr_rate": 0.1} if "min_lr" in theirs else None
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    (share,) = transformers.get_scheduler(theirs, optimizer, 4, 20, options).lr_lambdas
    shares = [scheduled_share(resolve_settings(ours | warmup), step, 20) for step in range(1, 21)]
    assert shares == pytest.approx([0.25, 0.5, 0.75, 1, *map(share, range(4, 20))])


def test_a_schedule_ends_with_whichever_limit_is_first(train):
    assert train(steps=4, lr_schedule="linear").metrics.learning_rate.tolist() == pytest.approx(
        [1e-3, 7.5e-4, 5e-4, 2.5e-4]
    )
    rates = train(steps=500, token_budget=1200, lr_schedule="linear").metrics.learning_rate
    assert len(rates) < 10 and rates.iloc[-1] < 3.5e-4


def test_epochs_take_each_problem_that_often_and_are_the_run_of_as_many_steps(train):
    pool = len(start().task.train)
    run = train(epochs=1, prompts_per_step=pool // 2 + 1, samples_per_prompt=2)
    assert run.last_step == run.settings.steps == 2 and run.episodes.problem_id.nunique() == pool
    assert train(steps=2, prompts_per_step=pool // 2 + 1, samples_per_prompt=2).path == run.path
    assert wb.resume(run, epochs=1.5).last_step == 3


def step_of(optimizer_settings, make):
    """The weights after two steps on one gradient: by the run's optimiser, and by `make`'s."""
    context, results = start(**optimizer_settings), []
    for made in (context.models.optimizer, make):
        torch.manual_seed(0)
        weights = {name: weight.detach().clone() for name, weight in context.models.policy.weights.items()}
        optimizers = made(weights)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group.update(lr=0.01, weight_decay=0.1)
        for _ in range(2):
            for weight in weights.values():
                weight.grad = torch.randn_like(weight)
            for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
                optimizer.step()
        results.append(weights)
    return results


def muon_and_adamw(weights):
    matrices = [weight for name, weight in weights.items() if "proj" in name]
    rest = [weight for name, weight in weights.items() if "proj" not in name]
    return [torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw"), torch.optim.AdamW(rest)]


@pytest.mark.parametrize(
    ("settings", "make"),
    [
        (
            {"adam_beta1": 0.5, "adam_beta2": 0.6, "adam_epsilon": 0.1},
            lambda own: torch.optim.AdamW(own.values(), betas=(0.5, 0.6), eps=0.1),
        ),
        ({"optimizer": "sgd", "momentum": 0.5}, lambda own: torch.optim.SGD(own.values(), momentum=0.5)),
        ({"optimizer": "muon"}, muon_and_adamw),
    ],
    ids=["adamw", "sgd", "muon"],
)
def test_an_optimiser_steps_as_torchs_does(settings, make):
    torch.testing.assert_close(*step_of(settings, make))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ppo", {"optimizer": "muon"}),
        ("alphamath", {"optimizer": "muon", "simulations": 2, "prompts_per_step": 2}),
        ("grpo", {"optimizer": "sgd", "momentum": 0.9}),
        ("grpo", {"optimizer": torch.optim.Adagrad}),
    ],
    ids=["muon with a critic", "muon with a head", "sgd", "own"],
)
def test_an_optimisers_state_survives_a_resume(train, method, settings):
    whole = train(method, steps=3, checkpoint_every=2, **settings)
    assert_same_run(wb.resume(whole, step=2, optimizer=settings["optimizer"]), whole)
    usual = train(
        method,
        steps=3,
        **{name: own for name, own in settings.items() if name not in ("optimizer", "momentum")},
    )
    assert usual.metrics.entropy[2] != whole.metrics.entropy[2] and wb.evaluate(whole).status == "finished"


def test_an_optimiser_in_a_file_counts_by_its_code_and_probes_do_without_it(train, tmp_path):
    file, runs = tmp_path / "own.py", []
    for decay in (0.0, 0.5):
        file.write_text(
            f"from torch.optim import SGD\nmake = lambda params, lr: SGD(params, lr, weight_decay={decay})"
        )
        runs.append(train(optimizer=f"{file}:make"))
    plain, decayed = (final_weights(run)["model.norm.weight"].norm() for run in runs)
    assert decayed < 0.999 * plain
    file.unlink()
    assert len(wb.sample(runs[0])) == 32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"optimizer": "adamw_8bit"}, "needs bitsandbytes"),
        ({"optimizer": functools.partial(torch.optim.SGD, lr=0.1)}, "a rate of its own"),
        ({"optimizer": lambda params, lr: torch.optim.SGD(params, 0.1)}, "a rate of its own"),
        ({"optimizer": lambda params: None}, r"called as optimizer\(params, lr"),
        ({"optimizer": "sgd", "adam_beta2": 0.9}, "adam_beta2 has no effect"),
        ({"momentum": 0.9}, "momentum has no effect"),
        ({"min_lr_share": 0.1}, "min_lr_share has no effect"),
        ({"warmup_steps": 0.1}, "is warmup_share"),
        ({"warmup_steps": 2, "warmup_share": 0.1}, "not both"),
        ({"use_rslora": True}, "without lora_rank"),
        ({"revision": "main"}, "without a model from the Hub"),
        ({"patience": 2, "best_metric": "score"}, "without eval_every"),
        ({"patience": 2, "eval_every": 1}, "without best_metric"),
        ({"method": "pre_dpo", "best_metric": "pass@1"}, "is a procedure"),
    ],
)
def test_a_control_that_cannot_act_is_refused_before_a_run_is_made(train, tmp_path, settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(**settings)
    assert not list(tmp_path.glob("runs/[!.]*"))


@pytest.fixture
def peaking(monkeypatch):
    """Validation is best at step 2, and as good again at step 4."""
    values = [0.1, 0.2, 0.5, 0.3, 0.5, 0.4, 0.9]
    monkeypatch.setattr(loop, "validate", lambda context, samples: values[context.step])
    return {
        "best_metric": "pass@1",
        "steps": 6,
        "eval_every": 1,
        "checkpoint_every": 1,
        "keep_checkpoints": 1,
        "learning_rate": 3e-3,
    }


def test_a_run_stops_early_and_its_result_is_its_best_step_everywhere(train, peaking):
    run = train(**peaking, patience=3)
    check_run(run)
    assert (run.status, run.last_step, run.best_step, run.checkpoint_steps) == ("finished", 5, 2, [0, 2, 5])
    assert train(**peaking, patience=3).path == run.path
    at_best = run.at("evaluations", 2)
    compared = wb.compare([run]).query("method == 'grpo'").set_index("metric")["mean"]
    assert (
        compared["entropy"] == pytest.approx(at_best.entropy.mean(), rel=0.05)
        and compared["pass@1"] == at_best.correct.mean()
    )
    assert wb.evaluate(run).evaluations.response.tolist() == at_best.response.tolist()
    assert set(wb.sample(run).step) == {2}
    children = [
        train(model=name, steps=0).info["determinants"]["model"] for name in (run.path, f"{run.path}#2")
    ]
    assert children[0] == children[1]
    assert "reported at step 2" in wb.views.report([run], run.path / "report.html").read_text()


def test_more_patience_goes_on_and_a_branch_keeps_the_best(train, peaking, capsys):
    run = train(**peaking, patience=3)
    assert wb.resume(run, step=5).checkpoint_steps == [0, 2, 5]
    assert wb.resume(run).last_step == 5 and "Raise patience" in capsys.readouterr().err
    longer = wb.resume(run, patience=4)
    assert (longer.last_step, longer.best_step, longer.checkpoint_steps) == (6, 6, [0, 6])


def test_validation_reads_the_validation_pool_and_disturbs_nothing(train):
    shared = {"steps": 3, "eval_every": 1}
    chosen, tuned = train(**shared, best_metric="-length"), train(**shared, eval_split="validation")
    lengths = tuned.evaluations.groupby("step").length.mean()
    assert (
        dict(chosen.info["validation"]["curve"]) == lengths.to_dict() and chosen.best_step == lengths.idxmin()
    )
    assert_same_run(chosen, train(**shared))
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'pass@1'"):
        train(best_metric="pass1")


def test_the_start_is_the_result_where_nothing_beats_it(train, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "validate", lambda context, samples: math.exp(-context.step))
    with pytest.warns(UserWarning, match="the result is the starting model"):
        run = train(steps=4, eval_every=1, patience=2, best_metric="score")
    assert (run.last_step, run.best_step) == (2, 0)
    assert wb.chat(run, "Make 8 from 3,5").samples.response.nunique() == 1
    assert "reported at step 0" in wb.views.report([run], tmp_path / "report.html").read_text()


def test_a_name_that_is_both_a_setting_and_a_stages_own_is_pointed_out(train, capsys):
    @dataclasses.dataclass(frozen=True)
    class Best:
        top_k: int = 1

        def __call__(self, batch):
            return self.top_k * batch.reward

    run = train(wb.method("grpo").replace(credit=Best()), top_k=5, credit__top_k=2)
    assert run.settings.top_k == 5 and run.tokens.credit.max() == 2
    assert "write credit.top_k" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["pass@1", "score"])
def test_a_metric_that_cannot_move_is_refused_with_those_that_can(project, metric):
    rows = [{"prompt": f"Say {n}.", "chosen": "yes", "rejected": "no"} for n in range(30)]
    with pytest.raises(wb.WorkbenchError, match=r"measures nothing here\. Choose from: .*pair_accuracy"):
        bytewise.train("dpo", task=rows, best_metric=metric)


def test_pairs_are_validated_on_the_validation_pools_own(project):
    rows = [{"prompt": f"Say {n}.", "chosen": "yes", "rejected": "no"} for n in range(30)]
    run = bytewise.train("dpo", task=rows, best_metric="pair_accuracy", learning_rate=1e-2)
    assert [value for _, value in run.info["validation"]["curve"]] == [0.5, 1]
    assert run.evaluations.pair_accuracy.notna().all()


def test_an_epoch_is_of_the_prompts_that_fit(project):
    rows = [{"question": f"{n}" + "?" * 200 * (n % 4 > 0), "answer": "1"} for n in range(120)]
    with pytest.warns(UserWarning, match="left out"):
        run = bytewise.train(
            task=rows, epochs=1, max_prompt_tokens=150, prompts_per_step=1, samples_per_prompt=2
        )
    assert set(run.episodes.problem_id.value_counts()) == {2} and run.last_step > 15


def test_ones_own_optimiser_cannot_change_on_resuming_either(train):
    run = train(optimizer=functools.partial(torch.optim.AdamW, betas=(0.5, 0.9)))
    with pytest.raises(wb.WorkbenchError, match="optimizer cannot change"):
        wb.resume(run, steps=3, optimizer=functools.partial(torch.optim.AdamW, betas=(0.9, 0.9)))
