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

from workbench.components.prefixes import continuations
from workbench.components.value_model import GAIN, ValueModel
from workbench.core.behaviour import BEHAVIOUR
from workbench.core.episode import Ids, Row
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, cache_dir, digest, locked
from workbench.core.fingerprint import fingerprint
from workbench.core.problem import Problem
from workbench.core.progress import bar
from workbench.models.builtin.scoring import states_before
from workbench.models.host import copy_of
from workbench.models.model import Model
from workbench.models.protocols import Weights
from workbench.runs.lineage import is_built_in
from workbench.runs.provenance import numerical_packages, versions
from workbench.tasks.functions import function_named, identity_of
from workbench.tasks.names import is_function
from workbench.training.context import Context

Attempt = tuple[Problem, str]
Labelled = list[tuple[Attempt, list[bool]]]
_STEPS_OF_PROBLEMS, _PROBLEMS_AT_ONCE = 128, 64
_RESPONSES, _CONTINUATIONS = 8, 8
_EPOCHS, _BATCH, _HEAD_RATE = 3, 32, 0.01
_DECIDING = {"max_new_tokens", "temperature", "top_p", "truncated", "lora_rank", "lora_alpha", "load_in_4bit"}
_DECIDING |= {"system_prompt", "use_chat_template", "chat_template_kwargs", "precision", "sampler", "backend"}
_DECIDING |= {"prompt_template", "stop", "top_k", "min_p"}
_DECIDING |= {"lora_targets", "lora_modules_to_save", "use_rslora", "continue_adapter"}


class VerifierModel(ValueModel):
    """A value model that also weighs its own mean log-prob of the tail so far.

    Whether a token is the one that it expected is hard for a small model to read off its states.
    """

    def __init__(self, base: Model, body: Weights) -> None:
        super().__init__("step_scorer", base, body)
        self._trust = torch.zeros(1, device=self.head.device, requires_grad=True)
        self.parameters["likelihood_head"] = self._trust

    def _read(self, rows: Sequence[Row]) -> Tensor:
        network, whole = self.host.network, [row._replace(scored=(True,) * len(row.tail)) for row in rows]
        target = torch.tensor([token for row in rows for token in row.tail], device=network.device)
        with network.autocast():
            states, owners = states_before(network, whole)
            logprob = network.reader.score(states, owners, target, 1.0, False).logprob.float().cpu()
        so_far = [
            (own.cumsum(0) - own) / torch.arange(len(own)).clamp(min=1)
            for own in logprob.split([len(row.tail) for row in rows])
        ]
        values = self._of_states(states).index_select(0, owners).cpu()
        values = values + GAIN * self._trust.cpu() * torch.cat(so_far)
        return values.masked_select(torch.tensor([is_scored for row in rows for is_scored in row.scored]))


class LearnedScorer:
    def __init__(self, context: Context) -> None:
        self._context, body = context, copy_of(context.models.start.weights)
        # An adapter's random half depends on the run's seed, and this model must not.
        generator, is_new = torch.Generator().manual_seed(0), not context.settings.continue_adapter
        for weight in (weight for name, weight in body.items() if ".lora_A." in name and is_new):
            weight.copy_((2 * torch.rand(weight.shape, generator=generator) - 1) / weight.shape[1] ** 0.5)
        self.model = VerifierModel(context.models.policy, body)
        # Generated to label its training data.
        self.tokens = 0

    def __call__(self, attempts: Sequence[Attempt]) -> list[list[float]]:
        rows = [self.row(*attempt) for attempt in attempts]
        chances = iter(self.model.values([[row] for row in rows if any(row.scored)]).sigmoid().tolist())
        return [list(islice(chances, sum(row.scored))) for row in rows]

    def row(self, problem: Problem, response: str) -> Row:
        """Return each step is read at its own last token, so that nothing after it counts."""
        context, ids, scored = self._context, list[int](), [False]
        for start, end in context.task.steps(response):
            text = response[start:end]
            ids += (step := context.models.text.encode(text) if start else _ids_of(context, text))
            scored += [False] * len(step)
            scored[-1] = True
        return Row(context.rollouts.prompt_ids(problem), (*ids, 0), tuple(scored))

    def fit(self, labelled: Labelled, rng: np.random.Generator) -> None:
        # Always AdamW: this model is cached, and serves runs with any optimiser.
        groups = [{"params": [*own.values()]} for own in (self.model.body, self.model.heads())]
        settings, optimizer = self._context.settings, torch.optim.AdamW(groups, fused=True)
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
                if not math.isfinite(
                    self.model.backpropagate_values([units[i] for i in chosen], loss_of, 1.0)[1]
                ):
                    raise WorkbenchError("The step scorer's gradient is not finite. Try precision fp32.")
                optimizer.step()
                optimizer.zero_grad()
                shown.update()


