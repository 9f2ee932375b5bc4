"""What-if: a stored step's rewards through other credit rules, with no model and no training."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.core.batch import Batch, scatter
from workbench.core.checked import checked
from workbench.core.episode import Episode, Turn
from workbench.core.errors import WorkbenchError, unknown
from workbench.core.method import Method
from workbench.core.problem import Problem
from workbench.core.settings import Settings
from workbench.core.stages import hyperparameters_of, memory_of, name_of
from workbench.core.values import Count
from workbench.launch.request import as_method
from workbench.launch.restore import probing_turn, trained_here
from workbench.methods.catalog import catalog
from workbench.probes.rules import Knob, as_rules, is_number, knobs_of, turned
from workbench.runs.run import Run, Runs, load_runs
from workbench.training.columns import LOGGED_NEEDS, Columns, trainable_tokens
from workbench.training.context import Context
from workbench.training.step import assign_credit
from workbench.training.update import loss_weights
from workbench.views.view import View
from workbench.views.whatif import Replayed, WhatIf

_DEFAULT_RULES = ("dr_grpo", "forking_tokens")
_ROLES = ("credit", "reweight", "aggregate")


@checked
def what_if(
    runs: Runs, *rules: Any, step: Count | None = None, sliders: Mapping[str, Sequence[Any]] | None = None
) -> View:
    """A logged step as it was trained, beside the credit that other rules would have given it.

    A rule is a method, its name, or a credit function. Their hyperparameters get sliders, whose values
    `sliders` can give by name.
    """
    loaded = list(map(trained_here, load_runs(runs)))
    base = as_method("grpo").replace(
        aggregate=(_aggregating_method(loaded[0]) or as_method("grpo")).stage("aggregate")
    )
    methods = as_rules(rules or _DEFAULT_RULES, base)
    knobs = [list(knobs_of(method, sliders or {})) for method in methods]
    names = {knob.name for own in knobs for knob in own}
    for name in set(sliders or ()) - names:
        raise unknown("hyperparameter", name, names)
    steps = functools.lru_cache(2)(StoredStep)

    def replay(run: Run, step: int, rule: int, positions: tuple[int, ...]) -> Replayed:
        if rule == 0:
            return steps(run, step).as_trained()
        values = [knob.values[position] for knob, position in zip(knobs[rule - 1], positions, strict=True)]
        return steps(run, step).under(turned(methods[rule - 1], knobs[rule - 1], values))

    described = [(method.name, list(map(_slider, own))) for method, own in zip(methods, knobs, strict=True)]
    return WhatIf(loaded, step, [("as trained", []), *described], replay)


def _slider(knob: Knob) -> dict[str, Any]:
    labels = [f"{value:g}" if is_number(value) else str(value) for value in knob.values]
    numeric = all(map(is_number, knob.values))
    return {"name": knob.name, "labels": labels, "start": knob.values.index(knob.default), "numeric": numeric}


def _aggregating_method(run: Run) -> Method | None:
    """The built-in method that the run's denominator came from. Stored code is never executed."""
    stage = next((stage for stage in run.info["method"]["stages"] if stage["role"] == "aggregate"), None)
    if stage is None or stage["from"] not in catalog():
        return None
    method, stored = as_method(stage["from"]), run.info["method"]["hyperparameters"]
    own = hyperparameters_of(method.stage("aggregate")).keys() & stored.keys()
    method = method.configure(**{name: stored[name] for name in own})
    return method if name_of(method.stage("aggregate")) == stage["name"] else None


