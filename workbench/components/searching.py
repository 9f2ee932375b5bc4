"""What methods that search share: beams, scorers that cannot see the answer, and a procedure's frame."""

from dataclasses import dataclass

from workbench.components.procedure import Outcome, ProcedureRunner
from workbench.components.scorers.choice import EXACT, LEARNED, SELF, ScoredSteps, scorer_tokens
from workbench.components.search.choice import best, reduced
from workbench.components.search.held_out import Strategy, check_searchable, evaluate_search
from workbench.components.search.tree import Node, Scorer, Tree
from workbench.components.search.work import Work
from workbench.core.errors import WorkbenchError
from workbench.core.settings import Settings
from workbench.core.task import Task
from workbench.core.values import PathText
from workbench.runs.lineage import is_built_in
from workbench.training.context import Context


def beam_search(tree: Tree, scorer: Scorer, beams: int, width: int) -> Work[list[Node]]:
    """Keep the `beams` best by their last step, and extend each `width` ways. An ending takes up a beam."""
    ended, drawn = list[Node](), (yield from tree.grow([tree.root], beams * width))
    while drawn:
        yield from tree.score(drawn, scorer)
        kept = sorted(dict.fromkeys(drawn), key=lambda node: -node.score)[: beams - len(ended)]
        ended += [node for node in kept if node.ended]
        drawn = yield from tree.grow([node for node in kept if not node.ended], width)
    return ended


def best_by(scorer: Scorer, tree: Tree, count: int) -> Work[Node]:
    """Choose, of `count` responses, the one whose lowest step score is highest."""
    yield from tree.score(drawn := (yield from tree.sample(count)), scorer)
    return best(drawn, lambda node: reduced(node.scores, "min"))


class AtTestTime:
    """The base of a procedure that trains no policy, and answers by one of its `strategies`."""

    def strategies(
        self, context: Context, runner: ProcedureRunner
    ) -> tuple[list[Strategy], tuple[str, float]]:
        """List the strategies to measure, from the plainest on.

        Also returns the name and size of the run's own.
        """
        raise NotImplementedError

    @property
    def reads_requests(self) -> bool:
        """Whether the model must follow words that are added to the question."""
        return False

    def check_request(self, settings: Settings, task: Task) -> None:
        check_searchable(settings, task)

    def __call__(self, runner: ProcedureRunner) -> Outcome:
        with runner.at_the_start(whole=False) as context:
            tables = evaluate_search(context, *self.strategies(context, runner), runner.keep)
            tokens = context.rollouts.tokens + scorer_tokens(context)
        unread = "A built-in model has not learnt to read requests or to judge. Use a pretrained model."
        return Outcome(
            evaluation=tables["evaluations"],
            results=tables["results"],
            trees=tables["trees"],
            tokens=tokens,
            warnings=(unread,) * (self.reads_requests and is_built_in(context.settings)),
        )


@dataclass(frozen=True)
class WithAScorer(ScoredSteps, AtTestTime):
    scorer: PathText = LEARNED

    @property
    def reads_requests(self) -> bool:
        return self.scorer == SELF

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scorer == EXACT:
            raise WorkbenchError(
                f"The {EXACT} scorer reads the gold answer, which a search at test time must not see. "
                f"Set scorer to {LEARNED}, to {SELF}, or to a model as judge."
            )
