"""One section of a report: runs that share a model, a task and a way of evaluating."""

import functools
from collections.abc import Collection

import pandas as pd

from workbench.analysis.arms import Arm, differences, evaluated_arms, training_settings
from workbench.analysis.cautions import cautions, command_for, why_apart
from workbench.analysis.claims import Judgement, judge_claim
from workbench.analysis.comparison import (
    compared_arms,
    has_results,
    is_measured,
    leading_metric,
    paired_builds,
    results_at_equal_steps,
    results_by,
    results_of,
    usable_baseline,
)
from workbench.analysis.findings import (
    answer,
    detectable_range,
    findings,
    model_of,
    name_of,
    setting_of,
)
from workbench.analysis.scaling import scaling_points, searches_of
from workbench.analysis.seeds import cost_curves, seed_results, spending, tokens_to_reach
from workbench.core.progress import counted
from workbench.runs.lineage import is_built_in
from workbench.runs.run import Run
from workbench.tasks.names import title_of
from workbench.views.coverage import pass_at_k
from workbench.views.curves import metric
from workbench.views.diagnosis import diagnose
from workbench.views.entropies import entropy
from workbench.views.explorer import credit
from workbench.views.outcomes import cost_chart, cost_of, forest_chart, forest_of
from workbench.views.plot import Plot
from workbench.views.reward_parts import rewards
from workbench.views.search import has_trees, scaling, tree
from workbench.views.swept import against, swept
from workbench.views.tables import (
    Table,
    categories_table,
    differences_table,
    efficiency_table,
    equal_steps_table,
    results_table,
    searches_table,
    tasks_table,
    verdict_table,
)
from workbench.views.view import View

_MOST_CURVES, _MOST_SWEPT = 8, 3
_TOY = (
    "This model has under a million parameters: its results are no evidence about large models, and neither "
    "confirm nor refute a paper."
)
_LEARNING = ("accuracy", "length", "grad_norm", "tied_share")


