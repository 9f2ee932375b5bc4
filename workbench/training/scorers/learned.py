"""A process reward model, trained once on the starting model's own responses and kept in the cache.

A step counts as right if any continuation from its end succeeds, and the last if the response does
(Wang et al. 2024, Math-Shepherd). Its labels come from training problems, and it is never shown an answer.
"""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from workbench.errors import WorkbenchError
from workbench.files import atomic, cache_dir, digest, locked, source_digest
from workbench.models.reader import Ids
from workbench.models.scoring import Row
from workbench.models.value import VerifierModel
from workbench.progress import bar
from workbench.runs.fingerprint import TRAINING_CODE
from workbench.runs.functions import function_named, identity_of
from workbench.runs.lineage import is_built_in
from workbench.runs.provenance import numerical_packages, versions
from workbench.tasks.names import is_function
from workbench.tasks.task import Problem
from workbench.training.context import Context
from workbench.training.prefixes import continuations

Attempt = tuple[Problem, str]
Labelled = list[tuple[Attempt, list[bool]]]
_STEPS_OF_PROBLEMS, _PROBLEMS_AT_ONCE = 128, 64
_RESPONSES, _CONTINUATIONS = 8, 8
_EPOCHS, _BATCH, _HEAD_RATE = 3, 32, 0.01
_DECIDING = {"max_new_tokens", "temperature", "top_p", "truncated", "lora_rank", "lora_alpha", "load_in_4bit"}
_DECIDING |= {"system_prompt", "use_chat_template", "chat_template_kwargs", "precision", "sampler", "backend"}
_DECIDING |= {"prompt_template", "stop"}
_CODE_AT_IMPORT = source_digest(*TRAINING_CODE)


class LearnedScorer:
    def __init__(self, context: Context) -> None:
        self._context, body = context, context.policy.starting_weights()
        # An adapter's random half depends on the run's seed, and this model must not.
        generator = torch.Generator().manual_seed(0)
        for weight in (weight for name, weight in body.items() if ".lora_A." in name):
            weight.copy_((2 * torch.rand(weight.shape, generator=generator) - 1) / weight.shape[1] ** 0.5)
        self.model = VerifierModel(context.policy, body)
        # Generated to label its training data.
        self.tokens = 0

    def __call__(self, attempts: Sequence[Attempt]) -> list[list[float]]:
        rows = [self.row(*attempt) for attempt in attempts]
        chances = iter(self.model.values([[row] for row in rows if any(row.scored)]).sigmoid().tolist())
        return [list(islice(chances, sum(row.scored))) for row in rows]

    def row(self, problem: Problem, response: str) -> Row:
        """Each step is read at its own last token, so that nothing after it counts."""
        context, ids, scored = self._context, list[int](), [False]
        for start, end in context.task.steps(response):
            text = response[start:end]
            ids += (step := context.policy.text.encode(text) if start else _ids_of(context, text))
            scored += [False] * len(step)
            scored[-1] = True
        return Row(context.prompt_ids(problem), (*ids, 0), tuple(scored))

    def fit(self, labelled: Labelled, rng: np.random.Generator) -> None:
        settings, optimizer = self._context.settings, self.model.optimizer()
        rate = 3e-4 if is_built_in(settings) else 2e-4 if settings.lora_rank else 1e-5
        units = [[self.row(*attempt)] for attempt, _ in labelled]
        order = np.concatenate([rng.permutation(len(units)) for _ in range(_EPOCHS)])
        batches = np.array_split(order, math.ceil(len(order) / _BATCH))
        with bar("Training the step scorer (once)", len(batches), show=settings.progress) as shown:
            for done, chosen in enumerate(batches):
                labels = [torch.tensor(labelled[index][1]).float() for index in chosen]

                def loss_of(places: slice, logits: Tensor, labels: list[Tensor] = labels) -> Tensor:
                    wanted, entropy = torch.cat(labels[places]), torch.nn.BCEWithLogitsLoss(reduction="sum")
                    return entropy(logits, wanted) / sum(map(len, labels))

                for group, peak in zip(optimizer.param_groups, (rate, _HEAD_RATE), strict=True):
                    group["lr"] = peak * min((done + 1) / 20, 1 - done / len(batches))
                if not math.isfinite(self.model.backpropagate([units[i] for i in chosen], loss_of, 1.0)[1]):
                    raise WorkbenchError("The step scorer's gradient is not finite. Try precision fp32.")
                optimizer.step()
                optimizer.zero_grad()
                shown.update()


