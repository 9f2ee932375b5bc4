"""Record the golden runs: of the methods named, whose own code is new or changed, or else of all."""

import json
import os
import sys
import tempfile
import warnings

import torch

from tests.golden import RECORD, SEEDS, checker_cases, recorded, summary
from tests.micro import fill_cache
from workbench.core.behaviour import BEHAVIOUR
from workbench.methods.catalog import catalog

record = recorded() if RECORD.exists() else {"behaviour": 0, "methods": {}}
if not sys.argv[1:]:
    if record["behaviour"] == BEHAVIOUR:
        sys.exit("Raise BEHAVIOUR in workbench/core/behaviour.py first, or stored runs would be reused.")
    record |= {"behaviour": BEHAVIOUR, "checker": checker_cases()}
torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
    os.environ["WORKBENCH_CACHE"] = scratch
    fill_cache()
    for name in sys.argv[1:] or catalog():
        record["methods"][name] = [summary(name, seed, scratch) for seed in SEEDS]
lines = (f"{json.dumps(name)}: {json.dumps(runs)}" for name, runs in sorted(record.pop("methods").items()))
RECORD.write_text(json.dumps(record)[:-1] + ', "methods": {\n' + ",\n".join(lines) + "\n}}\n")