class StoredStep:
    """The episodes that one step trained on, as a batch again."""

    def __init__(self, run: Run, step: int) -> None:
        self.run, self.step, self.settings = run, step, run.settings_at(step)
        self.episodes = run.at("episodes", step).query("trained")
        columns = ["episode", "turn", "token_id", "logprob", "entropy", "ref_logprob", "credit", "mask"]
        valued = [name for name in run.columns_at("tokens", step) if name in ("value", *LOGGED_NEEDS)]
        tokens = run.at("tokens", step, columns + valued)
        self.tokens = tokens[tokens.episode.isin(self.episodes.episode)]
        self.batch = batch = Batch.from_episodes(
            _episodes(self.episodes, self.tokens, run.at("turns", step)), self.settings.max_new_tokens
        )
        if len(batch):
            # The sampler's log-probs are the old ones, to within logprob_gap.
            stored = {name: self._column(name) for name in ("ref_logprob", *valued)}
            stored["old_logprob"] = batch.sampler_logprob
            whole = {name: column for name, column in stored.items() if not column.isnan().any()}
            rewards = {
                name: self.episodes[name].to_numpy()
                for name in ("reward", "score", "cluster")
                if name in self.episodes
            }
            self.batch = batch.replace(**rewards, **whole)

    def as_trained(self) -> Replayed:
        batch = self._trained().replace(credit=self._column("credit"), mask=self._column("mask"))
        replaced = "method_hash" in self.run.changed_since(self.step)
        return self._replayed(batch, None if replaced else _aggregating_method(self.run))

    def under(self, method: Method) -> Replayed:
        method = dataclasses.replace(
            method, parts=tuple(part for part in method.parts if part.role in _ROLES)
        )
        with probing_turn():
            context = _Replay(method, self.settings)
            context.begin(self.step)
            # Copies, since a rule may write into what it is given.
            columns = {name: column.clone() for name, column in self._trained().columns.items()}
            batch = dataclasses.replace(self.batch, columns=columns, logged={}, _context=context)
            batch = assign_credit(batch.replace(mask=trainable_tokens(batch, context.settings)))
        remembers = bool(context.problem_state) or any(
            memory_of(part.stage, part.stage) for part in context.method.parts
        )
        return self._replayed(batch, method, "Its memory starts empty, as at step 1." * remembers)

    def _trained(self) -> Batch:
        if not len(self.batch):
            raise WorkbenchError("This step trained on no episode.")
        return self.batch

    def _column(self, name: str) -> Tensor:
        return scatter(torch.tensor(self.tokens[name].to_numpy()), self.batch.sampled)

    def _replayed(self, batch: Batch, method: Method | None, note: str = "") -> Replayed:
        """`weighted` is scaled so that a plain mean over the step's tokens leaves credit as it is."""
        credit = batch.credit * batch.mask
        weight = (
            loss_weights(method, batch, batch.sampled).objective * batch.sampled.sum()
            if method
            else torch.nan
        )
        number = dict(zip(self.batch.episodes, self.episodes.episode, strict=True))
        columns = {"credit": credit, "weighted": credit * weight, "mask": batch.mask.double()}
        episode = np.repeat([number[episode] for episode in batch.episodes], batch.length.tolist())
        return Replayed(
            pd.DataFrame({name: column[batch.sampled].numpy() for name, column in columns.items()}, episode),
            note,
        )


def _episodes(rows: pd.DataFrame, tokens: pd.DataFrame, played: pd.DataFrame) -> list[Episode]:
    lists = [tokens[name].tolist() for name in ("token_id", "logprob", "entropy")]
    starts = np.flatnonzero(tokens[["episode", "turn"]].diff().ne(0).any(axis=1)).tolist()
    turns: dict[int, list[Turn]] = {}
    lacking: Any = _Lacking("a turn's context")
    played = played.assign(measures=[json.loads(text or "{}") for text in played.measures])
    infos = played.set_index(["episode", "turn"]).to_dict("index")
    for episode, start, end in zip(
        tokens.episode.iloc[starts], starts, [*starts[1:], len(tokens)], strict=False
    ):
        ids, logprob, entropy = (tuple(values[start:end]) for values in lists)
        own = turns.setdefault(episode, [])
        own.append(Turn(lacking, ids, logprob, entropy, _StoredInfo(infos.get((episode, len(own)), {}))))
    details: Any = _Lacking("a problem's solution, hints or data")
    return [
        Episode(
            Problem(row.problem_id, row.prompt, row.gold, row.category, details, details, details),
            row.group,
            tuple(turns[row.episode]),
            row.response,
            row.correct,
            row.truncated,
            row.origin,
            row.error,
        )
        for row in rows.itertuples()
    ]


def _lacks(what: str) -> WorkbenchError:
    return WorkbenchError(f"It needs {what}, which a stored step lacks. wb.audit runs it with a model.")


class _Lacking:
    """Stands for what a run does not store, and says so when it is used."""

    def __init__(self, what: str) -> None:
        self._what = what

    def _refuse(self, *_: Any) -> NoReturn:
        raise _lacks(self._what)

    __getattr__ = __getitem__ = __iter__ = __len__ = __str__ = __add__ = __radd__ = __contains__ = _refuse


class _StoredInfo(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        raise _lacks(f"a turn's {key}")


class _NoModels(_Lacking):
    def without_names(self) -> Self:
        return self


class _StoredColumns(Columns):
    def value(self, batch: Batch) -> Tensor:
        raise WorkbenchError("It needs a critic's values, and this run trained no critic.")

    def _old_logprob(self, batch: Batch) -> Tensor:
        raise WorkbenchError("It needs old_logprob, which this step did not log for every episode.")

    def ref_logprob(self, batch: Batch) -> Tensor:
        raise WorkbenchError(
            "It needs ref_logprob, which this step did not log for every episode. A run with "
            "kl_log_share=1 and fresh=True does."
        )


class _Replay(Context):
    def __init__(self, method: Method, settings: Settings) -> None:
        lacking: list[Any] = [_Lacking("the task"), _NoModels("a model"), _Lacking("the rewards")._refuse]
        super().__init__(method, settings, *lacking)
        self.columns = _StoredColumns(self.rollouts)

    def sample(self, *_: Any, **__: Any) -> NoReturn:
        raise _lacks("a model")

    def collect(self, prompts: int | None = None) -> Batch:
        raise _lacks("more rollouts")
