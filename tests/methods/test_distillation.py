import pytest
import torch

import workbench as wb
from tests.bytewise import built, saved
from tests.helpers import HOME, gradients, plain_log_probs, start
from tests.micro import TEACHER
from workbench.training.step import assign_credit


@pytest.mark.vectors("opd")
def test_the_credit_is_the_references(name, case):
    old, teacher = case["inputs"]["old_logp"], case["inputs"]["teacher_logp"]
    batch = wb.Batch.of([0] * len(old), old_logprob=old, teacher_logprob=teacher, credit=[0] * len(old))
    credited = wb.method(name, **case["params"]).stage("reweight")(batch)
    expected = [value for row in case["expected"]["advantages"] for value in row]
    assert credited.credit[batch.sampled].tolist() == pytest.approx(expected, abs=1e-6)
    assert float(credited.logged["teacher_kl"]) == pytest.approx(case["expected"]["teacher_kl"])


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_a_larger_teacher_scores_the_students_own_tokens(lora_rank):
    context = start("opd", lora_rank=lora_rank, temperature=0.8, **HOME["opd"])
    batch = assign_credit(context.collect(2))
    student, teacher = (context.models[name].host.network.model for name in ("policy", "teacher"))
    assert teacher.config.num_hidden_layers > student.config.num_hidden_layers
    for episode, credit in zip(batch.episodes, batch.credit, strict=True):
        (turn,) = episode.turns
        theirs, ours = (
            plain_log_probs(model, turn.context, turn.sampled, 0.8) for model in (teacher, student)
        )
        expected = (theirs - ours)[range(len(episode)), turn.sampled].double()
        torch.testing.assert_close(credit[: len(episode)], expected, atol=1e-4, rtol=0)
    assert gradients(batch)[0].any() and all(weight.grad is None for weight in teacher.parameters())


def test_the_student_nears_its_teacher_without_any_answer(train, micro):
    questions = [{"question": problem.prompt} for problem in wb.load_problems("countdown_easy")]
    settings = {"model": micro, "task": questions, "task_columns": {"answer": None}, "prompts_per_step": 16}
    teacher_kl = train("opd", teacher=TEACHER, steps=24, **settings).metrics.teacher_kl
    assert teacher_kl[-6:].mean() < 0.8 * teacher_kl[:6].mean()


def test_in_a_mix_the_teachers_credit_is_added_to_the_advantage():
    contexts = start("dr_grpo"), start("opd", **HOME["opd"]), start("dr_grpo+opd", **HOME["opd"])
    advantage, distilled, both = (assign_credit(context.collect()).credit for context in contexts)
    assert advantage.any() and distilled.any()
    torch.testing.assert_close(both, advantage + distilled)


def test_a_teacher_counts_by_its_weights_and_a_run_keeps_one_that_is_a_run(train):
    first, second = (train(seed=seed) for seed in (1, 2))
    run = train("opd", teacher=first)
    assert run.path == train("opd", teacher=first).path != train("opd", teacher=second).path
    first.path.rename(first.path.with_name(".gone"))
    assert wb.resume(run, steps=3).last_step == 3


def test_a_missing_unsuitable_or_idle_teacher_is_named(train, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Set teacher"):
        train("opd")
    with pytest.raises(wb.WorkbenchError, match="another vocabulary"):
        train("opd", teacher=saved(built(), tmp_path / "other"))
    assert not list(tmp_path.glob("runs/opd*"))
    with pytest.warns(UserWarning, match="teacher has no effect"):
        train(teacher=TEACHER)
