"""The micro models that tests train, stored so that every processor starts from the same weights.

Building one rounds differently from one processor to the next, which is enough to change what a seeded run
samples. `python -m tests.micro [NAME]...` builds them again.
"""

import shutil
from pathlib import Path

# Each one's folder, and how its task is loaded.
STORED = {name: {"task": name} for name in ("countdown_easy", "sums", "sums_confidence", "cliff")}
STORED |= {name: {"task": name} for name in ("grid", "search", "calculator", "bandit")}
STORED["attempts"] = {"task": "countdown_easy", "attempts": 2}
FOLDER = Path(__file__).parent
# The micro model is too small to learn that. This is the tiny one, in bf16 to halve its file.
READS_HINTS = FOLDER / "reads_hints"
# A deeper and better model than the micro one of countdown_easy, with the same tokenizer.
TEACHER = FOLDER / "teacher"


def fill_cache():
    from workbench.launch.tiny import tiny_folder
    from workbench.tasks.loading import load_task

    for name, options in STORED.items():
        shutil.copytree(FOLDER / name, tiny_folder("micro", load_task(**options)))
