"""Sort runs into experiments, which can be compared, and arms, whose runs differ only in their seed."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.estimators import (
    BY_RUN,
    SCORED,
    by_problem,
    optional_means,
    pass_at_every_k,
    with_tied_ratings,
)
from workbench.analysis.gold import has_gold
from workbench.analysis.metrics import learn_metrics
from workbench.analysis.verdicts import MARGIN
from workbench.core.errors import WorkbenchError
from workbench.core.files import digest
from workbench.core.settings import BY_CONTENTS, INCIDENTAL
from workbench.runs.lineage import began_from_a_run, hashes_of, root_of
from workbench.runs.run import Run
from workbench.tasks.functions import label_of, without_seed

UNTRAINED = "untrained"
# In format 1, this began the random stand-in for the hash of code that could not be vouched for.
_UNKNOWN = "unknown-"


@dataclass(frozen=True, eq=False)
class Arm:
    """Its results are from `step`, if that is given. Another arm within its `margin` is equivalent to it."""

    label: str
    runs: list[Run]
    untrained: bool = False
    step: int | None = None
    margin: float = MARGIN
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def evaluations(self) -> list[pd.DataFrame]:
        """Each seed's held-out samples from the end of the run, or from the step that validation chose."""
        tables = []
        for run in self.runs:
            step = self._step(run)
            optional = [
                name
                for name in run.columns_at("evaluations", step)
                if name in (*optional_means(), "task", "category", "confidence")
            ]
            tables.append(run.at("evaluations", step, [*SCORED, *optional]))
        return tables

    @functools.cached_property
    def has_gold(self) -> bool:
        return any(has_gold(run, "evaluations", self._step(run)) for run in self.runs)

    def _step(self, run: Run) -> int:
        return 0 if self.untrained else self.step or run.evaluated_steps[-1]

    @property
    def claim(self) -> dict[str, Any]:
        card = not self.untrained and self.runs[0].info["method"]["card"]
        return dict(card["claim"]) if card else {}

    @property
    def is_our_variant(self) -> bool:
        return bool(self.claim and self.runs[0].info["method"]["card"].get("is_our_variant"))

    def is_baseline_of(self, claim: dict[str, Any]) -> bool:
        method = self.runs[0].info["method"]
        wanted = claim.get("baseline_with", {}).items()
        return method["name"] == claim["baseline"] and wanted <= method["hyperparameters"].items()

    @property
    def is_control(self) -> bool:
        """Whether it ran with the settings that its own claim names as the baseline."""
        return bool(self.claim) and self.is_baseline_of(self.claim)

    @functools.cached_property
    def lay_idle(self) -> bool:
        """Whether the metrics that its claim names show that the method's own rule hardly ever acted."""
        # A control has that rule off on purpose, and may still differ from other methods in the rest.
        if not (least := self.claim.get("acts_if")) or self.is_control:
            return False
        logged = pd.concat(run.metrics.reindex(columns=least) for run in self.runs)
        return not (logged.fillna(0).mean() > pd.Series(least)).any()

    @functools.cached_property
    def looks(self) -> int:
        return 1 if self.untrained else max(run.looks for run in self.runs)

    @property
    def has_several_builds(self) -> bool:
        return "recipe" in root_of(self.runs[0])

    @property
    def builds(self) -> list[str]:
        """Name the build of the model that each run began from."""
        return [root_of(run)["identity"] for run in self.runs]

    def replicates(self, metric: str) -> pd.DataFrame:
        return self.independent_rows(self.table(metric))

    def independent_rows(self, by_seed: pd.DataFrame) -> pd.DataFrame:
        """Average the seeds that began from one build of the model. `by_seed` has a row for each run."""
        if not self.has_several_builds:
            return by_seed
        return by_seed.groupby(np.array(self.builds)).mean()

    @property
    def k(self) -> int:
        return self.runs[0].settings.eval_samples

    def table(self, metric: str) -> pd.DataFrame:
        """Seeds × problems. A metric of the whole run is a table of one problem."""
        if metric not in self._tables:
            if metric in BY_RUN:
                table = pd.DataFrame([[BY_RUN[metric](run.metrics)] for run in self.runs])
            elif metric == "pass@k":
                # An import may have more samples at one step than at another.
                table = pd.DataFrame([pass_at_every_k(samples)[self.k] for samples in self.evaluations])
            else:
                tables = map(with_tied_ratings, self.evaluations) if self.untrained else self.evaluations
                table = pd.DataFrame([by_problem(metric, samples) for samples in tables])
            if metric == "score" and (scored := table.notna().all()).any():
                table = table.loc[:, scored]  # A judge may have failed on all of a problem's samples.
            lacking = any(metric in run.info.get("origin", {}).get("lacks", ()) for run in self.runs)
            self._tables[metric] = table * math.nan if lacking else table
        return self._tables[metric]


