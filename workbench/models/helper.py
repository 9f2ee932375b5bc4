"""A frozen model beside the policy, which is asked questions: a judge, or a writer of hints."""

from typing import Any

import torch

from workbench.models.policy import Policy
from workbench.models.sources import locate
from workbench.runs.settings import Settings

# The run's way of prompting and sampling belongs to the policy.
_OF_A_HELPER: dict[str, Any] = {
    "reference": None,
    "open_ended": False,
    "stop": None,
    "sampler": "builtin",
    "devices": 1,
    "temperature": 1.0,
    "system_prompt": None,
    "prompt_template": None,
    "use_chat_template": True,
    "chat_template_kwargs": {},
}


class Helper(Policy):
    def __init__(self, model: str, settings: Settings, instruction: str) -> None:
        with torch.random.fork_rng(devices=[]):
            super().__init__(
                locate(model), settings.model_copy(update=_OF_A_HELPER), instruction, trains=False
            )
        self.text = self.text.for_questions(instruction)
