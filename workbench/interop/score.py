"""Log-probs and entropy for a run's text, recomputed under a model that need not have written it."""

import shutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from workbench.core.chats import History
from workbench.core.episode import Row
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic, digest, locked, remove
from workbench.core.progress import bar, counted, say
from workbench.core.settings import OF_THE_TASK
from workbench.core.task import POOLS
from workbench.launch.plan import make_plan
from workbench.launch.request import as_method
from workbench.launch.restore import training_turn
from workbench.launch.settings import resolve_settings
from workbench.models.hardware import memory_for
from workbench.models.model import Model
from workbench.models.named import Models
from workbench.runs import store
from workbench.runs.damage import check_run
from workbench.runs.provenance import now
from workbench.runs.run import Run
from workbench.runs.writer import write_manifest, write_rows

# With an adapter, which starts as no change, the weights can be held in bf16.
_PLAIN = {"preset": "small", "backend": "transformers", "sampler": "builtin", "lora_rank": 1}
_INHERITED = ("system_prompt", "use_chat_template", "chat_template_kwargs", "temperature")
_TOO_LONG = "got no log-probs, being longer than the scoring model can read."
_AT_ONCE = 256
_TEXT = ["problem_id", "prompt", "response", "truncated"]


def score(run: Run, model: str, given: Mapping[str, Any], *, raw_prompts: bool = False) -> Run:
    """Adds them to an imported run or an evaluation. A trained run has its own, so it gives a new run."""
    check_run(run)
    steps = run.steps("tokens") or run.steps("episodes") if run.origin == "trained" else run.steps("episodes")
    if not steps:
        raise WorkbenchError(f"{run.path.name} holds no responses to score.")
    own = {name: run.info["settings"].get(name) for name in _INHERITED}
    ours = run.origin != "imported"
    own |= {name: getattr(run.settings, name) for name in (*OF_THE_TASK, "rewards") if ours}
    settings = resolve_settings(_PLAIN | own | dict(given) | {"model": model})
    plan = make_plan(as_method("grpo"), settings, rewarded=False)
    if ours and plan.task.interactive:
        raise WorkbenchError(
            f"{run.path.name} has episodes of several turns. Only single answers can be scored."
        )
    instruction, problems = plan.task.instruction * ours, (getattr(plan.task, pool) for pool in POOLS if ours)
    histories = {problem.id: plan.task.history(problem) for pool in problems for problem in pool}
    recomputed = {"model": model, "identity": plan.source.identity, "raw_prompts": raw_prompts, "time": now()}
    recomputed |= {name: getattr(plan.settings, name) for name in (*_INHERITED, "precision")}
    manifest: dict[str, Any] = run.info | {"recomputed": recomputed}
    target = run.path
    if run.origin == "trained":
        manifest |= _as_a_copy(run, model)
        target = store.free_folder(run.path.parent, manifest)

    with (
        locked(run.path.parent / ".locks" / manifest["identity"], "scoring this run"),
        training_turn(),
        closing(Models(plan.source, plan.settings, instruction)) as models,
    ):
        scorer, rescored = (
            _Scorer(models.policy, raw_prompts, histories),
            target.with_name(f".{target.name}.rescored"),
        )
        remove(rescored)
        with atomic(rescored) as scratch:
            _write(run, steps, scorer, scratch)
            manifest["warnings"] = [
                warning for warning in manifest["warnings"] if not warning.endswith(_TOO_LONG)
            ]
            if scorer.too_long:
                manifest["warnings"].append(f"{counted(scorer.too_long, 'response')} {_TOO_LONG}")
                say(manifest["warnings"][-1])
            write_manifest(scratch, manifest)
        _move_into(rescored, target)
    return Run(target)


def _as_a_copy(run: Run, model: str) -> dict[str, Any]:
    return {
        "identity": digest([run.info["identity"], now()]),
        "created": now(),
        "status": "finished",
        "origin": {"kind": "rescored", "from": run.path.name},
        "method": run.info["method"] | {"name": f"{run.name} under {Path(model).name}", "card": None},
        "incidents": [],
    }


