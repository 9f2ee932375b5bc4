import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.helpers import plain_log_probs
from tests.micro import FOLDER, STORED
from workbench.launch.tiny import _row, tiny_model
from workbench.models.text import Text
from workbench.tasks.loading import load_task


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_a_stored_micro_model_is_what_the_recipe_builds(name, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    task = load_task(**STORED[name])
    folders = (FOLDER / name, tiny_model("micro", task, progress=False))
    stored, built = (AutoTokenizer.from_pretrained(folder) for folder in folders)
    assert stored.get_vocab() == built.get_vocab() and stored.chat_template == built.chat_template
    text = Text(built)
    worked = [
        _row(text, text.prompt_ids(problem.prompt, problem.history or ()), solutions[0])
        for problem, solutions in task.demonstrations(100)
    ]

    @torch.no_grad()
    def loss(folder):
        model = AutoModelForCausalLM.from_pretrained(folder)
        picked = [
            plain_log_probs(model, prompt, ids)[range(len(ids)), ids][[*own]] for prompt, ids, own in worked
        ]
        return -torch.cat(picked).mean().item()

    assert loss(folders[0]) == pytest.approx(loss(folders[1]), rel=0.2)
