"""Further environments that share this one's files by hard links, so that torch is installed only once.

`python -m tests.environments FOLDER REQUIREMENT...` makes one. It holds those packages and all that they
require, and nothing else. pip can then change it as any other, and leaves this one as it is.
"""

import os
import shutil
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


def create(folder, requirements):
    venv.create(folder, clear=True, symlinks=True)
    for distribution in _with_all_they_require(requirements):
        site = Path(distribution.locate_file(""))
        for file in distribution.files or ():
            source = Path(os.path.normpath(site / file))
            relative = source.relative_to(sys.prefix)
            # A program's first line names this environment's Python.
            if relative.parts[0] != "bin":
                _link(source, Path(folder, relative))
                if source.suffix == ".py":
                    bytecode = f"__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc"
                    _link(source.parent / bytecode, Path(folder, relative.parent, bytecode))


def _with_all_they_require(requirements):
    waiting, seen, found = list(map(Requirement, requirements)), set(), {}
    while waiting:
        requirement = waiting.pop()
        for distribution in metadata.distributions(name=requirement.name):
            found[distribution.name] = distribution
            for extra in {"", *requirement.extras}:
                if (distribution.name, extra) not in seen:
                    seen.add((distribution.name, extra))
                    further = map(Requirement, distribution.requires or ())
                    waiting += [r for r in further if not r.marker or r.marker.evaluate({"extra": extra})]
    return found.values()


def _link(source, target):
    if source.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.hardlink_to(source)
        except OSError:  # It is on another disk.
            shutil.copy2(source, target)


if __name__ == "__main__":
    create(sys.argv[1], sys.argv[2:])
