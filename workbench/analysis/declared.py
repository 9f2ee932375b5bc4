"""The metrics that the stages of the runs read so far have declared."""

from collections.abc import Iterable

from workbench.core.metric import Metric
from workbench.runs.run import Run

DECLARED: dict[str, Metric] = {}


def learn_metrics(runs: Iterable[Run]) -> None:
    for run in runs:
        DECLARED.update(
            {fields["name"]: Metric(**fields) for fields in run.info["method"].get("metrics", ())}
        )
