"""The checker on reference solutions, and the time to load a large file of each kind."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench.launch.settings import resolve_settings
from workbench.tasks.inputs import task_of

_OTHERS = 4


def check(source: str) -> bool:
    """Each solution against its own answer, and against those of other problems that are spelt otherwise."""
    problems, chooser, started = wb.load_problems(source), random.Random(0), time.perf_counter()
    passed = sum(wb.check_answer(problem.solution, problem.answer) for problem in problems)
    others = [
        wb.check_answer(problem.solution, other.answer)
        for problem in problems
        for other in chooser.sample(problems, _OTHERS)
        if other.answer != problem.answer
    ]
    each = 1000 * (time.perf_counter() - started) / (len(problems) + len(others))
    print(
        f"{source}: {passed} of {len(problems)} pass their own answer, and {sum(others)} of {len(others)} "
        f"another's; {each:.1f} ms a check"
    )
    return passed >= 0.99 * len(problems) and sum(others) <= 0.01 * len(others)


def load(count: int, folder: Path) -> None:
    """Rows about as long as GSM8K's questions."""
    filler = "Each crate holds the same number of melons, and the shop sells some every day of the week. " * 2
    rows = [
        {"question": f"{filler}What is {n} + 7?", "answer": str(n + 7), "category": "add"}
        for n in range(count)
    ]
    table = pd.DataFrame(rows)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    table.to_csv(folder / "rows.csv", index=False)
    table.to_parquet(folder / "rows.parquet")
    table.to_excel(folder / "rows.xlsx", index=False)
    del rows
    for source in [*sorted(folder.glob("rows.*")), table]:
        started = time.perf_counter()
        assert len(wb.load_problems(source)) == count
        read = time.perf_counter()
        assert task_of(resolve_settings({"task": source, "runs_dir": folder})).digest
        name = source.suffix if isinstance(source, Path) else "DataFrame"
        whole = time.perf_counter() - read
        print(f"{name}: read in {read - started:.1f} s; read, split and hashed in {whole:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="*", default=["gsm8k", "math500"], help="tasks that have solutions")
    parser.add_argument("--rows", type=int, default=100_000, help="0 leaves loading out")
    arguments = parser.parse_args()
    held = [check(source) for source in arguments.data]
    if arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            load(arguments.rows, Path(folder))
    if not all(held):
        raise SystemExit(
            "The checker must pass 99% of reference solutions, and at most 1% against another answer."
        )


if __name__ == "__main__":
    main()
