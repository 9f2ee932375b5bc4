"""`wb.from_trl`. It reads a config's values, and needs no TRL."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workbench.core.checked import checked
from workbench.core.errors import WorkbenchError
from workbench.core.method import Method
from workbench.core.progress import say
from workbench.core.values import Count
from workbench.interop.trl.config import Config
from workbench.interop.trl.method import method_of
from workbench.interop.trl.settings import settings_of, settings_of_adapter, settings_of_data


@dataclass(frozen=True)
class Translation:
    """It unpacks into the first two. `left_out` says, by TRL's name, what is not as it was."""

    method: Method
    settings: dict[str, Any]
    left_out: dict[str, str]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.method, self.settings))


@checked
def from_trl(
    config: Any = None,
    *,
    model: Any = None,
    train_dataset: Any = None,
    eval_dataset: Any = None,
    reward_funcs: Any = None,
    peft_config: Any = None,
    processes: Count | None = None,
) -> Translation:
    """Turn a GRPOConfig or its dictionary, and GRPOTrainer's other arguments, into a method and settings.

    `processes` is how many TRL ran on, which multiplies its batch. By default it is the config's own count.
    """
    if not isinstance(model, str | os.PathLike | None):
        raise WorkbenchError(
            "model takes a name or a folder. Save a loaded model with save_pretrained first."
        )
    values = Config(config)
    method, settings = method_of(values), settings_of(values, processes or getattr(config, "world_size", 1))
    settings |= {"model": model, "rewards": reward_funcs} | settings_of_data(train_dataset, eval_dataset)
    if peft_config is not None:
        settings |= settings_of_adapter(values, peft_config)
    elif settings["weight_decay"]:
        values.leave_out("weight_decay", "It is set, and here norms and biases decay too.")
    values.leave_out_the_rest()
    for name, why in values.left_out.items():
        say(f"Not as in TRL: {name}. {why}")
    return Translation(
        method, {name: value for name, value in settings.items() if value is not None}, values.left_out
    )