class _Scorer:
    def __init__(self, policy: Model, raw_prompts: bool, histories: Mapping[str, History]) -> None:
        self.policy, self.too_long, self._histories = policy, 0, histories
        text = policy.text
        self._prompt_ids = (
            (lambda prompt, history: tuple(text.tokenizer.encode(prompt))) if raw_prompts else text.prompt_ids
        )
        self._end = tuple(sorted(text.stop_ids, key=lambda token: token != text.tokenizer.eos_token_id)[:1])

    def tokens(self, samples: pd.DataFrame) -> pd.DataFrame:
        """One row per token. `sample` is the place of its response among `samples`."""
        text, rows = self.policy.text, []
        for problem_id, prompt, response, truncated in samples[_TEXT].itertuples(index=False):
            # Where the template opens the thought, a stored response repeats that opening.
            tail = text.encode(response.removeprefix(text.response(())))
            tail += self._end if not (truncated and tail) else ()
            rows.append(
                Row(self._prompt_ids(prompt, self._histories.get(problem_id, ())), tail, (True,) * len(tail))
            )
        lengths = [len(row.tail) for row in rows]
        fits = np.array([self._fits(row) for row in rows])
        self.too_long += int((~fits).sum())
        numbers, scored = np.full((2, sum(lengths)), np.nan, np.float32), []
        with memory_for("scoring"), torch.no_grad():
            for part in self.policy.host.micro_batches(
                [[row] for row, fit in zip(rows, fits, strict=True) if fit]
            ):
                scored.append(
                    np.array(
                        self.policy.host.scores(part, self.policy.host.settings.temperature, entropy=True)[:2]
                    )
                )
        numbers[:, np.repeat(fits, lengths)] = np.concatenate([np.zeros((2, 0)), *scored], axis=1)
        return pd.DataFrame(
            {
                "sample": np.repeat(range(len(rows)), lengths),
                "position": np.concatenate([np.arange(length) for length in lengths]),
                "token_id": [token for row in rows for token in row.tail],
                "token": [piece for row in rows for piece in text.pieces(row.tail)],
                "logprob": numbers[0],
                "entropy": numbers[1],
            }
        )

    def _fits(self, row: Row) -> bool:
        try:
            self.policy.host.network.check_length(len(row.prompt) + len(row.tail))
        except WorkbenchError:
            return False
        return bool(row.prompt and row.tail)


def _write(run: Run, steps: list[int], scorer: _Scorer, folder: Path) -> None:
    means = {}

    def with_length(table: pd.DataFrame, tokens: np.ndarray) -> pd.DataFrame:
        """The sampler's own count stays, where it is known."""
        counted = run.origin != "imported" or "length" in run.info["origin"]["columns"]
        return table if counted else table.assign(length=tokens)

    # Each text's length and mean entropy.
    known: dict[int, np.ndarray] = {}
    total = sum(len(run.at("episodes", step, ["episode"])) for step in steps)
    with bar("Scoring", total, unit="response") as shown:

        def tokens_of(samples: pd.DataFrame) -> pd.DataFrame:
            parts = []
            for start in range(0, len(samples), _AT_ONCE):
                part = scorer.tokens(some := samples[start : start + _AT_ONCE])
                parts.append(part.assign(sample=part["sample"] + start))
                shown.update(len(some))
            tokens = pd.concat(parts, ignore_index=True)
            each = tokens.groupby("sample").entropy.agg(["size", "mean"]).to_numpy()
            known.update(zip(_keys(samples), each, strict=True))
            return tokens

        for step in steps:
            episodes = run.at("episodes", step)
            tokens = tokens_of(episodes)
            owners = episodes.iloc[tokens.pop("sample")].reset_index(drop=True)
            blank = dict.fromkeys(("ref_logprob", "mask", "push"), np.float32("nan"))
            tokens = owners[["step", "group", "episode"]].assign(turn=0).join(tokens)
            write_rows(
                folder, "tokens", tokens.assign(given="", credit=owners.get("advantage", np.nan), **blank)
            )
            write_rows(folder, "episodes", with_length(episodes, owners.groupby("episode").size().to_numpy()))
            means[step] = tokens.logprob.mean(), tokens.entropy.mean()
        # Only an import lacks the entropy of its evaluations.
        if run.origin == "imported" and len(held_out := run.evaluations):
            if len(new := held_out[[key not in known for key in _keys(held_out)]]):
                shown.total += len(new)
                tokens_of(new)
            length, entropy = np.array([known[key] for key in _keys(held_out)]).T
            write_rows(
                folder, "evaluations", with_length(held_out, length.astype(int)).assign(entropy=entropy)
            )
    if run.origin == "evaluated":
        shutil.copytree(run.path / "evaluations", folder / "evaluations")
    if len(metrics := run.metrics):
        recomputed = pd.DataFrame.from_dict(
            means, "index", columns=["recomputed_logprob", "recomputed_entropy"]
        )
        write_rows(
            folder,
            "metrics",
            metrics.drop(columns=recomputed.columns, errors="ignore").join(recomputed, on="step"),
        )


def _keys(samples: pd.DataFrame) -> list[int]:
    return list(map(hash, samples[_TEXT].itertuples(index=False, name=None)))


def _move_into(rescored: Path, target: Path) -> None:
    """Whatever else the old folder held moves across. At every moment one of the two is whole."""
    if target.exists():
        for path in target.iterdir():
            if not (rescored / path.name).exists():
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, rescored / path.name)
        old = target.rename(target.with_name(f"{target.name}-before-scoring"))
        rescored.rename(target)
        remove(old)
    else:
        rescored.rename(target)
