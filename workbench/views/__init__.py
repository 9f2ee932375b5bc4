"""Views of stored runs. Each takes a run, a run folder, a folder of runs, or a list of these."""

from workbench.views.coverage import pass_at_k
from workbench.views.curves import lines, metric
from workbench.views.entropies import entropy
from workbench.views.explain import claim, slider, source
from workbench.views.explorer import credit
from workbench.views.page import report

__all__ = ["claim", "credit", "entropy", "lines", "metric", "pass_at_k", "report", "slider", "source"]
