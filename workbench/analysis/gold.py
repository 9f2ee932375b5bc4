"""Whether a run's responses could be correct at all. Under a judge alone, or on a file of pairs, none can."""

from workbench.runs.run import Run

_CHECKED_PARTS = ("reward_task", "reward_unit_tests")


def has_gold(run: Run, table: str, step: int) -> bool:
    """Tell from one step's `episodes` or `evaluations`. Without gold, accuracy is 0 and measures nothing."""
    columns = run.columns_at(table, step)
    # `score` is stored only where the reward is more than the checker's verdict.
    if run.settings.checker or run.origin == "imported" or "score" not in columns:
        return True
    checked = [name for name in (_CHECKED_PARTS if run.settings.rewards else ["score"]) if name in columns]
    samples = run.at(table, step, ["correct", "gold", *checked])
    return bool(samples.correct.any() or samples.gold.any() or samples[checked].count().any())
