"""Load the functions, classifiers and runs that the setting `rewards` names."""

import functools
from collections import Counter
from collections.abc import Sequence

import torch

from workbench.components.classifier import Classifier
from workbench.components.reward_functions import RewardFunction, chat_of
from workbench.components.run_reward import Reply, RunReward
from workbench.core.batch import Batch
from workbench.core.errors import WorkbenchError
from workbench.core.settings import OF_ANY_TASK, Settings
from workbench.core.task import Judge, Task
from workbench.models.sources import locate
from workbench.rollout.rewards import PREFIX, RewardPart, Rewards
from workbench.runs.lineage import is_run
from workbench.tasks.functions import function_named, is_model, label_of
from workbench.tasks.names import is_function


def load_rewards(settings: Settings, task: Task) -> Rewards:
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
    else:
        return RewardFunction(function, label_of(name), task)
    return lambda samples, _: model(list(map(chat_of, samples)))


def labels_of(names: Sequence[str]) -> list[str]:
    """Name each reward's column. Namesakes are numbered."""
    labels, seen = [], Counter[str]()
    for label in map(label_of, names):
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}_{seen[label]}")
    return labels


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
        if not is_model(function := function_named(name)):
            RewardFunction(function, label_of(name), task)
