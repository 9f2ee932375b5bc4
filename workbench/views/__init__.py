"""Views of stored runs. Each takes a run, a run folder, a folder of runs, or a list of these."""

from workbench.views.coverage import pass_at_k
from workbench.views.curriculum import curriculum, guidance, variants
from workbench.views.curves import lines, metric
from workbench.views.entropies import entropy
from workbench.views.explain import claim, slider, source
from workbench.views.explorer import credit
from workbench.views.fronts import frontier, pareto, proxy
from workbench.views.outcomes import cost, forest
from workbench.views.page import report, verdicts
from workbench.views.reward_parts import rewards
from workbench.views.search import scaling, tree
from workbench.views.swept import against

__all__ = [
    "against",
    "claim",
    "cost",
    "credit",
    "curriculum",
    "entropy",
    "forest",
    "frontier",
    "guidance",
    "lines",
    "metric",
    "pareto",
    "pass_at_k",
    "proxy",
    "report",
    "rewards",
    "scaling",
    "slider",
    "source",
    "tree",
    "variants",
    "verdicts",
]
