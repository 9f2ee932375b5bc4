"""Take a sweep's runs through a pool: start them, try again, tune, chain them, and stop cleanly."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from workbench.analysis.verdicts import MARGIN
from workbench.core.errors import WorkbenchError
from workbench.core.progress import announced_runs
from workbench.core.settings import BUILT_MODELS
from workbench.sweeps.earlier import Earlier
from workbench.sweeps.items import SPARE, Item, spelt
from workbench.sweeps.machine import Pool, Started
from workbench.sweeps.orders import Result
from workbench.sweeps.stopping import record_looks, wanted_at
from workbench.sweeps.tuning import Point, Trials

# A worker or a machine that is lost is no fault of the run's, so it uses up none of its retries.
_MOST_LOSSES = 3
_SECONDS_BETWEEN_POLLS = 0.1
# To draw the board of a thousand runs at every poll would take a seventh of a core from them.
_POLLS_PER_FRAME = 10
# A built-in model's size, task and seed.
Build = tuple[str, str, int]


class Schedule:
    """`items` grows as tuning asks for further trials. `baseline` and `margin` say which rows are open."""

    def __init__(
        self, items: list[Item], earlier: Earlier, baseline: str | None = None, margin: float = MARGIN
    ) -> None:
        self.items, self.earlier, self._baseline, self._margin = items, earlier, baseline, margin
        self._blocked: dict[Item, None] = {}
        self._started: dict[Item, Started] = {}
        # The builds on which a run has finished.
        self._built: set[Build | None] = set()
        # By a row's first trial, what all of them chose.
        self._chosen: dict[Item, Point | None] = {}
        self._looks = iter(range(1, 1 + max(item.look for item in items)))
        self._admit([item for item in items if item.state != SPARE])
        self._go_on()

    def run(self, pool: Pool, show: Callable[[], None]) -> None:
        try:
            while not all(item.has_ended for item in self.items):
                self._start(pool)
                show()
                for _ in range(_POLLS_PER_FRAME):
                    time.sleep(_SECONDS_BETWEEN_POLLS)
                    if self._collect():
                        self._go_on()
                        break
        finally:
            for started in self._started.values():
                started.stop()
            while self._started:
                time.sleep(_SECONDS_BETWEEN_POLLS / 4)
                self._collect(stopping=True)
            show()

    def _admit(self, items: Iterable[Item]) -> None:
        for item in items:
            item.state = "waiting"
            self._admit(parent for parent in item.parents.values() if parent.state == SPARE)
            if item.trials or item.parents:
                self._blocked[item] = None
            else:
                self._recall(item)

    def _go_on(self) -> None:
        """Release what can now run. When nothing is left, look at the results, and add seeds to open rows."""
        self._unblock()
        while all(item.has_ended for item in self.items) and (look := next(self._looks, 0)):
            wanted = wanted_at(look, self.items, self._baseline, self._margin)
            self._admit(item for item in wanted if item.state == SPARE)
            self._unblock()

    def _recall(self, item: Item) -> None:
        if run := self.earlier.run_of(item.job):
            item.folder = str(run.path)
            if self.earlier.is_done(item.job, run):
                item.state, item.detail = "finished", "done earlier"
                record_looks(item)
            elif run.status == "finished":
                item.detail = "trained earlier; its notebook runs to check"
            elif run.checkpoint_steps[-1]:
                item.detail = f"goes on from step {run.checkpoint_steps[-1]}"

    def _unblock(self) -> None:
        """Again whenever one ends at once, since others may have waited for that."""
        waiting = len(self._blocked)
        for item in list(self._blocked):
            if parents := [row for row, parent in item.parents.items() if not parent.has_ended]:
                item.detail = f"after {', '.join(parents)}"
            elif item.trials and not self._is_tuned(item.trials):
                item.detail = "after tuning"
            else:
                del self._blocked[item]
                try:
                    if not item.has_ended:
                        self._complete(item)
                except WorkbenchError as error:
                    item.state, item.detail = "failed", str(error)
        if 0 < len(self._blocked) < waiting:
            self._unblock()

    def _is_tuned(self, trials: list[Item]) -> bool:
        while trials[0] not in self._chosen and all(trial.has_ended for trial in trials):
            if further := (ended := Trials(trials)).further():
                place = self.items.index(trials[-1]) + 1
                self.items[place:place] = further
                trials += further
                self._admit(further)
            else:
                self._chosen[trials[0]] = ended.best
        return trials[0] in self._chosen

    def _complete(self, item: Item) -> None:
        """Give its job the runs that it builds on, and the settings that tuning chose."""
        item.detail = ""
        for row, parent in item.parents.items():
            if parent.state == "skipped":
                item.state, item.detail = "skipped", parent.detail
                return
            if parent.state != "finished":
                raise WorkbenchError(f"{row}, on which it builds, did not finish.")
        if item.parents:
            item.job = item.job.building_on({row: str(one.folder) for row, one in item.parents.items()})
        if item.trials:
            if (best := self._chosen[item.trials[0]]) is None:
                raise WorkbenchError("none of its tuning trials finished.")
            item.job, item.detail = item.job.changed(**best), f"tuned to {spelt(best)}"
        self._recall(item)

    def _start(self, pool: Pool) -> None:
        while item := self._next():
            order = item.job.order()._replace(
                timeout_minutes=item.level.timeout_minutes, retried=tuple(item.begun)
            )
            # None may pass it, or small jobs could keep one that needs several GPUs waiting for ever.
            if (started := pool.start(order, item.job.settings)) is None:
                return
            self._started[item] = started
            item.state, item.relay = "running", order.relay

    def _next(self) -> Item | None:
        """Take runs in order, but put off those that would only wait while another builds their model."""
        ready = [item for item in self.items if item.state == "waiting" and item not in self._blocked]
        under_way = set(filter(None, map(_build, self._started))) - self._built
        return next((item for item in ready if _build(item) not in under_way), ready[0] if ready else None)

    def _collect(self, *, stopping: bool = False) -> bool:
        """Returns whether any attempt has ended."""
        under_way = len(self._started)
        for item, started in list(self._started.items()):
            if (result := started.poll()) is not None:
                del self._started[item]
                # A worker that was lost names no folder, but leaves its relay behind.
                begun = [result.folder] if result.folder else announced_runs(Path(str(item.relay)))
                item.begun += map(str, begun)
                item.folder, item.relay = result.folder or item.folder, None
                if stopping and result.state != "finished":
                    item.state, item.detail = "interrupted", ""
                else:
                    self._settle(item, result)
        return len(self._started) < under_way

    def _settle(self, item: Item, result: Result) -> None:
        if result.state == "finished":
            item.state, item.detail = "finished", ""
            self._built.add(_build(item))
            self.earlier.add(Path(str(result.folder)))
            record_looks(item)
        elif result.state == "offline" and item.level.skip_if_offline:
            model = item.job.settings.model
            for other in self.items:
                pending = other is item or other.state == "waiting"
                if pending and other.level.skip_if_offline and _downloads(other) == _downloads(item):
                    other.state, other.detail = "skipped", f"The runs on {model} are missing. {result.cause}"
        else:
            lost = result.state in ("lost", "stopped")
            item.losses, item.failures = item.losses + lost, item.failures + (not lost)
            if item.failures <= item.level.retries and item.losses <= _MOST_LOSSES:
                item.state, item.detail = "waiting", f"trying again: {result.cause}"
            else:
                item.state, item.detail = "failed", result.explanation


def _build(item: Item) -> Build | None:
    settings = item.job.settings
    return (settings.model, settings.task, settings.build_seed) if settings.model in BUILT_MODELS else None


def _downloads(item: Item) -> tuple[Any, ...]:
    settings = item.job.settings
    return settings.model, settings.task, settings.eval_task, settings.rewards
