"""Load the functions, classifiers and runs that the setting `rewards` names."""

import functools
from collections.abc import Iterable, Sequence

import torch

from workbench.components.classifier import Classifier
from workbench.components.local_judge import on_this_machine
from workbench.components.reward_functions import RewardFunction, chat_of
from workbench.components.run_reward import Reply, RunReward
from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError
from workbench.core.settings import OF_ANY_TASK, Settings
from workbench.core.task import Judge, Task
from workbench.models.sources import locate
from workbench.rollout.rewards import PREFIX, RewardPart, Rewards
from workbench.runs.lineage import is_run
from workbench.tasks.functions import function_named, is_model, label_of, labels_of
from workbench.tasks.names import is_function
from workbench.tasks.rewards.judge import Ask
from workbench.tasks.rewards.judge import Judge as RubricJudge
from workbench.tasks.rewards.judging import Judging
from workbench.tasks.rewards.reward import Reward


def load_rewards(settings: Settings, task: Task) -> Rewards:
    task.check_machine()
    names = settings.rewards or ["task"]
    parts = [name if name in OF_ANY_TASK else _loaded(name, settings, task) for name in names]
    return Rewards(settings, task, dict(zip(labels_of(names), parts, strict=True)))


def _loaded(name: str, settings: Settings, task: Task) -> RewardPart:
    if is_run(name):
        return reward_of_a_run(name, settings, task)
    if not is_function(name):
        model = _classifier(name, settings)
    elif is_model(function := function_named(name)):
        model = Classifier.given(function)
    elif isinstance(function, RubricJudge):
        return Judging(function, task, _asking(function, settings))
    elif isinstance(function, Reward):
        return function.for_task(task)
    else:
        return RewardFunction(function, label_of(name), task)
    return lambda samples, _: model(list(map(chat_of, samples)))


def _asking(judge: RubricJudge, settings: Settings) -> Ask:
    if judge.endpoint is None:
        return on_this_machine(judge, settings)
    from workbench.tasks.rewards.endpoint import at_its_endpoint  # Its client takes a second to import.

    return at_its_endpoint(judge)


def local_judges(names: Iterable[str]) -> list[str]:
    """Name the models that judges among these rewards load, whose weights are part of a run's identity."""
    rewards = map(function_named, filter(is_function, names))
    return [reward.model for reward in rewards if isinstance(reward, RubricJudge) and not reward.endpoint]


def parts_in(batch: Batch, labels: Sequence[str]) -> torch.Tensor:
    """Stack the rewards with those labels, as [B, labels]."""
    return torch.stack([batch.columns[PREFIX + label] for label in labels], 1)


def reward_of_a_run(name: str, settings: Settings, task: Task) -> RewardPart:
    if (source := locate(name)).run is None:
        raise WorkbenchError(f"{name} is the model before any training, which rates every response alike.")
    rate = RunReward(source, settings)
    return lambda samples, _: rate(
        [
            Reply(sample.problem.prompt, task.history(sample.problem), sample.response, sample.judged)
            for sample in samples
        ]
    )


def _classifier(name: str, settings: Settings) -> Classifier:
    return Classifier.named(
        name, settings.device, torch.bfloat16 if settings.precision == "bf16" else torch.float32
    )


def with_judges(task: Task, settings: Settings) -> Task:
    """Give the task its judging classifiers, each of which is loaded when it is first asked."""

    def judge_named(name: str) -> Judge:
        model = functools.cache(lambda: _classifier(name, settings))
        return lambda pairs: model()(
            [
                [{"role": "user", "content": asked}, {"role": "assistant", "content": said}]
                for asked, said in pairs
            ]
        )

    return task.judged_by(judge_named)


def check_several(settings: Settings, who: str) -> None:
    if len(settings.rewards or ()) < 2:
        raise WorkbenchError(f'{who} needs two rewards or more. Try task="sums", rewards="task,brevity".')


def check_rewards(settings: Settings, task: Task) -> None:
    """Check that each reward function exists, and can be given what it takes. No model is loaded."""
    for name in filter(is_function, settings.rewards or ()):
        if isinstance(function := function_named(name), Reward):
            function.check_columns(task)
        elif not is_model(function):
            RewardFunction(function, label_of(name), task)
