"""A run's models, by name."""

import copy
import gc
from contextlib import ExitStack, closing
from typing import Any, Self

import torch

from workbench.core.errors import WorkbenchError, unknown
from workbench.core.settings import PLAIN_ADAPTER, Settings
from workbench.models.backends import stock
from workbench.models.host import Host, copy_of
from workbench.models.model import Model, Unadapted
from workbench.models.optimizers import Factory, make_optimizer
from workbench.models.parallel.distributed import Replicas
from workbench.models.protocols import Weights
from workbench.models.sources import Source, locate
from workbench.models.text import Text
from workbench.models.threads import Threads

POLICY = "policy"
# The run's way of sampling and prompting belongs to the policy.
_OF_A_HELPER: dict[str, Any] = {"sampler": "builtin", "devices": 1, "temperature": 1.0} | PLAIN_ADAPTER


def text_for(source: Source, tokenizer: Any, settings: Settings, instruction: str) -> Text:
    return Text(
        tokenizer,
        system_prompt=settings.system_prompt,
        instruction=instruction,
        use_chat_template=settings.use_chat_template,
        ending="" if settings.prompt_template else "\n",
        template_kwargs=settings.chat_template_kwargs,
        stop_ids=stock.stop_ids(source),
        stops=settings.stop or (),
    )


class Models:
    """`policy` is trained. `start`, `reference`, `teacher` and `sampler` are made when first asked for.

    A stage adds its own under any other name, as PPO does its `critic`. Each network is loaded once.
    """

    def __init__(
        self,
        source: Source,
        settings: Settings,
        instruction: str = "",
        *,
        trains: bool = True,
        takes_turns: bool = False,
        own_optimizer: Factory | None = None,
    ) -> None:
        self._own_optimizer = own_optimizer
        self.source, self.settings, self._takes_turns = source, settings, takes_turns
        self._named: dict[str, Model] = {}
        self._hosts: dict[tuple[str, bool], Host] = {}
        # By how many steps the sampler is behind the policy.
        self.sampler_age = 0
        with ExitStack() as held:
            self._threads = Threads(adapts=settings.device == "cpu" and settings.devices == 1)
            held.callback(self._threads.restore)
            self._replicas = held.enter_context(closing(Replicas(settings))) if settings.devices > 1 else None
            self._held = held
            host = self._load(source, settings, trains=trains)
            self.text = text_for(source, host.tokenizer, settings, instruction)
            self.policy = Model(POLICY, host, self.text)
            self._held = held.pop_all()

    def __getitem__(self, name: str) -> Model:
        if name in (POLICY, "start", "reference", "teacher", "sampler"):
            model: Model = getattr(self, name)
            return model
        if name not in self._named:
            raise unknown("model", name, [POLICY, "start", "reference", "teacher", "sampler", *self._named])
        return self._named[name]

    def __setitem__(self, name: str, model: Model) -> None:
        self._named[name] = model

    def __contains__(self, name: str) -> bool:
        """Tell whether a stage has given a model this name."""
        return name in self._named

    def without_names(self) -> Self:
        """Share the loaded networks with another context, but not the names that stages have given."""
        twin = copy.copy(self)
        twin._named, twin.sampler_age = {}, 0
        return twin

    @property
    def start(self) -> Model:
        """The policy before training. With an adapter it needs no second network."""
        if weights := self.policy.host.start_weights:
            return self.policy.with_weights("start", weights)
        if self.policy.host.has_adapter:
            return Unadapted("start", self.policy.host, self.text)
        return self.frozen("start", None)

    @property
    def reference(self) -> Model:
        """The model that a stage has named `reference`, or else the setting's, or else the start."""
        if "reference" in self:
            return self._named["reference"]
        return self.frozen("reference", self.settings.reference) if self.settings.reference else self.start

    @property
    def teacher(self) -> Model:
        if self.settings.teacher is None:
            raise WorkbenchError("A stage needs a teacher. Set teacher to a model or a run.")
        return self.frozen("teacher", self.settings.teacher)

    @property
    def lagging(self) -> Model:
        """The sampler's own weights under `sampler_lag`, even at a step when they equal the policy's."""
        return self._named["sampler"]

    @property
    def sampler(self) -> Model:
        """The policy, or under `sampler_lag` an earlier version of it."""
        return self.lagging if self.sampler_age else self.policy

    def optimizer(self, *parts: Weights) -> torch.optim.Optimizer:
        """Make the run's kind of optimiser for some models' weights. Its last group holds the last."""
        return make_optimizer(self.settings, parts, self._own_optimizer)

    def advance_sampler(self, lag: int) -> None:
        """Give the sampler the policy's weights, unless its own are at most `lag` steps old."""
        version = self.policy.version
        if not lag:
            self._named.pop("sampler", None)
        elif "sampler" not in self or version - self.lagging.version > lag:
            self["sampler"] = self.policy.with_weights(POLICY, copy_of(self.policy.weights, "cpu"), version)
        self.sampler_age = version - self.lagging.version if lag else 0

    def policy_is_the_reference(self) -> bool:
        """Tell whether the two have the very same weights, as they do until the first update."""
        if "reference" not in self:
            if self.settings.reference:
                return False
            if self.policy.host.has_adapter and not self.policy.host.start_weights:
                return not any(
                    weight.any() for name, weight in self.policy.weights.items() if ".lora_B." in name
                )
        return self.policy.has_weights(self.reference.weights)

    def frozen(self, name: str, model: str | None) -> Model:
        """Load a model, a run or with None the start, as a network of its own that reads the policy's ids."""
        if (key := (model or "", False)) not in self._hosts:
            source = self.source if model is None else locate(model, trust=self.settings.trust_remote_code)
            if model and stock.load_tokenizer(source).get_vocab() != self.text.tokenizer.get_vocab():
                raise WorkbenchError(f"{model} has another vocabulary than {self.settings.model}.")
            # Or Unsloth would start an engine for it.
            settings = self.settings.model_copy(
                update={"sampler": "builtin"} | (PLAIN_ADAPTER if model else {})
            )
            with torch.random.fork_rng(devices=[]):
                # The start is held just as the policy is, so that the two round alike.
                self._hosts[key] = self._load(source, settings, trains=model is None, is_frozen=True)
        return Model(name, self._hosts[key], self.text)

    def helper(self, name: str, model: str, instruction: str) -> Model:
        """Load a model that is asked questions in its own words, such as a judge. Any tokenizer will do."""
        if (key := (model, True)) not in self._hosts:
            settings = self.settings.model_copy(update=_OF_A_HELPER)
            with torch.random.fork_rng(devices=[]):
                self._hosts[key] = self._load(locate(model), settings, trains=False, is_frozen=True)
        if name not in self or self._named[name].host is not self._hosts[key]:
            host = self._hosts[key]
            text = Text(host.tokenizer, stop_ids=stock.stop_ids(host.source))
            self[name] = Model(name, host, text.for_questions(instruction))
        return self._named[name]

    def _load(self, source: Source, settings: Settings, *, trains: bool, is_frozen: bool = False) -> Host:
        options = {"trains": trains, "is_frozen": is_frozen, "takes_turns": self._takes_turns}
        if self._replicas and settings.devices > 1:
            host: Host = self._replicas.load(source, settings, options)
        else:
            host = Host(source, settings, **options)
        host.threads = self._threads
        self._held.callback(host.close)
        return host

    def close(self) -> None:
        """Give a GPU's memory back, for the next run in this process."""
        self._held.close()
        self._named.clear()
        if self.settings.device.startswith("cuda"):
            gc.collect()
            torch.cuda.empty_cache()
