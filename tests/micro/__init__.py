"""The micro models that tests train, stored so that every processor starts from the same weights.

Building one rounds differently from one processor to the next, which is enough to change what a seeded run
samples. `python -m tests.micro [NAME]...` builds them again.
"""

import json
import shutil
from pathlib import Path

# Each one's folder, and how its task is loaded.
STORED = {name: {"task": name} for name in ("countdown_easy", "sums", "sums_confidence", "cliff")}
STORED |= {name: {"task": name} for name in ("grid", "search", "calculator", "bandit")}
STORED["attempts"] = {"task": "countdown_easy", "attempts": 2}
FOLDER = Path(__file__).parent
RECIPE_HASHES = FOLDER / "recipes.json"
# The micro model is too small to learn these. They are tiny ones, in bf16 to halve their files.
READS_HINTS = FOLDER / "reads_hints"
STATES_CONFIDENCE = FOLDER / "states_confidence"
TINY = {READS_HINTS.name: "cliff", STATES_CONFIDENCE.name: "sums_confidence"}
# A deeper and better model than the micro one of countdown_easy, with the same tokenizer.
TEACHER = FOLDER / "teacher"


def recipe_hash(name):
    """It covers the recipe, the task's problems and demonstrations, and the version of the building code."""
    from workbench.launch.tiny import tiny_folder
    from workbench.tasks.loading import load_task

    return tiny_folder("micro", load_task(**STORED[name])).name


def fill_cache():
    from workbench.core.files import cache_dir

    for name, built_from in json.loads(RECIPE_HASHES.read_text()).items():
        shutil.copytree(FOLDER / name, cache_dir() / built_from)