def experiments(runs: Iterable[Run]) -> list[list[Run]]:
    """Runs that share a starting model, a task and a way of evaluating."""
    grouped: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        grouped[digest(conditions(run))].append(run)
    return list(grouped.values())


def arms(runs: Iterable[Run]) -> list[Arm]:
    """A seed that was run twice counts once. Arms of one name are labelled by how they differ."""
    learn_metrics(runs := list(runs))
    trained = {run.name for run in runs if run.origin == "trained"}
    grouped: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        apart = run.origin != "trained" and run.name in trained
        grouped[f"{run.name}, {run.origin}" if apart else run.name, digest(_recipe(run))].append(run)
    found, used = [], Counter[str]()
    for (name, _), members in grouped.items():
        namesakes = [others[0] for (other, _), others in grouped.items() if other == name]
        different = differences(namesakes, _recipe)
        # Hashes are shown only where nothing readable tells the arms apart.
        shown = [key for key in different if not key.endswith("_hash")] or different
        details = ", ".join(f"{key}={_recipe(members[0]).get(key)}" for key in shown)
        label = f"{name} ({details})" if details else name
        used[label] += 1
        found.append(Arm(label if used[label] == 1 else f"{label} #{used[label]}", _one_per_seed(members)))
    return found


def run_names(runs: list[Run]) -> list[tuple[str, str]]:
    """For each run, its arm's label and a name that no other has."""
    labels = {(run.name, digest(_recipe(run))): arm.label for arm in arms(runs) for run in arm.runs}
    own = [labels[run.name, digest(_recipe(run))] for run in runs]
    names = [f"{label}, seed {run.settings.seed}" for label, run in zip(own, runs, strict=True)]
    return [
        (label, name if names.count(name) == 1 else f"{name} ({run.path.name})")
        for label, name, run in zip(own, names, runs, strict=True)
    ]


def left_out(runs: list[Run]) -> str:
    """A sentence on the unfinished runs that give way to their arm's finished seeds."""
    kept = {run for arm in arms(runs) for run in arm.runs}
    names = [
        f"{name} ({run.status})"
        for run, (_, name) in zip(runs, run_names(runs), strict=True)
        if run not in kept and run.status != "finished"
    ]
    return f" Left out: {'; '.join(names)}." if names else ""


def evaluated_arms(runs: Iterable[Run], margin: float = MARGIN) -> list[Arm]:
    """The untrained model, if it was evaluated, then the finished runs' arms. All must be one experiment."""
    if isinstance(margin, bool) or not isinstance(margin, Real) or not 0 <= margin < 1:
        raise WorkbenchError(f"margin is a share, such as 0.02 for two points, and cannot be {margin!r:.40}.")
    runs = list(runs)
    if different := differences(runs, conditions):
        raise WorkbenchError(
            f"These runs differ in {', '.join(different)}, so their results cannot be pooled. "
            "Pass one kind at a time; a report gives each kind its own section."
        )
    starts = [run for run in runs if evaluated_untrained(run)]
    # Where all began from other runs, the first one's start stands for the untrained model.
    starts = [run for run in starts if not began_from_a_run(run)] or [
        run for run in starts if hashes_of(run)["model"] == hashes_of(starts[0])["model"]
    ]
    starts = [run for run in starts if not manages_context(run)] or starts
    # Its `best_of_n` must be in the reward of the runs that have one.
    rating = [run for run in starts if "best_of_n" in run.columns_at("evaluations", 0)]
    seeds = {run.settings.seed for run in rating}
    started = _one_per_seed(rating + [run for run in starts if run.settings.seed not in seeds])
    ended = [run for run in runs if run.status == "finished" and run.steps("evaluations")]
    # To evaluate a run again as it evaluated itself makes no new rival.
    ends = {(run.path.name, run.evaluated_steps[-1]) for run in ended}
    finished = arms(
        run
        for run in ended
        if (run.info.get("origin", {}).get("from"), run.steps("evaluations")[-1]) not in ends
    )
    found = [Arm(UNTRAINED, started, untrained=True)] * bool(started) + finished
    return [replace(arm, margin=margin) for arm in found]


