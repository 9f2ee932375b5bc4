"""Put a judge's questions to an OpenAI-compatible server, through the official client."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from urllib.parse import urlsplit

import openai

from workbench.core.errors import WorkbenchError
from workbench.core.progress import say
from workbench.tasks.checking.commitments import after_thinking
from workbench.tasks.rewards.judge import Ask, Judge, Question
from workbench.tasks.rewards.verdict_cache import cached

# After so many batches in a row with no verdict at all, training would only use up its steps.
_MOST_FRUITLESS_BATCHES = 3
_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
_REFUSALS = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)


def at_its_endpoint(judge: Judge) -> Ask:
    assert judge.endpoint
    who = [judge.endpoint.base_url, judge.model, judge.endpoint.options]
    return cached(_Server(judge), who, on_disk=judge.cache)


def verdict_in(reply: str, question: Question) -> float | None:
    """Read the verdict with which the reply ends. An earlier one may be quoted from the response."""
    earlier, _, last = after_thinking(reply).strip().rpartition("\n")
    said = " ".join(re.sub(r"[*_#]", "", last).lower().split())[-200:].rstrip(".")
    said = said[1:-1].rstrip(".") if said[:1] == said[-1:] == '"' else said
    top = question.verdicts[-1][0].partition(": ")[2]
    for line, value in question.verdicts:
        label, _, choice = line.lower().partition(": ")
        # Only a reply of one line may leave the label out.
        lead = rf"(?:(?:.*[.,!?] )?(?:final |overall )?{label} ?: ?)" + "?" * (not earlier)
        if re.fullmatch(rf"{lead}{choice}(?:\.0)?(?: ?(?:/|out of) ?{top})?", said):
            return value
    return None


class _Server:
    def __init__(self, judge: Judge) -> None:
        assert judge.endpoint
        self._judge, self._endpoint, self._fruitless = judge, judge.endpoint, 0
        # The usual key goes to OpenAI alone, and never to whichever server is named.
        is_openai = urlsplit(judge.endpoint.base_url).hostname == "api.openai.com"
        variable = judge.endpoint.api_key_env or ("OPENAI_API_KEY" if is_openai else None)
        if variable and not os.environ.get(variable):
            raise WorkbenchError(
                f"The judge {judge.name} needs a key in the environment variable {variable}."
            )
        key = os.environ[variable].strip() if variable else "none"

        def with_only_that_key(request: Any) -> None:
            """The client adds whatever its own environment variables hold, which is meant for OpenAI."""
            for name in {*request.headers} - _PLAIN_HEADERS:
                del request.headers[name]
            request.headers["Authorization"] = f"Bearer {key}"

        hooks = {"request": [] if is_openai else [with_only_that_key]}
        self._client = openai.OpenAI(
            # A redirect would take the key elsewhere.
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
            base_url=judge.endpoint.base_url,
            api_key=key,
            timeout=judge.endpoint.timeout,
            max_retries=judge.endpoint.retries,
        )

    def __call__(
        self, questions: Sequence[Question], counts: Counter[str], keep: Callable[[int, float], None]
    ) -> None:
        pool, causes = ThreadPoolExecutor(self._endpoint.concurrency), Counter[str]()
        try:
            places = {pool.submit(self._answer, question): place for place, question in enumerate(questions)}
            for done in as_completed(places):
                value, spent = done.result()
                counts.update(spent)
                if isinstance(value, str):
                    causes[value] += 1
                else:
                    keep(places[done], value)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        # A few questions that always fail are all that is left to ask once the rest are cached.
        is_fruitless = causes.total() == len(questions) > 2
        self._fruitless = self._fruitless + 1 if is_fruitless else 0
        if causes:
            cause = causes.most_common(1)[0][0]
            told = (
                f"The judge {self._judge.name} gave no verdict in {causes.total()} of {len(questions)} "
                f"cases, mostly for {cause}."
            )
            if self._fruitless >= _MOST_FRUITLESS_BATCHES:
                raise WorkbenchError(
                    f"{told} That is {self._fruitless} batches in a row. Mend that, and resume."
                )
            say(told)

    def _answer(self, question: Question) -> tuple[float | str, Counter[str]]:
        """Return the verdict or why there is none, and what it cost. The client itself retries lost requests.

        A server's own words are never repeated, since they may quote the key.
        """
        spent, options = Counter[str](), json.loads(self._endpoint.options)
        messages: Any = [
            {"role": "system", "content": question.system},
            {"role": "user", "content": question.user},
        ]
        for _ in range(2 if self._endpoint.retries else 1):
            spent["calls"] += 1
            try:
                reply = self._client.chat.completions.create(
                    model=self._judge.model, messages=messages, extra_body=options
                )
                for name in ("prompt_tokens", "completion_tokens"):
                    spent[name] += getattr(reply.usage, name, 0) or 0
                text, is_whole = (
                    str(reply.choices[0].message.content or ""),
                    reply.choices[0].finish_reason != "length",
                )
            except _REFUSALS as error:
                raise WorkbenchError(
                    f"The server of the judge {self._judge.name} answered with status {error.status_code}. "
                    "Check its base_url and model, and name the variable that holds its key as api_key_env."
                ) from None
            except openai.APIError as error:
                status = getattr(error, "status_code", None)
                return f"status {status}" if status else "time-outs" if isinstance(
                    error, openai.APITimeoutError
                ) else "lost connections", spent
            except (AttributeError, IndexError, TypeError, ValueError):
                continue  # It is no chat completion.
            if is_whole and (value := verdict_in(text, question)) is not None:
                return value, spent
            choices = f'"{question.verdicts[0][0]}" to "{question.verdicts[-1][0]}"'
            reminder = {"role": "user", "content": f"Give only your verdict, as one line such as {choices}."}
            messages = [*messages, {"role": "assistant", "content": text}, reminder]
        return "replies without a verdict", spent
