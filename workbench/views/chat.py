"""Two models' answers to one prompt, side by side."""

import pandas as pd

from workbench.views import text
from workbench.views.view import Stack


class Chat(Stack):
    """`prompt` is as the models read it. `samples` has a row for each model and sample."""

    def __init__(self, trained: str, prompt: str, samples: pd.DataFrame, temperature: float) -> None:
        self.prompt, self.samples = prompt, samples
        said = samples.response + samples.truncated.map({True: " [cut off]", False: ""})
        pairs = list(zip(said[samples.model == "start"], said[samples.model == "trained"], strict=True))
        headings = ["Before training", trained]
        plain = "\n\n".join(
            f"{heading}:\n{response}"
            for pair in pairs
            for heading, response in zip(headings, pair, strict=True)
        )
        rows = [[text.span(response, f"{text.MONO}; min-width: 24em") for response in pair] for pair in pairs]
        note = f"At temperature {temperature:g}. The answers in a row drew the same random numbers."
        read = text.table([], [["The models read", text.span(prompt, text.MONO)]])
        super().__init__(text.heading("Before and after", note) + read + text.table(headings, rows, plain))
