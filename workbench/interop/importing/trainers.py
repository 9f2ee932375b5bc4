"""Where verl and TRL keep their rollouts and metrics, and what they call them."""

import json
import re
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.interop.importing.samples import USUAL
from workbench.tasks.datafiles.reading import Row, is_table_file, read_rows, unpacked

# Ours, then TRL's and verl's.
_METRICS = {
    "reward": ("reward", "critic/score/mean"),
    "entropy": ("entropy", "actor/entropy"),
    "grad_norm": ("grad_norm", "actor/grad_norm"),
    "kl": ("kl", "actor/kl_loss"),
    "loss": ("loss", "actor/pg_loss"),
    "learning_rate": ("learning_rate", "actor/lr"),
    "length": ("completions/mean_length", "response_length/mean"),
    "truncated_share": ("completions/clipped_ratio", "response_length/clip_ratio"),
    "tied_share": ("frac_reward_zero_std",),
    "clipped_low_share": ("clip_ratio/low_mean",),
    "clipped_high_share": ("clip_ratio/high_mean",),
    "time_step": ("timing_s/step",),
}
_STATE = "trainer_state.json"
_ROWS_CONSULTED, _MOST_COLUMNS = 2000, 8
_TRL_COLUMNS = {"step", "prompt", "completion", "advantage"}


def files_in(path: Path) -> list[Path]:
    """A file; TRL's completions; or a folder's data files, such as verl's STEP.jsonl."""
    if not path.is_dir():
        return [path]
    folder = path / "completions" if (path / "completions").is_dir() else path
    files = [file for file in folder.glob("[!.]*") if is_table_file(file)]
    by_step = [file for file in files if re.fullmatch(r"(completions_)?\d+", unpacked(file).stem)]
    if not (chosen := by_step or [file for file in files if file.suffix.lower() != ".json"]):
        raise WorkbenchError(
            f"{path} holds no generations. TRL writes them with log_completions=True, "
            "and verl with trainer.rollout_data_dir."
        )
    return sorted(chosen, key=lambda file: (len(file.name), file.name))


def metrics_file(path: Path) -> Path | None:
    """TRL's longest history, which every checkpoint holds up to its own step."""
    if not path.is_dir():
        return None
    folder = path.parent if path.name == "completions" else path
    states = sorted(folder.glob(f"checkpoint-*/{_STATE}"), key=lambda state: (len(str(state)), state))
    return max([*folder.glob(_STATE), *states], key=lambda state: state.stat().st_size, default=None)


def logged_metrics(path: Path) -> tuple[pd.DataFrame, set[int]]:
    """By step, from TRL's trainer_state.json or verl's file logger. Also the steps at which TRL evaluated."""
    entries = [entry for row in read_rows(path, "step".__eq__) for entry in _entries(row)]
    table = pd.DataFrame(entries).apply(pd.to_numeric, errors="coerce")
    columns = {
        ours: next((name for name in theirs if name in table), None) for ours, theirs in _METRICS.items()
    }
    if "step" not in table or not any(columns.values()):
        raise WorkbenchError(f"{path} holds no metrics by step. Give TRL's {_STATE}, or verl's file log.")
    table = table[table.step > 0].astype({"step": int})
    evaluated = table.step[table.filter(regex="^eval_").notna().any(axis=1)]
    ours = pd.DataFrame({name: table[theirs] for name, theirs in columns.items() if theirs}, dtype=float)
    return ours.groupby(table.step).last().dropna(how="all"), set(evaluated)


def _entries(row: Row) -> list[dict[str, Any]]:
    if isinstance(history := row.cells.get("log_history"), list):
        return [entry for entry in history if isinstance(entry, dict)]
    return [row.cells | data if isinstance(data := row.cells.get("data"), dict) else row.cells]


def is_trl(rows: list[Row]) -> bool:
    return rows[0].cells.keys() >= _TRL_COLUMNS


def with_trl_rewards(
    rows: list[Row], given: dict[str, str], log: Path | None
) -> tuple[list[Row], dict[str, str]]:
    """TRL gives each reward function a column. Their sum is the score, and one of them may be the verdict."""
    rewards = [
        name
        for name in rows[0].cells
        if name not in _TRL_COLUMNS
        and name not in (*USUAL["answer"], *USUAL["length"], given.get("answer"))
        and all(isinstance(row.cells.get(name), float | None) for row in rows)
    ]
    # Columns from `log_extra` look the same. Only TRL's log names the reward functions.
    keys = {
        key.lower()
        for row in (read_rows(log, "step".__eq__) if log else ())
        for entry in _entries(row)
        for key in entry
    }
    rewards = [name for name in rewards if f"rewards/{name}/mean" in keys] or _that_explain_the_advantage(
        rows, rewards
    )
    if not rewards:
        return rows, given
    total = json.dumps(rewards)
    for row in rows:
        row.cells[total] = pd.Series([row.cells.get(name) for name in rewards], dtype=float).sum(min_count=1)
    likely = [name for name in rewards if re.search("acc|correct", name)] or rewards
    if "correct" not in given and len(likely) > 1:
        raise WorkbenchError(
            f"{rows[0].where}: which reward says that an answer is right? "
            f"Name one of {', '.join(likely)} with --correct."
        )
    return rows, {"score": total, "correct": likely[0]} | given


def _that_explain_the_advantage(rows: list[Row], names: list[str]) -> list[str]:
    """The most columns whose sum orders each group as its advantages do."""
    if len(names) < 2:
        return names
    table = pd.DataFrame([row.cells for row in rows[:_ROWS_CONSULTED]])
    groups = [table.step, table.prompt.map(str)]
    wanted = table.advantage.astype(float).round(3).groupby(groups).rank()
    for count in range(len(names), 0, -1) if len(names) <= _MOST_COLUMNS else ():
        for some in combinations(names, count):
            if table[list(some)].astype(float).sum(axis=1).round(5).groupby(groups).rank().equals(wanted):
                return list(some)
    raise WorkbenchError(
        f"{rows[0].where}: which of {', '.join(names)} are rewards? Give TRL's {_STATE} with --metrics."
    )