def learned_scorer(context: Context, problems: int | None) -> LearnedScorer:
    """The same for every seed and learning rate. It uses none of the run's budget or random numbers."""
    pool = context.task.train[: problems or _STEPS_OF_PROBLEMS * context.settings.prompts_per_step]
    scorer, path, rng = LearnedScorer(context), _path(context, pool), np.random.default_rng(0)

    def train() -> None:
        labelled, scorer.tokens = monte_carlo_labels(context, pool, rng)
        scorer.fit(labelled, rng)

    if path is None:
        train()
        return scorer
    with locked(path.with_suffix(".lock"), "training the step scorer"):
        if not path.exists():
            train()
            weights = {name: one.detach().cpu().contiguous() for name, one in scorer.model.weights.items()}
            with atomic(path) as scratch:
                save_file(weights | {"tokens": torch.tensor(scorer.tokens)}, scratch)
    scorer.model.set_weights(stored := load_file(path))
    scorer.tokens = int(stored["tokens"])
    return scorer


def monte_carlo_labels(
    context: Context, pool: Sequence[Problem], rng: np.random.Generator
) -> tuple[Labelled, int]:
    """The starting model's distinct responses, with a label for each step. And the tokens that this took."""
    labelled, tokens, policy = Labelled(), 0, context.policy
    with (
        policy.as_it_started(),
        bar("Labelling steps (once)", len(pool), unit="problem", show=context.settings.progress) as shown,
    ):
        for first in range(0, len(pool), _PROBLEMS_AT_ONCE):
            more, spent = _labels(context, problems := pool[first : first + _PROBLEMS_AT_ONCE], rng)
            labelled, tokens = labelled + more, tokens + spent
            shown.update(len(problems))
    if len({label for _, labels in labelled for label in labels}) < 2:
        raise WorkbenchError(
            f"The starting model's steps on {len(pool)} problems were all right or all wrong, so a scorer "
            "has nothing to learn. Raise scorer_problems or max_new_tokens, or choose another scorer."
        )
    return labelled, tokens


def _labels(context: Context, problems: Sequence[Problem], rng: np.random.Generator) -> tuple[Labelled, int]:
    drawn = continuations(context, [(problem, ()) for problem in problems], _RESPONSES, rng)
    outcomes = {
        (problem, one.response): one.correct
        for problem, own in zip(problems, drawn, strict=True)
        for one in own
        if one.response.strip() and not one.error
    }
    inner = {
        (problem, text): [(problem, text[:end]) for _, end in context.task.steps(text)[:-1]]
        for problem, text in outcomes
    }
    prefixes = list(dict.fromkeys(prefix for own in inner.values() for prefix in own))
    starts = [(problem, _ids_of(context, text)) for problem, text in prefixes]
    continued = continuations(context, starts, _CONTINUATIONS, rng)
    can_succeed = {
        prefix: any(one.correct for one in own) for prefix, own in zip(prefixes, continued, strict=True)
    }
    labelled = [(key, [*map(can_succeed.__getitem__, inner[key]), right]) for key, right in outcomes.items()]
    return labelled, sum(one.generated for own in (*drawn, *continued) for one in own)


def _ids_of(context: Context, response: str) -> Ids:
    """A thought that the template opened is already in the prompt."""
    text = context.policy.text
    return text.encode(response.removeprefix(text.response(())))


def _path(context: Context, pool: Sequence[Problem]) -> Path | None:
    """None where the code or the checker cannot be vouched for: a stale scorer is worse than a slow one."""
    settings, code = context.settings, source_digest(*TRAINING_CODE)
    checker = identity_of(function_named(name)) if is_function(name := settings.checker or "") else None
    if code != _CODE_AT_IMPORT or (checker and checker.doubt):
        return None
    given = [context.policy.source.identity, context.task.digest, [problem.id for problem in pool], checker]
    machine = [code, versions(*numerical_packages(settings)), settings.device.partition(":")[0]]
    key = digest([given, machine, settings.model_dump(include=_DECIDING)])
    return cache_dir() / f"scorer-{key[:16]}.safetensors"
