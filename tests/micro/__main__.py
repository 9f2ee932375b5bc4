import shutil
import sys
from dataclasses import replace

import torch
from safetensors.torch import load_file, save_file

from tests.micro import FOLDER, READS_HINTS, STORED, TEACHER
from workbench.launch.tiny import RECIPES, tiny_model
from workbench.tasks.loading import load_task

for name in sys.argv[1:] or [*STORED, READS_HINTS.name, TEACHER.name]:
    if name == READS_HINTS.name:
        shutil.copytree(tiny_model("tiny", load_task("cliff")), READS_HINTS, dirs_exist_ok=True)
        weights = load_file(file := READS_HINTS / "model.safetensors")
        save_file({key: one.to(torch.bfloat16) for key, one in weights.items()}, file, {"format": "pt"})
    elif name == TEACHER.name:
        RECIPES[name] = replace(RECIPES["micro"], layers=3, steps=1200)
        shutil.copytree(tiny_model(name, load_task("countdown_easy")), TEACHER, dirs_exist_ok=True)
    else:
        shutil.copytree(tiny_model("micro", load_task(**STORED[name])), FOLDER / name, dirs_exist_ok=True)
