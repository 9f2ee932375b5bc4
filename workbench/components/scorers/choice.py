"""Let the user choose a stage's step scorer."""

from dataclasses import dataclass
from pathlib import Path

from workbench.components.scorers.judge import INSTRUCTION, Judge
from workbench.components.scorers.learned import learned_scorer
from workbench.core.errors import WorkbenchError, unknown
from workbench.core.hooks import StepScorer
from workbench.core.values import Count, PathText
from workbench.training.context import Context
from workbench.training.segments import exact_scorer

EXACT, LEARNED, SELF = BUILT_IN = "exact", "learned", "self"


@dataclass(frozen=True)
class ScoredSteps:
    """The base of a stage that reads `step_score`, and lets the user choose who gives it.

    `scorer` is `exact`, `learned`, a causal model to serve as judge, or `self` for the policy. The learned
    one is trained on `scorer_problems` problems, or else on as many as 128 steps would see.
    """

    scorer: PathText = EXACT
    scorer_problems: Count | None = None

    needs = frozenset({"step_index", "step_score"})

    def __post_init__(self) -> None:
        if self.other_models and "/" not in self.scorer and not Path(self.scorer).expanduser().is_dir():
            hint = unknown("scorer", self.scorer, BUILT_IN)
            raise WorkbenchError(f"{hint} A judge is a model's folder, or its owner/name on the Hub.")

    @property
    def other_models(self) -> list[str]:
        return [] if self.scorer in BUILT_IN else [self.scorer]

    def step_scorer(self, context: Context) -> StepScorer:
        """Make it once for the run, however many stages name it."""
        scorers, key = context.cache.setdefault("step_scorers", {}), (self.scorer, self.scorer_problems)
        if key not in scorers:
            scorers[key] = self._made(context)
        scorer: StepScorer = scorers[key]
        return scorer

    def _made(self, context: Context) -> StepScorer:
        if self.scorer == EXACT:
            return exact_scorer(context.task)
        if self.scorer == LEARNED:
            return learned_scorer(context, self.scorer_problems)
        models = context.models
        return Judge(
            models.policy if self.scorer == SELF else models.helper("judge", self.scorer, INSTRUCTION),
            context.task,
        )


def scorer_tokens(context: Context) -> int:
    """Count those that were generated to train the run's scorers, here or by an earlier run."""
    return sum(getattr(scorer, "tokens", 0) for scorer in context.cache.get("step_scorers", {}).values())
