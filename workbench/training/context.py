"""The services that a run offers its stages: problems, rollouts, rewards and log-probs."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from workbench.errors import BadStepError, WorkbenchError
from workbench.models.helper import Helper
from workbench.models.policy import Policy
from workbench.models.reader import Ids
from workbench.models.sampling import Request, Sample
from workbench.models.scoring import distribution
from workbench.runs.lineage import is_built_in
from workbench.runs.settings import Settings
from workbench.tasks.task import Problem, Task
from workbench.training import segments
from workbench.training.batch import Batch, scatter
from workbench.training.episode import FRESH, Episode, Turn
from workbench.training.lag import Lag
from workbench.training.method import Method
from workbench.training.play import Player
from workbench.training.reward_functions import Answered
from workbench.training.rewards import Rewards
from workbench.training.scorers import Scorers
from workbench.training.stages import for_one_run, hook, name_of, needs_of
from workbench.training.timing import Stopwatch

# Independent streams of random numbers, each a function of the seed and the step alone.
# No generator's state is therefore checkpointed, and evaluating never disturbs training.
TRAINING, EVALUATION, ORDER, PROBES, OF_A_PROBLEM = range(5)
# The run stores these, for views and for replaying a step.
LOGGED_NEEDS = frozenset({"cluster", "step_index", "step_score"})


class Context:
    def __init__(self, method: Method, settings: Settings, task: Task, policy: Policy) -> None:
        parts = tuple(dataclasses.replace(part, stage=for_one_run(part.stage)) for part in method.parts)
        self.method, self.original = dataclasses.replace(method, parts=parts), method
        self.settings, self.task, self.policy = settings, task, policy
        self.generated_tokens = 0
        self.groups_made = 0
        self.lag = Lag(policy)
        self.problem_state: dict[str, dict[str, Any]] = {}
        self.reference_cache: WeakKeyDictionary[Episode, Tensor] = WeakKeyDictionary()
        # Trainable weights that are the reference for now, as a round's opponent is.
        self.reference_weights: dict[str, Tensor] = {}
        self.held_out_responses: Batch | None = None
        self._prompt_ids = functools.lru_cache(2**14)(lambda *asked: policy.text.prompt_ids(*asked))
        self.scorer_of = Scorers(self)
        self.guides: dict[str, Helper] = {}
        self.begin(0)
        for start in self.method.hooks("start"):
            start(self)

    @functools.cached_property
    def rewards(self) -> Rewards:
        """Made on first use, so that a probe needs neither the user's functions nor a reward model."""
        return Rewards(self.settings, self.task)

    @property
    def has_built_in_model(self) -> bool:
        return is_built_in(self.settings)

    @property
    def planned_steps(self) -> int:
        """Under a token budget alone: at the pace so far, or at first as if every response were cut off."""
        settings = self.settings
        if settings.steps is not None or settings.token_budget is None:
            return settings.steps or 0
        if self.step > 1 and self.progress:
            return max(self.step, math.ceil((self.step - 1) / self.progress))
        most_tokens = settings.prompts_per_step * settings.samples_per_prompt * settings.max_new_tokens
        return math.ceil(settings.token_budget / most_tokens)

    def begin(self, step: int) -> None:
        self.step = step
        # The share of the run's steps or tokens that was spent before this step.
        self.progress = self.settings.share_done(max(step - 1, 0), self.generated_tokens)
        self.rng = np.random.default_rng([self.settings.seed, TRAINING, step])
        self.stopwatch = Stopwatch()
        self.chosen: list[Problem] = []
        self.rewarded: list[Batch] = []
        # What a stage adds to further tables of the run, by their names. It is kept where tokens are.
        self.own_rows: dict[str, pd.DataFrame] = {}
        # While a select stage runs: the stages before it, which any further rollouts go through too.
        self.selected_so_far: Callable[[Batch], Batch] = lambda batch: batch
        # Context, ids and log-probs of each sample drawn at the run's temperature since the last update.
        self.current_samples: set[tuple[Ids, Ids, tuple[float, ...]]] = set()
        # The old log-probs that stages were given since then, to tell them from a stage's own.
        self.given_old: dict[Episode, Tensor] = {}
        # For stages that draw from the global generators.
        seed = int(self.rng.integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    def collect(self, prompts: int | None = None) -> Batch:
        """Choose problems, roll them out and reward them, all through the method's own stages."""
        with self.stopwatch.phase("sample"):
            problems = self.method.stage("choose")(self, prompts or self.settings.prompts_per_step)
            self.chosen += problems
            episodes = self.method.stage("rollout")(self, problems)
        return self.selected_so_far(self.reward(episodes))

    def sample(
        self,
        problems: Sequence[Problem],
        samples: int | None = None,
        *,
        prefixes: Sequence[Ids] | None = None,
        temperature: float | None = None,
        origin: str = FRESH,
    ) -> list[Episode]:
        """A new group of judged episodes per problem. A prefix is forced, and not trained on."""
        samples = samples or self.settings.samples_per_prompt
        if prefixes:
            self.needs_single_turns("Forcing a prefix")
        if self.task.interactive:
            return Player(self, temperature=temperature).play(problems, samples, origin=origin)
        starts = list(zip(problems, prefixes or [()] * len(problems), strict=True))
        contexts = [self.prompt_ids(problem) + tuple(prefix) for problem, prefix in starts]
        drawn = iter(
            self.generate([ids for ids in contexts for _ in range(samples)], temperature=temperature)
        )
        groups = [(one, self.new_group(), prefix, list(islice(drawn, samples))) for one, prefix in starts]
        return self.episodes_of(groups, origin)

    def episodes_of(
        self, groups: Sequence[tuple[Problem, int, Ids, Sequence[Sample]]], origin: str = FRESH
    ) -> list[Episode]:
        """Judged episodes, from each group's problem, id, forced prefix and samples."""
        episodes = []
        for problem, group, prefix, samples in groups:
            ids = self.prompt_ids(problem) + tuple(prefix)
            for one in samples:
                turns, response = (Turn.of(ids, one),), self.policy.text.response((*prefix, *one.ids))
                episodes.append(Episode(problem, group, turns, response, False, not one.finished, origin))
        return self.judged(episodes)

    def judged(self, episodes: Sequence[Episode]) -> list[Episode]:
        with self.stopwatch.phase("reward"):
            self.task.foresee((one.problem, one.response) for one in episodes)
            problems = {one.group: one.problem for one in episodes}
            judges = {group: self.judge_of(problem) for group, problem in problems.items()}
            verdicts = [judges[one.group](one.response, not one.truncated) for one in episodes]
        pairs = zip(episodes, verdicts, strict=True)
        return [dataclasses.replace(one, correct=correct, error=error) for one, (correct, error) in pairs]

    def needs_single_turns(self, purpose: str) -> None:
        if self.task.interactive:
            raise WorkbenchError(f"{purpose} needs a single-turn task, and {self.task.name} takes several.")

    def judge_of(self, problem: Problem) -> Callable[[str, bool], tuple[bool, str]]:
        """Given a response and whether it finished: its verdict and any error. Repeats are checked once."""
        judge, always = (
            functools.cache(functools.partial(self.task.judge, problem)),
            self.settings.judges_truncated,
        )
        return lambda response, finished: judge(response) if finished or always else (False, "")

    def generate(
        self,
        contexts: Sequence[Ids],
        *,
        temperature: float | None = None,
        max_new_tokens: int | None = None,
        limits: Sequence[int] = (),
    ) -> list[Sample]:
        """One continuation of each context. Every token counts towards the budget, used or not."""
        draws = self.rng.random((len(contexts), max_new_tokens or self.settings.max_new_tokens), np.float32)
        temperature = self.settings.temperature if temperature is None else temperature
        with self.stopwatch.phase("sample"), self.lag.applied():
            shape = temperature, self.settings.top_p, self.settings.top_tokens, limits
            samples = self.policy.sample(Request(contexts, draws, sorted(self.policy.text.stop_ids), *shape))
        for ids, one in zip(contexts, samples, strict=True):
            self.count(ids, one, temperature, generated=len(one.ids))
        return samples

    def count(self, context: Ids, one: Sample, temperature: float, *, generated: int) -> None:
        self.generated_tokens += generated
        if temperature == self.settings.temperature and not self.policy.steer:
            self.current_samples.add((context, one.ids, one.logprob))

    @contextmanager
    def sampling(self, *, lagged: bool) -> Iterator[None]:
        """For the turns of some episodes: one set of weights, and one cache."""
        with self.lag.applied() if lagged else nullcontext(), self.policy.remembering():
            yield

    def shortened(self, turn: Turn, count: int) -> Turn:
        """The turn's first `count` tokens, which are as much on-policy as the whole."""
        logprob, entropy, top = turn.logprob[:count], turn.entropy[:count], count * self.settings.top_tokens
        short = Turn(turn.context, turn.sampled[:count], logprob, entropy, turn.info)
        if (turn.context, turn.sampled, turn.logprob) in self.current_samples:
            self.current_samples.add((short.context, short.sampled, short.logprob))
        return dataclasses.replace(short, top_ids=turn.top_ids[:top], top_logprobs=turn.top_logprobs[:top])

    def on_policy(self, batch: Batch) -> Tensor:
        """Which episodes the sampler drew just as they are, with no update since."""
        current = [
            all((turn.context, turn.sampled, turn.logprob) in self.current_samples for turn in episode.turns)
            for episode in batch.episodes
        ]
        return torch.tensor(current, dtype=torch.bool)

    def prompt_ids(self, problem: Problem) -> Ids:
        return self._prompt_ids(problem.asked, self.task.history(problem))

    def per_problem(self, name: str) -> dict[str, Any]:
        """A table by problem id, which all stages share and checkpoints keep. It starts empty."""
        return self.problem_state.setdefault(name, {})

    def new_group(self) -> int:
        """An id that no other group of this run has, so that replayed groups stay apart."""
        self.groups_made += 1
        return self.groups_made - 1

    def reward(self, episodes: Sequence[Episode]) -> Batch:
        """A batch of the episodes with the method's reward. None or NaN marks an episode as unscorable."""
        with self.stopwatch.phase("reward"):
            batch = self.scored(episodes)
            if self.method.label_free:
                del batch.columns["correct"], batch.columns["score"]
            batch = batch.replace(mask=self.trainable_tokens(batch))
            batch = self.fill("reward", batch)
            if not self.method.label_free:
                unjudged = torch.tensor([bool(episode.error) for episode in episodes], dtype=torch.bool)
                batch = batch.replace(reward=batch.reward.masked_fill(unjudged, torch.nan))
        self.rewarded.append(batch)
        return batch

    def scored(self, episodes: Sequence[Episode]) -> Batch:
        """A batch of the episodes with their `score`, which no stage has seen."""
        batch = Batch.from_episodes(episodes, self.settings.max_new_tokens, self)
        if self.rewards.are_verdicts:
            return batch
        always = self.settings.judges_truncated
        samples = [Answered.of(one, always or not one.truncated) for one in batch.episodes]
        scored = self.rewards(samples, max(self.step - 1, 0), self.planned_steps)
        batch = batch.replace(score=scored.columns["score"])
        batch.log(**scored.columns, **scored.extras)
        return batch

    def trainable_tokens(self, batch: Batch) -> Tensor:
        """The loss mask before any method has edited it."""
        return batch.per_token(~batch.truncated) if self.settings.truncated == "mask" else batch.sampled

    def fill(self, role: str, batch: Batch) -> Batch:
        """Run the stage in `role`, and store what it returns in the column of that name."""
        stage = self.method.stage(role)
        batch = self.provide(stage, batch)
        values = stage(batch)
        try:
            batch = batch.replace(**{role: values})
        except (ValueError, TypeError) as error:
            raise WorkbenchError(f"The {role} stage {name_of(stage)} must return numbers. {error}") from None
        if batch.columns[role].isinf().any():
            name = name_of(stage)
            raise BadStepError(f"The {role} stage {name} returned an infinite value.", batch, stage=name)
        return batch

    def provide(self, stage: Any, batch: Batch) -> Batch:
        """The batch with the columns that `stage` has declared, computed where they are still missing."""
        sources: dict[str, Callable[[Batch], Tensor]] = {
            "old_logprob": self._give_old_logprob,
            "old_mean_logprob": functools.partial(self.old_logprob, mean=True),
            "ref_logprob": self.reference_logprob,
            "value": self.value,
            "step_index": segments.step_index,
            "step_score": lambda batch: segments.step_scores(batch, self.scorer_of(stage)),
        }
        needs = needs_of(stage)
        for name in sorted(needs & sources.keys()):
            column = batch.columns.get(name, batch.per_token(torch.full((len(batch),), torch.nan))).clone()
            missing = column.isnan().any(1)
            if missing.any():
                column[missing] = sources[name](batch[missing])
            batch = batch.replace(**{name: column})
        # A number means something only within its whole group, which may have gained members.
        if "cluster" in needs and ("cluster" not in batch.columns or batch.cluster.isnan().any()):
            batch = batch.replace(cluster=segments.clusters(batch))
        batch.log(**{name: batch.columns[name] for name in needs & LOGGED_NEEDS})
        return batch

    def value(self, batch: Batch) -> Tensor:
        """[B, T]: the critic's estimate of the reward, just before each token."""
        with self.stopwatch.phase("score"):
            return self.critic().values(batch)

    def critic(self) -> Any:
        update = self.method.stage("update")
        if (critic := hook(update, "critic")) is None:
            raise WorkbenchError(
                f"A stage needs `value`, but the update stage {name_of(update)} trains no critic. Use ppo's."
            )
        return critic

    def old_logprob(self, batch: Batch, *, mean: bool = False) -> Tensor:
        """[B, T] log-probs under the sampler's weights, which without a lag are the policy's."""
        with self.lag.applied():
            return self.logprob(batch, mean=mean)

    def _give_old_logprob(self, batch: Batch) -> Tensor:
        column = self.old_logprob(batch)
        self.given_old.update(zip(batch.episodes, column, strict=True))
        return column

    def logprob(self, batch: Batch, *, reference: bool = False, mean: bool = False) -> Tensor:
        """[B, T] log-probs of the batch's tokens, under the policy as it is now or under the reference."""
        if reference and self.reference_weights:
            with self.policy.holding(self.reference_weights):
                return self.logprob(batch, mean=mean)
        with self.stopwatch.phase("score"):
            micro_batches = self.policy.micro_batches([episode.rows() for episode in batch.episodes])
            return scatter(self.policy.logprobs(micro_batches, reference=reference, mean=mean), batch.sampled)

    def distribution(self, batch: Batch, model: str) -> Tensor:
        """[B, T, vocabulary] log-probs under another model, on its device."""
        rows = [row for episode in batch.episodes for row in episode.rows()]
        with self.stopwatch.phase("score"), torch.no_grad():
            return scatter(
                distribution(self.policy.frozen(model), rows, self.settings.temperature), batch.sampled
            )

    def equals_reference(self) -> bool:
        swapped = self.reference_weights
        return self.policy.has_weights(swapped) if swapped else self.policy.equals_reference()

    def reference_logprob(self, batch: Batch) -> Tensor:
        """[B, T] log-probs under the reference, computed once per episode."""
        new = batch[~self.has_reference(batch)]
        if len(new):
            for episode, row in zip(new.episodes, self.logprob(new, reference=True), strict=True):
                self.reference_cache[episode] = row[: len(episode)]
        return scatter(
            torch.cat([self.reference_cache[episode] for episode in batch.episodes]), batch.sampled
        )

    def known_reference(self, batch: Batch) -> Tensor:
        """The same without any pass of a model: NaN for the episodes that have had none."""
        column, known = batch.per_token(torch.full((len(batch),), torch.nan)), self.has_reference(batch)
        if known.any():
            column[known] = self.reference_logprob(batch[known])
        return column

    def has_reference(self, batch: Batch) -> Tensor:
        return torch.tensor([episode in self.reference_cache for episode in batch.episodes], dtype=torch.bool)