class Section:
    def __init__(self, runs: list[Run], baseline: str | None, elsewhere: list[Run], margin: float) -> None:
        """`elsewhere` holds a run of each other section."""
        self.runs, self.found = runs, evaluated_arms(runs, margin)
        self.heading = setting_of(runs[0], scorer_too=False)
        self.notes = why_apart(runs[0], elsewhere) + cautions(runs)
        self.base, self.metric = None, leading_metric(self.found)
        if has_results(self.found):
            self.base = usable_baseline(self.found, baseline)
            if baseline is not None and all(arm.label != baseline for arm in self.found):
                self.notes.insert(0, f"{baseline} has no row here, so {name_of(self.base)} is the baseline.")

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        return results_of(self.found, self.base) if self.base else pd.DataFrame()

    @functools.cached_property
    def equal_steps(self) -> pd.DataFrame:
        """The comparison again, where runs ended at different steps, as they do on a token budget."""
        ends = {run.last_step for arm in self.found if not arm.untrained for run in arm.runs}
        if self.base is None or self.metric is None or len(ends) < 2:
            return pd.DataFrame()
        metrics = [self.metric, *["greedy"] * is_measured("greedy", self.found)]
        return results_at_equal_steps(self.found, self.base, metrics)

    @functools.cached_property
    def seeds(self) -> pd.DataFrame:
        return seed_results(self.found)

    @functools.cached_property
    def costs(self) -> pd.DataFrame:
        return cost_curves(self.found)

    @functools.cached_property
    def searches(self) -> dict[Arm, pd.DataFrame]:
        return {arm: own for arm in self.found if len(own := searches_of(arm))}

    @functools.cached_property
    def answer(self) -> str:
        return answer(self.found, self.base) if self.base else "No run has finished with an evaluation yet."

    @functools.cached_property
    def headline(self) -> View | None:
        """The figure that shows the answer, and beside it the curves, unless they are too many to read."""
        charts = []
        if self.metric and self.verdicts:
            title = f"{self.metric}, 95% intervals"
            charts.append(forest_chart(self.results, self.metric) | {"title": title})
        if len(self.costs) and self.costs.step.max() > 0 and self.costs.method.nunique() <= _MOST_CURVES:
            charts.append(cost_chart(self.costs, "step") | {"title": "In training, over seeds"})
        return Plot.of(charts) if charts else None

    @functools.cached_property
    def trust(self) -> dict[str, str]:
        """What the answer rests on."""
        run, trained = self._first, [arm for arm in self.found if not arm.untrained]
        facts = {
            "Model": f"{model_of(run)}. {self._tuning} {self._caveat}",
            "Task": f"{title_of(run.settings.task)}. {self._evaluation}",
        }
        if trained:
            facts["Seeds"] = f"{_range([len(arm.runs) for arm in trained])} for each method."
            sizes = self.results[self.results.metric == self.metric].detectable
            if self.metric and (ends := detectable_range(sizes, self.metric)):
                facts["Seeds"] += f" A difference of {ends} is detectable."
            if any(arm.has_several_builds and len(set(arm.builds)) > 1 for arm in trained):
                facts["Seeds"] += " Seeds start from different builds of the model."
            if self.base and any(paired_builds(arm, self.base) for arm in compared_arms(self.base, trained)):
                facts["Seeds"] += (
                    " A paired difference uses only the builds that both sides have, so it need not be the "
                    "gap between their means."
                )
            if (looks := max(arm.looks for arm in trained)) > 1:
                facts["Seeds"] += f" Seeds were added to open cases, so intervals allow for {looks} looks."
        if trained and "steps" in self.seeds:
            spent = [
                f"{_range(known)} {words}"
                for name, words in (("steps", "steps"), ("tokens", "generated tokens"))
                if name in self.seeds and len(known := self.seeds[name].dropna())
            ]
            facts["Budget"] = f"{' and '.join(spent)} for each run."
        return facts

    @functools.cached_property
    def findings(self) -> list[str]:
        return findings(self.found, self.base) if self.base else []

    @functools.cached_property
    def claims(self) -> list[Judgement]:
        return [judged for arm in self.found if (judged := judge_claim(arm, self.found))]

    @functools.cached_property
    def verdicts(self) -> Table | None:
        if self.base is None or self.metric is None or not compared_arms(self.base, self.found):
            return None
        return verdict_table(self.results, self.metric, name_of(self.base))

    @functools.cached_property
    def details(self) -> list[Table]:
        if self.base is None:
            return []
        made = [
            results_table(self.results, self.seeds),
            equal_steps_table(self.equal_steps, name_of(self.base)),
            differences_table(self.results, self.metric, name_of(self.base)),
        ]
        for kind, table_of in (("task", tasks_table), ("category", categories_table)):
            made.append(table_of(results_by(kind, self.found, self.base), name_of(self.base)))
        points = {arm.label: scaling_points(arm, own) for arm, own in self.searches.items()}
        made.append(searches_table(points))
        target = float(self.base.table("pass@1").mean(axis=None))
        reach = tokens_to_reach(self.costs[: len(self.costs) * self._baseline_rose(target)], target)
        made.append(efficiency_table(self.seeds, reach, target, name_of(self.base)))
        return [table for table in made if table.rows]

    def _baseline_rose(self, final: float) -> bool:
        """And was evaluated on the way, or its curve would be a guess."""
        if self.metric != "pass@1":
            return False
        own = self.costs[self.costs.method == (self.base and self.base.label)].dropna(subset="tokens")
        return own.point.nunique() > 2 and bool(own[own.point == 0]["pass@1"].mean() < final)

    @property
    def tables(self) -> list[Table]:
        return [self.verdicts, *self.details] if self.verdicts else self.details

    @property
    def claim_rows(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"method": one.method, **one.claim, "against": one.base, "outcome": one.outcome, **one.result}
            for one in self.claims
        )

    @functools.cached_property
    def forest(self) -> View | None:
        return forest_of(self.results, self.metric, self.base) if self.base and self.verdicts else None

    @functools.cached_property
    def views(self) -> dict[str, View]:
        """Give the views by their folds' titles. An imported run may have nothing for some."""
        runs, ours = self.runs, any(run.origin == "trained" for run in self.runs)
        logged = [
            name
            for name in (*_LEARNING, "entropy")
            if ours or any(run.metrics[name].notna().any() for run in runs)
        ]
        views = {
            f"The effect of {name}": against(runs, name, self.metric)
            for name in swept(runs)[:_MOST_SWEPT]
            if self.base and self.metric
        }
        if len(self.costs):
            views["Cost in steps, tokens and time"] = cost_of(self.costs)
        if self.searches:
            views["Search at test time"] = scaling(runs)
        if self.metric == "pass@1" or (ours and not self.found):
            views["With several tries: pass@k"] = pass_at_k(runs)
        if "entropy" in logged or any(run.steps("tokens") for run in runs):
            views["Exploration: entropy"] = entropy(runs)
        if logged:
            names = [*(name for name in logged if name in _LEARNING), *self._rewards]
            views["Training curves"] = metric(runs, *names, title="Is it learning?")
            if any(len(run.settings.rewards or ()) > 1 for run in runs if run.origin == "trained"):
                views["The reward's parts"] = rewards(runs)
            views["Symptoms of trouble"] = diagnose(runs)
        views["The answers, token by token"] = credit(runs)
        return views | ({"The searches, step by step": tree(runs)} if any(map(has_trees, runs)) else {})

    @property
    def _rewards(self) -> list[str]:
        """The reward and its parts, where it is more than the verdict."""
        columns = [run.columns_at("episodes", run.last_step) for run in self.runs if run.origin == "trained"]
        parts = dict.fromkeys(name for own in columns for name in own if name.startswith("reward_"))
        return ["reward", *parts] if any("score" in own for own in columns) else []

    @property
    def scope(self) -> str:
        return " ".join(filter(None, [self._tuning, self._evaluation, self._caveat]))

    @property
    def _first(self) -> Run:
        return next((arm.runs[0] for arm in self.found), self.runs[0])

    @property
    def _caveat(self) -> str:
        return _TOY * (self._first.origin != "imported" and is_built_in(self._first.settings))

    @property
    def _tuning(self) -> str:
        rank = self._first.settings.lora_rank
        return (f"LoRA of rank {rank}." if rank else "Full fine-tuning.") * (self._first.origin == "trained")

    @property
    def _evaluation(self) -> str:
        run, settings = self._first, self._first.settings
        problems = self.found[0].evaluations[0].problem_id.nunique() if self.found else 0
        if run.origin == "imported":
            imported = f"Imported. {run.info['origin']['verdicts']}"
            if not problems:  # Its files may hold no evaluation, and then no number of samples.
                return imported
            samples = counted(settings.eval_samples, "sample")
            return f"{imported} {counted(problems, 'problem')} with at least {samples} each."
        return (
            f"Evaluated on {counted(problems, f'{settings.eval_split} problem')} with "
            f"{counted(settings.eval_samples, 'sample')} each, at temperature {settings.eval_temperature:g} "
            f"and up to {settings.eval_token_limit} tokens."
        )

    @property
    def shared_settings(self) -> str:
        different = differences(self.runs, training_settings)
        shared = training_settings(self.runs[0]).items()
        return ", ".join(
            f"{name}={value}" for name, value in shared if name not in different and value is not None
        )

    @property
    def commits(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (run.info["environment"]["git_commit"] for run in self.runs))))

    @property
    def run_rows(self) -> list[tuple[list[str], str | None]]:
        """Each run's facts, and the command that trains it again."""
        rows = []
        for run in self.runs:
            spent = spending(run).iloc[-1]
            costs = [f"{spent[name]:,.0f}".replace("nan", "?") for name in ("step", "tokens", "seconds")]
            commit = run.info["environment"]["git_commit"] or "unknown"
            rows.append(([run.path.name, run.status, *costs, commit], command_for(run)))
        return rows


def _range(counts: Collection[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (min(counts), max(counts))))
