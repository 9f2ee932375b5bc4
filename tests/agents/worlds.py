"""A user's environment, and a scripted model."""

import workbench as wb
from workbench.core.episode import Sample
from workbench.models.model import Model


class Corridor(wb.Environment):
    """Any reply is a step, and the corridor's length is hidden."""

    def reset(self, *, seed=0):
        super().reset(seed=seed)
        self.left = int(self.rng.integers(1, 5))
        return "Make 6 from 2,3", {}

    def step(self, action):
        self.left -= 1
        return (
            f"Make {self.rng.integers(1, 9)} from 1,2",
            sum(action.encode()) % 3 / 2,
            self.left == 0,
            False,
            {},
        )


def script(monkeypatch, reply):
    """The model writes `reply(text so far)`, and then its stop token."""

    def sample(self, request):
        samples = []
        for prompt, room in zip(request.prompts, request.rooms, strict=True):
            ids = (*self.text.encode(reply(self.text.tokenizer.decode(prompt))), *self.text.stop_ids)
            zeros = (0.0,) * len(ids[:room])
            samples.append(Sample(ids[:room], zeros, zeros, len(ids) <= room))
        return samples

    monkeypatch.setattr(Model, "sample", sample)
