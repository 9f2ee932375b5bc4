"""How many short programs a second are run against their tests. It fails below 20."""

import argparse
import statistics
import sys
import time

from workbench.launch.settings import resolve_settings
from workbench.tasks.inputs import task_of

_AT_LEAST, _ROUNDS = 20, 3

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tables", nargs="*", default=["data/functions.jsonl"], help="with tests and solutions")
slowest = float("inf")
for table in parser.parse_args().tables:
    rates = []
    for _ in range(_ROUNDS):
        task = task_of(resolve_settings({"task": table}))
        task.check_machine()
        attempts = [(problem, problem.solution) for problem in task.train + task.validation + task.test]
        began = time.perf_counter()
        task.prefetch_verdicts(attempts)
        passed = sum(task.judge(*attempt)[0] for attempt in attempts)
        rates.append(len(attempts) / (time.perf_counter() - began))
    slowest = min(slowest, median := statistics.median(rates))
    spread = f"{min(rates):.0f} to {max(rates):.0f}"
    print(f"{table}: {passed} of {len(attempts)} solutions pass, {median:.0f} a second ({spread}).")
sys.exit(f"That is below {_AT_LEAST} a second." if slowest < _AT_LEAST else None)