def learned_scorer(context: Context, problems: int | None) -> LearnedScorer:
    """Train a step scorer, or load it from the cache.

    It serves every seed, and uses none of the run's budget or random numbers.
    """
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
            weights = {
                name: parameter.detach().cpu().contiguous()
                for name, parameter in scorer.model.parameters.items()
            }
            with atomic(path) as scratch:
                save_file(weights | {"tokens": torch.tensor(scorer.tokens)}, scratch)
    scorer.model.set_weights(stored := load_file(path))
    scorer.tokens = int(stored["tokens"])
    return scorer


def monte_carlo_labels(
    context: Context, pool: Sequence[Problem], rng: np.random.Generator
) -> tuple[Labelled, int]:
    """Label each step of the starting model's distinct responses by rollouts.

    Also returns the tokens that this took.
    """
    labelled, tokens = Labelled(), 0
    with (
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
    drawn = continuations(
        context, context.models.start, [(problem, ()) for problem in problems], _RESPONSES, rng
    )
    outcomes = {
        (problem, continuation.response): continuation.correct
        for problem, own in zip(problems, drawn, strict=True)
        for continuation in own
        if continuation.response.strip() and not continuation.error
    }
    inner = {
        (problem, text): [(problem, text[:end]) for _, end in context.task.steps(text)[:-1]]
        for problem, text in outcomes
    }
    prefixes = list(dict.fromkeys(prefix for own in inner.values() for prefix in own))
    starts = [(problem, _ids_of(context, text)) for problem, text in prefixes]
    continued = continuations(context, context.models.start, starts, _CONTINUATIONS, rng)
    can_succeed = {
        prefix: any(continuation.correct for continuation in own)
        for prefix, own in zip(prefixes, continued, strict=True)
    }
    labelled = [(key, [*map(can_succeed.__getitem__, inner[key]), right]) for key, right in outcomes.items()]
    return labelled, sum(continuation.generated for own in (*drawn, *continued) for continuation in own)


def _ids_of(context: Context, response: str) -> Ids:
    """Tokenise a response, less any opening of a thought that the template has put in the prompt."""
    text = context.models.text
    return text.encode(response.removeprefix(text.response(())))


def _path(context: Context, pool: Sequence[Problem]) -> Path | None:
    """Name the scorer's cache file, or give None where the checker cannot be vouched for, and so might make
    it stale.
    """
    settings, code = context.settings, [BEHAVIOUR, fingerprint(learned_scorer).digest]
    checker = identity_of(function_named(name)) if is_function(name := settings.checker or "") else None
    if checker and checker.doubt:
        return None
    given = [context.models.source.identity, context.task.digest, [problem.id for problem in pool], checker]
    machine = [code, versions(*numerical_packages(settings)), settings.device.partition(":")[0]]
    key = digest([given, machine, settings.model_dump(include=_DECIDING)])
    return cache_dir() / f"scorer-{key[:16]}.safetensors"
