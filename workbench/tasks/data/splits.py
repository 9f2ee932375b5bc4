"""A source's own splits, and the pools that are made of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.datafiles.reading import SUFFIXES, file_and_sheet, read_table
from workbench.datafiles.table import Table
from workbench.errors import WorkbenchError
from workbench.progress import counted
from workbench.tasks.data import hub
from workbench.tasks.data.rows import Found, Reader, content_key
from workbench.tasks.data.template import Template
from workbench.tasks.names import path_of
from workbench.tasks.task import Problem, shuffled

# By the split's name, which is "" for a source that is one table.
Splits = dict[str, list[Problem]]
_MOST_HELD_OUT = 500


def read_splits(name: str, reader: Reader) -> dict[str, tuple[Table, Found]]:
    path, named = path_of(name), hub.NAMED.get(name)
    if named:
        reader = replace(reader, named={"question": named.question, "answer": named.answer})
    unused: list[str] = []
    files = {file.stem: file for suffix in SUFFIXES for file in path.glob(f"*{suffix}")} if path else {}
    if path and path.is_file():
        tables, folder = {"": read_table(path, reader.is_column(), file_and_sheet(name)[1])}, path.parent
    elif path and (usual := hub.usual_splits(files)) and not hub.parts_of(name)[2]:
        # `datasets` would read the answer 007 in a CSV file as 7.
        tables = {split: read_table(files[stem], reader.is_column()) for split, stem in usual.items()}
        folder, unused = path, sorted(files.keys() - usual.values())
    else:
        (tables, unused), folder = hub.splits_of(named.address if named else name), Path()
    if len(tables) == 1:
        tables = {"test" if named and named.benchmark else "": tables.popitem()[1]}
    read = {
        split: (table, reader.read(table, folder, strict=path is not None)) for split, table in tables.items()
    }
    if unused:
        note = f"{name}: only splits named train, validation and test are used, not {', '.join(unused):.200}."
        next(iter(read.values()))[1].notes.append(note)
    return read


def distinct(
    read: dict[str, tuple[Table, Found]], template: Template | None, *, strict: bool
) -> tuple[Splits, list[str]]:
    """Each question once, with all its comparisons. One with two answers is refused, or else left out."""
    splits, notes = {}, []
    for split, (table, found) in read.items():
        first, disputed, joined = dict[str, int](), set(), 0
        for place, problem in enumerate(found.problems):
            earlier = first.setdefault(key := content_key(problem, template), place)
            if (answer := found.problems[earlier].answer) != problem.answer:
                if strict:
                    raise WorkbenchError(
                        f"{table.where(found.places[place])} answers {problem.answer!r:.40} to the question "
                        f"to which {table.unit} {table.places[found.places[earlier]]} "
                        f"answers {answer!r:.40}. Keep one, or tell them apart with prompt_template."
                    )
                disputed.add(key)
            elif earlier != place and problem.comparisons:
                together = found.problems[earlier].comparisons + problem.comparisons
                found.problems[earlier], joined = (
                    replace(found.problems[earlier], comparisons=together),
                    joined + 1,
                )
        splits[split] = [found.problems[place] for key, place in first.items() if key not in disputed]
        notes += found.notes
        if repeats := len(found.problems) - len(first) - joined:
            left_out = f" {len(disputed):,} with different answers left out." * bool(disputed)
            notes.append(f"{table.name}: {counted(repeats, 'repeated question')} counted once.{left_out}")
    ids = [problem.id for problems in splits.values() for problem in problems]
    if len(splits) > 1 and len(set(ids)) < len(ids):
        splits = {
            split: [replace(one, id=f"{split}/{one.id}") for one in own] for split, own in splits.items()
        }
    return splits, notes


def pools_of(name: str, splits: Splits, seed: int, *, trains: bool, tests: bool) -> dict[str, Any]:
    """A split of the source's own is used whole. Other held-out pools take a tenth of the rest."""
    own = {split: shuffled(problems, seed) for split, problems in splits.items()}
    rest = own.pop("train", None) or own.pop("", ())
    if tests and "test" not in own and "validation" in own:
        own["test"] = own.pop("validation")
    if not trains:
        return {"train": (), "validation": (), "test": own.get("test", rest)}
    count = min(max(len(rest) // 10, 1), _MOST_HELD_OUT)
    for pool in ["test"] * tests + ["validation"]:
        if pool not in own:
            own[pool], rest = rest[:count], rest[count:]
    if not rest and splits.keys() & {"train", ""}:
        raise WorkbenchError(f"{name} needs at least 3 distinct questions: to train, validate and test on.")
    return {"train": rest, "validation": own["validation"], "test": own["test"] if tests else ()}
