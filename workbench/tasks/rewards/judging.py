"""A judge at work in one run: which questions decide a reward, and how far it agrees with gold labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from types import SimpleNamespace

from workbench.core.problem import Problem
from workbench.core.task import Task
from workbench.rollout.rewards import Answered
from workbench.tasks.checking.commitments import after_thinking
from workbench.tasks.rewards.judge import Ask, Judge, Question

COUNTS = ("calls", "cached", "prompt_tokens", "completion_tokens", "failures", "gold_pairs", "gold_agreed")
_MOST_CHECKED_PROBLEMS = 100
# One question for a score, a comparison in both orders, or nothing to ask about two equal responses.
Trial = tuple[Question, ...]
# As a reward part gives it: NaN where the judge does not apply, and None where it failed.
Rating = float | None


class Judging:
    def __init__(self, judge: Judge, task: Task, ask: Ask) -> None:
        judge.check_columns(task)
        self._judge, self._ask = judge, ask
        self._counts: Counter[str] = Counter()
        self._agreed, self._checked = 0.0, set[str]()

    def __call__(self, samples: Sequence[Answered], state: SimpleNamespace) -> list[Rating]:
        if self._judge.pairwise and not self._judge.reference and state.held_out:
            return [math.nan] * len(samples)  # Among themselves, any responses win half of the time.
        places = defaultdict(list)
        for place, sample in enumerate(samples):
            places[sample.problem.id, sample.problem.prompt].append(place)
        groups = [[samples[place] for place in own] for own in places.values()]
        rated = self._rate([(group[0].problem, list(map(_as_read, group))) for group in groups])
        by_place: dict[int, Rating] = {}
        for own, group, ratings in zip(places.values(), groups, rated, strict=True):
            by_place.update(zip(own, ratings, strict=True))
            verdicts = [
                sample.correct if sample.judged and not sample.error else math.nan for sample in group
            ]
            self._count_agreement(ratings, verdicts)
        self._check_on_comparisons([group[0].problem for group in groups])
        return [by_place[place] for place in range(len(samples))]

    def take_counts(self) -> dict[str, float]:
        counts = {name: self._counts[name] for name in COUNTS} | {"gold_agreed": self._agreed}
        self._counts, self._agreed = Counter(), 0.0
        return counts

    def _rate(self, groups: Sequence[tuple[Problem, Sequence[str]]]) -> list[list[Rating]]:
        """Rate each problem's responses. All questions are put at once, and each distinct one once."""
        plans = [
            [self._trials(problem, texts, place) for place in range(len(texts))] for problem, texts in groups
        ]
        asked = list(
            dict.fromkeys(
                question for plan in plans for trials in plan for trial in trials for question in trial
            )
        )
        answers = zip(asked, self._ask(asked, self._counts), strict=True)
        verdicts = {question: value for question, value in answers if value is not None}

        def points(trial: Trial) -> float:
            match [verdicts[question] for question in trial]:
                case [score]:
                    return score
                case [as_first, as_second]:  # The mean of both orders cancels any liking for a position.
                    return (as_first + 1 - as_second) / 2
            return 0.5

        def rating(trials: list[Trial]) -> Rating:
            decided = [trial for trial in trials if all(question in verdicts for question in trial)]
            if any(trials) and not any(decided):
                return None
            return fmean(map(points, decided)) if decided else math.nan

        return [list(map(rating, plan)) for plan in plans]

    def _trials(self, problem: Problem, texts: Sequence[str], place: int) -> list[Trial]:
        judge, own = self._judge, texts[place]
        if not judge.pairwise:
            return [(judge.question(problem, own),)]
        if judge.reference:
            opponents = list(filter(None, [judge.reference_for(problem)]))
        else:
            # In a ring, so that all have equally many opponents, and each comparison serves two of them.
            reach = range(1, min(judge.opponents, len(texts)) // 2 + 1)
            places = {(place + side * gap) % len(texts) for gap in reach for side in (1, -1)}
            opponents = [texts[other] for other in sorted(places)]
        return [
            () if other == own else (judge.question(problem, own, other), judge.question(problem, other, own))
            for other in opponents
        ]

    def _check_on_comparisons(self, problems: Sequence[Problem]) -> None:
        """Where the data itself compares responses, see whether the judge agrees."""
        new = [problem for problem in problems if problem.comparisons and problem.id not in self._checked]
        if chosen := new[: _MOST_CHECKED_PROBLEMS - len(self._checked)]:
            self._checked.update(problem.id for problem in chosen)
            rated = self._rate([(problem, problem.comparisons[0].responses) for problem in chosen])
            for problem, ratings in zip(chosen, rated, strict=True):
                self._count_agreement(ratings, problem.comparisons[0].ratings)

    def _count_agreement(self, ratings: Sequence[Rating], labels: Sequence[float]) -> None:
        """Count the pairs that gold labels order, and those that the judge orders alike. A tie is half."""
        pairs = zip(ratings, labels, strict=True)
        known = [
            (rating, label)
            for rating, label in pairs
            if rating is not None and not math.isnan(rating + label)
        ]
        for (rating, label), (other_rating, other_label) in combinations(known, 2):
            if label != other_label:
                self._counts["gold_pairs"] += 1
                is_alike = (rating > other_rating) == (label > other_label)
                self._agreed += 0.5 if rating == other_rating else is_alike


def _as_read(sample: Answered) -> str:
    """Give an environment's whole exchange, or else the answer as its reader gets it: with no thought."""
    return sample.response if sample.earned is not None else after_thinking(sample.response).strip()
