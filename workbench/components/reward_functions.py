"""A user's reward function: of one response, or of a whole batch as TRL calls it."""

import copy
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from workbench.core.chats import Message, as_messages, with_prompt
from workbench.core.errors import WorkbenchError
from workbench.core.privacy import quoted
from workbench.core.problem import Problem
from workbench.core.task import POOLS, Task
from workbench.rollout.rewards import Answered
from workbench.tasks.awaiting import awaited
from workbench.tasks.calling import Signature, as_number, columns_for, offered_for

_OF_A_BATCH = ("completions", "completion_ids", "prompts")


class RewardFunction:
    def __init__(self, function: Callable[..., Any], label: str, task: Task) -> None:
        self._function, self._columns, example = function, task.columns, Problem("", "", "")
        self._signature = signature = Signature(function, f"The reward function {label}")
        # Also set once the function has shown that it reads plain problems as chats.
        self._wants_chats = any(
            problem.history is not None for pool in POOLS for problem in getattr(task, pool)
        )
        # What it logs through TRL's hooks: one value for the step, or one for each response.
        self.logged: dict[str, Any] = {}
        if signature.is_of_one_response:
            signature.check(offered_for(example, "", task.columns))
        elif signature.takes_all or any(name in _OF_A_BATCH for name in signature.names):
            signature.check(self._keywords([Answered(example, "", (), False, False, "")], SimpleNamespace()))
        else:
            raise WorkbenchError(f"{signature.label} must take `response`, or TRL's `completions`.")

    def __call__(self, samples: Sequence[Answered], state: SimpleNamespace) -> list[float]:
        self.logged = {}
        values, numbers = (
            (self._each(samples) if self._signature.is_of_one_response else self._all(samples, state)),
            [],
        )
        for sample, value in zip(samples, values, strict=True):
            try:
                numbers.append(as_number(value))
            except Exception as error:
                raise self._failure(error, sample) from error
        return numbers

    def _each(self, samples: Sequence[Answered]) -> list[Any]:
        values = []
        for sample in samples:
            try:
                offered = offered_for(sample.problem, sample.response, self._columns)
                values.append(self._function(**_copied(self._signature.taken(offered))))
            except Exception as error:
                raise self._failure(error, sample) from error
        return awaited(values)

    def _all(self, samples: Sequence[Answered], state: SimpleNamespace) -> list[Any]:
        try:
            return self._called(samples, state)
        except Exception as error:
            if not self._wants_chats and self._reads_messages(samples, state, error):
                self._wants_chats = True
                return self._all(samples, state)
            raise self._failure(error, self._culprit(samples, state, error)) from error

    def _reads_messages(self, samples: Sequence[Answered], state: SimpleNamespace, error: Exception) -> bool:
        """Tell whether the function failed because it wants chat messages.

        An empty response would fail before showing that.
        """
        if isinstance(error, IndexError):
            try:
                self._called([sample._replace(response=sample.response or " ") for sample in samples], state)
            except Exception as again:
                error = again
        return any(sign in str(error) for sign in ("string indices", "'str' object has no attribute 'get'"))

    def _called(self, samples: Sequence[Answered], state: SimpleNamespace) -> list[Any]:
        (values,) = awaited(
            [self._function(**_copied(self._signature.taken(self._keywords(samples, state))))]
        )
        if isinstance(values, BaseException):
            raise values
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple) or len(values) != len(samples):
            raise _CountError(f"it returned {values!r:.60}, and not a list of {len(samples)} rewards")
        return list(values)

    def _culprit(
        self, samples: Sequence[Answered], state: SimpleNamespace, error: Exception
    ) -> Answered | None:
        """Return the first sample that alone makes it fail in the same way."""
        for sample in () if isinstance(error, _CountError) else samples:
            try:
                self._called([sample], state)
            except Exception as again:
                if type(again) is type(error):
                    return sample
        return None

    def _keywords(self, samples: Sequence[Answered], state: SimpleNamespace) -> dict[str, Any]:
        problems = [sample.problem for sample in samples]
        rows = [columns_for(problem, self._columns) for problem in problems]
        keywords = {name: [row[name] for row in rows] for name in rows[0]}
        as_chats = self._wants_chats or any(problem.history is not None for problem in problems)
        chats = [chat_of(sample) for sample in samples]
        return keywords | {
            "prompts": [chat[:-1] if as_chats else chat[-2]["content"] for chat in chats],
            "completions": [chat[-1:] if as_chats else chat[-1]["content"] for chat in chats],
            "completion_ids": [list(sample.ids) for sample in samples],
            "trainer_state": state,
            "log_metric": self._log,
            "log_extra": self._log,
        }

    def _log(self, name: str = "", value: Any = None, *, column: str = "", values: Any = None) -> None:
        self.logged[name or column] = values if value is None else value

    def _failure(self, error: Exception, sample: Answered | None) -> WorkbenchError:
        where = (
            f"problem {sample.problem.id}, response {sample.response!r:.200}" if sample else "a whole batch"
        )
        cause = f"I{str(error)[1:]}" if isinstance(error, _CountError) else quoted(error)
        return WorkbenchError(f"{self._signature.label} failed on {where}. {cause:.400}")


class _CountError(Exception):
    pass


def chat_of(sample: Answered) -> list[Message]:
    asked = with_prompt(sample.problem.history or (), sample.problem.prompt)
    return as_messages((*asked, ("assistant", sample.response)))


def _copied(arguments: Any) -> dict[str, Any]:
    """Copy the arguments, so that a function which pops from a list cannot change the task."""
    return {
        name: copy.deepcopy(argument) if isinstance(argument, list | dict) else argument
        for name, argument in arguments.items()
    }