def evaluated_untrained(run: Run) -> bool:
    """Step 0 of a run that was not trained here is its result, unless later steps follow."""
    steps = run.steps("evaluations")
    return 0 in steps and (run.origin == "trained" or len(steps) > 1)


def manages_context(run: Run) -> bool:
    """Its method helps in evaluation too, so its step 0 is more than the untrained model."""
    return bool(run.info["method"].get("manages_context"))


def scorer_of(run: Run) -> tuple[str, float] | None:
    """The model and temperature under which its evaluations' entropy was recomputed."""
    scored = run.info.get("recomputed") if run.origin == "imported" else None
    return (scored["identity"], scored["temperature"]) if scored else None


def differences(runs: list[Run], facts: Callable[[Run], dict[str, Any]]) -> list[str]:
    known = [facts(run) for run in runs]
    keys = dict.fromkeys(key for one in known for key in one)
    return [key for key in keys if any(one.get(key) != known[0].get(key) for one in known)]


def training_settings(run: Run) -> dict[str, Any]:
    """The settings in which arms can differ. A model and a task count by their contents instead."""
    left_out, own = {"seed", *BY_CONTENTS, *INCIDENTAL}, run.settings
    settings = {name: value for name, value in own if name not in left_out}
    rewards = None if run.origin == "imported" else " + ".join(map(label_of, own.rewards or ["task"]))
    others = {"start": without_seed(own.model) if began_from_a_run(run) else None}
    others["optimizer"] = own.optimizer and label_of(own.optimizer)
    others |= {
        role: name and without_seed(name)
        for role, name in (("reference", own.reference), ("teacher", own.teacher))
    }
    return settings | {"device": own.device and own.device.partition(":")[0], "rewards": rewards} | others


def conditions(run: Run) -> dict[str, Any]:
    """What runs must share to be compared. The task and the first model count by their contents."""
    plain = {name: value for name, value in run.settings.conditions.items() if name not in BY_CONTENTS}
    root = root_of(run)
    return {"model": root.get("recipe", root["identity"]), "task": run.info["determinants"]["task"]} | plain


def reward_of(run: Run) -> str:
    """Equal for runs whose `score` means the same."""
    recipe = _recipe(run)
    return digest([recipe.get(name) for name in ("rewards", "reward_weights", "rewards_hash")])


def unverified(run: Run) -> set[str]:
    """Which of `method` and `rewards` may read what no hash covers."""
    hashes = run.info["determinants"].items()
    return {*run.info.get("unverified", ()), *(name for name, value in hashes if value.startswith(_UNKNOWN))}


def _recipe(run: Run) -> dict[str, Any]:
    hashes = hashes_of(run)
    if hashes["method"].startswith(_UNKNOWN):
        hashes["method"] = digest(run.info["method"])
    if hashes.get("rewards", "").startswith(_UNKNOWN):
        del hashes["rewards"]
    elif "behaviour" in run.info and "rewards" in hashes:
        hashes["rewards"] = digest([hashes["rewards"], run.info["behaviour"]])
    resumed = [(event["step"], event["changes"]) for event in run.info["history"]]
    hashes["history"] = digest(resumed)
    recipe = training_settings(run) | {
        name: without_seed(value) if isinstance(value, str) else value
        for name, value in run.info["method"]["hyperparameters"].items()
    }
    if run.origin != "trained":
        recipe |= {"origin": run.origin} | run.info["origin"].get("recipe", {})
    return recipe | {f"{name}_hash": value[:6] for name, value in hashes.items()}


def _one_per_seed(runs: list[Run]) -> list[Run]:
    """The newest run of each seed. Unfinished runs count only where none has finished."""
    runs = [run for run in runs if run.status == "finished"] or runs
    newest = {run.settings.seed: run for run in sorted(runs, key=lambda run: run.info["created"])}
    return [newest[seed] for seed in sorted(newest)]
