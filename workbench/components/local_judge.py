"""A judge that runs here. It writes nothing: its verdict is the mean under its own odds of each last line."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import torch

from workbench.core.episode import Row
from workbench.core.settings import Settings
from workbench.models.named import Models
from workbench.models.sources import locate
from workbench.tasks.rewards.judge import Ask, Judge, Question
from workbench.tasks.rewards.verdict_cache import cached

_OF_THE_MACHINE = {"device", "precision", "backend", "fastest_path", "micro_batch_tokens"}


def on_this_machine(judge: Judge, machine: Settings) -> Ask:
    source = locate(judge.model)
    required = {name for name, field in Settings.model_fields.items() if field.is_required()}
    settings = Settings(**machine.model_dump(include=required | _OF_THE_MACHINE), steps=0, sampler="builtin")
    with torch.random.fork_rng(devices=[]):
        models = Models(source, settings, trains=False)
    return cached(
        functools.partial(_fetch, models), [source.identity, settings.precision], on_disk=judge.cache
    )


def _fetch(
    models: Models, questions: Sequence[Question], counts: Counter[str], keep: Callable[[int, float], None]
) -> None:
    model, text, units = models.policy, models.text.for_questions(""), {}
    for place, question in enumerate(questions):
        prompt = text.asking(text.inert(question.user), (("system", question.system),))
        lines = [text.encode(line) for line, _ in question.verdicts]
        # A text that is too long gets no verdict. Cut, it could hide anything in the rest.
        if model.has_room(prompt, max(map(len, lines))):
            units[place] = [Row(prompt, line, (True,) * len(line)) for line in lines]
            counts.update(calls=1, prompt_tokens=len(prompt))
    sizes = [len(row.tail) for rows in units.values() for row in rows]
    logprobs = iter(
        model.logprobs(list(units.values()), temperature=1.0).double().split(sizes) if sizes else ()
    )
    for place, rows in units.items():
        odds = torch.stack([next(logprobs).sum() for _ in rows]).softmax(0)
        keep(place, float(odds @ torch.tensor([value for _, value in questions[place].verdicts]).double()))
