import json
import shutil
import sys
from dataclasses import replace

import torch
from safetensors.torch import load_file, save_file

from tests.micro import FOLDER, RECIPE_HASHES, STORED, TEACHER, TINY, recipe_hash
from workbench.launch.tiny import RECIPES, tiny_model
from workbench.tasks.loading import load_task

for name in sys.argv[1:] or [*STORED, *TINY, TEACHER.name]:
    if name in TINY:
        shutil.copytree(tiny_model("tiny", load_task(TINY[name])), FOLDER / name, dirs_exist_ok=True)
        weights = load_file(file := FOLDER / name / "model.safetensors")
        save_file({key: one.to(torch.bfloat16) for key, one in weights.items()}, file, {"format": "pt"})
    elif name == TEACHER.name:
        RECIPES[name] = replace(RECIPES["micro"], layers=3, steps=1200)
        shutil.copytree(tiny_model(name, load_task("countdown_easy")), TEACHER, dirs_exist_ok=True)
    else:
        shutil.copytree(tiny_model("micro", load_task(**STORED[name])), FOLDER / name, dirs_exist_ok=True)
        hashes = json.loads(RECIPE_HASHES.read_text()) | {name: recipe_hash(name)}
        RECIPE_HASHES.write_text(json.dumps(hashes, indent=1) + "\n")
