"""A guide is a model that writes hints, critiques or variants where a task has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.core.episode import Ids
from workbench.core.errors import WorkbenchError
from workbench.core.problem import Problem
from workbench.core.values import Count, PathText
from workbench.models.model import Model
from workbench.models.named import POLICY
from workbench.rollout.generate import Sampling
from workbench.training.context import Context

_INSTRUCTION = "You are a teacher. Write only what you are asked for."


@dataclass
class Guided:
    """The base of a stage that lets the user name a `guide`: the policy itself, or another causal model."""

    guide: PathText | None = None
    guide_tokens: Count = 160

    def __post_init__(self) -> None:
        for name in self.other_models:
            if "/" not in name and not Path(name).expanduser().is_dir():
                raise WorkbenchError(
                    f"guide cannot be {name!r}. It is {POLICY}, a model's folder, or a name on the Hub."
                )

    @property
    def other_models(self) -> list[str]:
        return [self.guide] if self.guide and self.guide != POLICY else []

    def written(self, context: Context, requests: Sequence[str], temperature: float = 0.7) -> list[str]:
        """Return the guide's replies, which count towards the token budget. One that has no room is empty."""
        model, prompts = self._asking(context, requests)
        asked = [place for place, ids in enumerate(prompts) if model.has_room(ids, self.guide_tokens)]
        sampling = Sampling(temperature, 1.0, self.guide_tokens)
        samples = context.rollouts.generate(
            [prompts[place] for place in asked], model=model, sampling=sampling
        )
        replies = {
            place: model.text.response(sample.ids) for place, sample in zip(asked, samples, strict=True)
        }
        # A thought is no part of the reply, even if it was cut off.
        texts = (replies.get(place, "").rpartition("</think>")[2] for place in range(len(prompts)))
        return [text.partition("<think>")[0].strip() for text in texts]

    def _asking(self, context: Context, requests: Sequence[str]) -> tuple[Model, list[Ids]]:
        if not self.other_models:
            policy, system = context.models.policy, (("system", _INSTRUCTION),)
            return policy, [policy.text.prompt_ids(request, system) for request in requests]
        guide = context.models.helper("guide", self.other_models[0], _INSTRUCTION)
        return guide, list(map(guide.text.asking, requests))


def briefing(problem: Problem) -> str:
    """Return what a guide is told of a problem."""
    asked = "\n".join([*(text for role, text in problem.history or () if role != "system"), problem.prompt])
    known = {"Problem": asked, "A worked solution": problem.solution, "The right answer": problem.answer}
    return "".join(f"{name}: {text}\n" for name, text in known.items() if text)
