"""A source's own splits, and the pools that are made of them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem, content_key, stable_id
from workbench.tasks.data import hub
from workbench.tasks.data.columns import names_without_a_header
from workbench.tasks.data.layouts import Roles
from workbench.tasks.data.rows import Found, read_problems
from workbench.tasks.datafiles.reading import file_and_sheet, is_table_file, read_table, unpacked
from workbench.tasks.names import path_of
from workbench.tasks.pools import shuffled

# By the split's name, which is "" for a source that is one table.
Splits = dict[str, list[Problem]]
_HELD_OUT = ("test", "validation")
_HASHES = 16 ** len(stable_id(""))


def read_splits(name: str, roles: Roles) -> dict[str, Found]:
    path, named = path_of(name), hub.NAMED.get(name)
    if named:
        roles = replace(roles, named={"question": named.question, "answer": named.answer, "ignore": "*"})
    unused: list[str] = []
    files = (
        {unpacked(file).stem: file for file in sorted(path.glob("*")) if is_table_file(file)} if path else {}
    )

    def read(file: Path, sheet: str = "") -> Any:
        return read_table(file, roles.is_column(), sheet, names_without_a_header)

    if path and path.is_file():
        tables, folder = {"": read(path, file_and_sheet(name)[1])}, path.parent
    elif path and (usual := hub.usual_splits(files)) and not hub.parts_of(name)[2]:
        # `datasets` would read the answer 007 in a CSV file as 7.
        tables = {split: read(files[stem]) for split, stem in usual.items()}
        folder, unused = path, sorted(files.keys() - usual.values())
    else:
        (tables, unused), folder = hub.splits_of(named.address if named else name), Path()
    if len(tables) == 1:
        tables = {"test" if named and named.benchmark else "": tables.popitem()[1]}
    found, notes = {}, []
    for split, table in tables.items():
        try:
            found[split] = read_problems(table, roles, folder, strict=path is not None)
        except WorkbenchError as error:
            # A leaderboard keeps its test answers to itself.
            if path is not None or split != "test" or "validation" not in tables:
                raise
            notes.append(f"The validation split serves as the test pool. {error}")
    if unused:
        notes.append(
            f"{name}: only splits named train, validation and test are used, not {', '.join(unused):.200}."
        )
    next(iter(found.values())).notes.extend(notes)
    return found


def with_distinct_ids(splits: Splits) -> Splits:
    ids = [problem.id for problems in splits.values() for problem in problems]
    if len(splits) == 1 or len(set(ids)) == len(ids):
        return splits
    return {split: [replace(one, id=f"{split}/{one.id}") for one in own] for split, own in splits.items()}


def pools_of(
    name: str, splits: Splits, seed: int, version: int, *, trains: bool, tests: bool
) -> dict[str, Any]:
    """A split of the source's own is used whole. Any other held-out pool takes a tenth of the rest."""
    own = dict(splits)
    rest = own.pop("train", None) or own.pop("", [])
    # Under `eval_task` a table's test pool goes unused. Training on it would spoil it for a later evaluation.
    keeps_test = not own and version > 1
    if tests and "test" not in own and "validation" in own:
        own["test"] = own.pop("validation")
    order = _in_order if version > 1 else shuffled
    pools = {split: tuple(order(problems, seed)) for split, problems in own.items()}
    if not trains:
        return {"train": (), "validation": (), "test": pools.get("test") or tuple(order(rest, seed))}
    wanted = [pool for pool in _HELD_OUT if pool not in own and (tests or keeps_test or pool != "test")]
    pools |= (_tenths if version > 1 else _tenths_as_format_1)(rest, wanted, seed)
    if rest and not all(pools[pool] for pool in ("train", *wanted) if tests or pool != "test"):
        raise WorkbenchError(f"{name} needs at least 3 distinct questions: to train, validate and test on.")
    return {
        "train": pools["train"],
        "validation": pools["validation"],
        "test": pools["test"] if tests else (),
    }


def _rank(problem: Problem, seed: int) -> int:
    return int(stable_id(f"{seed}:" * bool(seed) + stable_id(content_key(problem))), 16)


def _in_order(problems: Sequence[Problem], seed: int) -> list[Problem]:
    return sorted(problems, key=lambda problem: (_rank(problem, seed), problem.id))


def _tenths(problems: Sequence[Problem], held_out: list[str], seed: int) -> dict[str, tuple[Problem, ...]]:
    """A hash of the question alone decides, so no id, template or other row moves a problem."""
    pools: dict[str, list[Problem]] = {pool: [] for pool in (*held_out, "train")}
    by_tenth = {tenth: pool for tenth, pool in enumerate(_HELD_OUT) if pool in held_out}
    for rank, _, place in sorted((_rank(one, seed), one.id, place) for place, one in enumerate(problems)):
        pools[by_tenth.get(10 * rank // _HASHES, "train")].append(problems[place])
    # In a table of a few rows, chance may leave a pool empty.
    for own in pools.values():
        if not own and len(largest := max(pools.values(), key=len)) > 1:
            own.append(largest.pop(0))
    return {pool: tuple(own) for pool, own in pools.items()}


def _tenths_as_format_1(
    problems: Sequence[Problem], held_out: list[str], seed: int
) -> dict[str, tuple[Problem, ...]]:
    """The first release took the first tenths, of at most 500 problems, in the order of a hash of the ids."""
    rest, count, pools = shuffled(problems, seed), min(max(len(problems) // 10, 1), 500), {}
    for pool in held_out:
        pools[pool], rest = rest[:count], rest[count:]
    return pools | {"train": rest}
