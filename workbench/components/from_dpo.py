"""The base of the procedures that are built from DPO runs."""

from dataclasses import dataclass

from workbench.core.method import Method
from workbench.core.values import Count, Positive, Share
from workbench.methods.preference.dpo import DPO


@dataclass(frozen=True)
class FromDpo:
    """Its parts all train on the same pairs."""

    beta: Positive = 0.1
    label_noise: Share = 0.0
    stored_problems: Count | None = None

    def on_the_pairs(self, method: Method) -> Method:
        return method.configure(label_noise=self.label_noise, stored_problems=self.stored_problems)

    def dpo(self) -> Method:
        return self.on_the_pairs(DPO).configure(beta=self.beta)
