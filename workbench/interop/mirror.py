"""Copies of a run's metrics for TensorBoard or Weights & Biases. The run folder remains the record."""

import math
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError, installing
from workbench.core.files import digest, remove


def check_mirror(name: str | None) -> None:
    if name is not None and find_spec(name) is None:
        raise WorkbenchError(f"mirror {name} is not installed: {installing(name)}")


def scalars(table: str, rows: pd.DataFrame) -> dict[str, float]:
    """What is mirrored of one step's rows."""
    if table == "evaluations":
        solved = rows.groupby("problem_id").correct.any().mean()
        values = {"pass@1": rows.correct.mean(), "pass@k": solved, "length": rows.length.mean()}
        values |= rows.filter(["score", "pair_accuracy"]).mean().to_dict()
    else:
        values = rows.iloc[0].drop("step").to_dict()
    section = "held_out" if table == "evaluations" else "train"
    return {f"{section}/{name}": float(value) for name, value in values.items() if math.isfinite(value)}


class TensorBoard:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        # Stored steps are written again, so none that a resume has dropped lingers.
        remove(folder / "tensorboard")
        self._file = EventFileWriter(str(folder / "tensorboard"), flush_secs=10)

    def add(self, table: str, step: int, rows: pd.DataFrame) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        values = scalars(table, rows)
        event = Event(wall_time=time.time(), step=step)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._file.add_event(event)

    def close(self) -> None:
        self._file.close()


class WeightsAndBiases:
    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            dir=folder,
            id=digest([folder.name, manifest["created"]])[:16],
            name=folder.name,
            group=manifest["method"]["name"],
            config=manifest["settings"] | manifest["method"]["hyperparameters"],
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True),
        )

    def add(self, table: str, step: int, rows: pd.DataFrame) -> None:
        values = scalars(table, rows)
        if step >= self._run.step:
            self._run.log(values, step=step)

    def close(self) -> None:
        self._run.finish()


MIRRORS: dict[str, type[TensorBoard | WeightsAndBiases]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}
