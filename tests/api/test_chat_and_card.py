import base64
import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from huggingface_hub import ModelCard, constants

import workbench as wb
from tests.bytewise import CHATML, built, loaded, saved, sums, tokenizer, train, variety
from tests.helpers import workbench
from tests.servers import serving
from workbench.interop.export import export
from workbench.interop.hub import push
from workbench.tasks import functions


@pytest.fixture
def trained(project):
    saved(built(), "base", tokenizer(CHATML))
    return lambda **settings: train(
        **{"task": sums(), "rewards": [variety], "learning_rate": 3e-2} | settings
    )


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_chat_gives_both_models_own_answers_without_the_task_or_the_rewards(trained, lora_rank, monkeypatch):
    run = trained(lora_rank=lora_rank, prompt_template="Q: {question}", system_prompt="Be brief.")
    export(run, Path("merged"), merged=True)
    Path("sums.jsonl").unlink()
    monkeypatch.setattr(functions, "_given", {})
    chat = wb.chat(run, "<b>Hi</b>", temperature=0, max_new_tokens=6)
    assert (
        chat.prompt == "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nQ: <b>Hi</b><|im_end|>\n<|im_start|>assistant\n"
    )
    ids = torch.tensor([tokenizer().encode(chat.prompt)])
    greedy = [
        tokenizer().decode(
            loaded(name).generate(ids, max_new_tokens=6)[0, ids.shape[1] :], skip_special_tokens=True
        )
        for name in ("base", "merged")
    ]
    assert chat.samples.response.tolist() == greedy and greedy[0] != greedy[1]
    assert "<b>Hi" not in chat.html(0) and greedy[1] in str(chat)


def test_chat_takes_messages_and_draws_alike_for_both_models(trained):
    run = trained()
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b"},
        {"role": "user", "content": "c"},
    ]
    chat = wb.chat(run, messages, samples=3, checkpoint=0)
    assert chat.prompt.count("<|im_start|>") == 5 and "End with a line" in chat.prompt
    before, after = (own.response.tolist() for _, own in chat.samples.groupby("model"))
    assert before == after and len(set(before)) == 3
    for bad in (messages[:2], " ", 7):
        with pytest.raises(wb.WorkbenchError, match="a list of messages"):
            wb.chat(run, bad)


def test_an_export_has_a_card_with_its_settings_and_results_and_no_path(trained, project):
    odd = "```\n# Mine <script>"
    run = trained(
        model=project / "base",
        task=project / sums(count=120),
        checker=lambda response: variety(response) > 0.5,
        open_ended=True,
        system_prompt=odd,
        lr_schedule="cosine",
    )
    card = ModelCard.load(export(run, Path("exported")) / "README.md")
    assert card.data.library_name == "transformers" and str(project.parent) not in str(card)
    facts = yaml.safe_load(re.search(r"(`{4})yaml\n(.*?)\n\1", card.text, re.DOTALL)[2])
    assert {
        "system_prompt": odd,
        "lr_schedule": "cosine",
        "task": "sums.jsonl",
        "rewards": ["variety"],
    }.items() <= facts["settings"].items()
    assert facts["hyperparameters"]["kl_weight"] == 0.04
    before, after = run.evaluations.groupby("step").correct.mean()
    assert before > 0 and f"| pass@1 | {before:.1%} | {after:.1%} |" in card.text


@pytest.mark.slow
def test_an_export_is_pushed_to_a_new_private_repository(trained, project):
    made, files = [], {}

    def hub(path, headers, body):
        if path == "/api/repos/create":
            made.append(asked := json.loads(body) | {"token": headers["Authorization"]})
            return (200, {"url": f"{address}/me/{asked['name']}"})
        if "/preupload/" in path:
            return 200, {
                "files": [
                    {"path": own["path"], "uploadMode": "regular", "shouldIgnore": False}
                    for own in json.loads(body)["files"]
                ]
            }
        if "/commit/" in path:
            lines = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files.update({line["path"]: base64.b64decode(line["content"]) for line in lines})
            return 200, {"commitUrl": f"{address}/me/tuned/commit/{'a' * 40}", "commitOid": "a" * 40}
        return 200, {}

    run = trained(lora_rank=2)
    with serving(hub) as address:
        online = {
            "HF_ENDPOINT": address,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HOME": str(project / "home"),
            "cwd": project,
            "cold": True,
        }

        def pushed(folder, *options, token="hf_made_up"):
            return workbench(
                "export", run.path, folder, "--push", "me/tuned", *options, HF_TOKEN=token, **online
            )

        assert "hf auth login" in pushed("first", token="").stderr and not Path("first").exists()
        done = pushed("first", "--merged")
        assert done.returncode == 0 and f"Pushed to {address}/me/tuned" in done.stdout, done.stderr
    assert made[0]["token"] == "Bearer hf_made_up" and "private" in (
        made[0].get("visibility"),
        made[0].get("private") and "private",
    )
    assert (
        files == {file.name: file.read_bytes() for file in Path("first").iterdir()} and "README.md" in files
    )
    with pytest.raises(wb.WorkbenchError, match="nobody else can load"):
        export(run, Path("second"), for_others=True)


def test_a_repository_that_exists_is_not_written_to(tmp_path, monkeypatch):
    asked = []
    with serving(lambda path, *_: asked.append(path) or (409, {"error": "exists"})) as address:
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        with pytest.raises(
            wb.WorkbenchError, match=r"it exists\. The export is whole, and `hf upload me/old"
        ):
            push(tmp_path, "me/old", public=False)
    assert [path for path in asked if "repos/create" not in path and "me/old" in path] == []
